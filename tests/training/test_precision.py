"""Training with the networks in bf16. Any CPU can do that, if slowly."""

import math

import pytest
import torch

from modalshift.methods.registry import METHODS, settings_for
from modalshift.training.loop import make_trainer
from modalshift.training.team import Team
from tests.scans import small_store

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return small_store(tmp_path_factory.mktemp("store"))


def trainer_for(method, store, *, bf16):
    return make_trainer(method, settings_for(method, None, {}), store, 0, Team(CPU, bf16=bf16))


@pytest.mark.parametrize("method", METHODS)
def test_each_method_takes_steps_in_bf16(method, store):
    trainer, kinds = trainer_for(method, store, bf16=True), set()
    for module in trainer.method.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_hook(lambda _, inputs, output: kinds.add(output.dtype))
    for progress in (0.1, 0.9):  # before and among the pseudo-labels
        assert all(map(math.isfinite, trainer.take_step(progress).values()))
    trainer.check_weights()
    assert torch.bfloat16 in kinds


def test_batches_and_pseudo_labels_are_the_same_in_either_precision(store):
    def batch(bf16):
        trainer = trainer_for("self-training", store, bf16=bf16)
        with trainer.team.autocast():
            return vars(trainer.method.lessons.batch(trainer.step_at(0.9)))

    torch.testing.assert_close(batch(True), batch(False), rtol=0, atol=0)
