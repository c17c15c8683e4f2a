"""The translating methods, on tiny stores made in memory."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from modalshift.core.errors import UsageError
from modalshift.methods.registry import settings_for
from modalshift.methods.translating.inspection import faults
from modalshift.networks.instance_norms import BCIN
from modalshift.training.fitting.loop import make_trainer
from tests.methods.rings import make_store, trainer_for


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("store"), ("ct", "t1", "t2"))


def weights(*networks):
    return torch.cat([each.detach().flatten() for each in nn.ModuleList(networks).parameters()])


def test_bcin_scales_after_the_norm_and_adds_the_domains_bias():
    norm, x, scale = BCIN(2, 3), torch.randn(1, 2, 4, 4), torch.tensor([[0.5, -1]])
    bias = (norm.bias.weight[:, 1] + norm.bias.bias).tanh()
    expected = nn.functional.instance_norm(x) * scale[..., None, None] + bias[:, None, None]
    torch.testing.assert_close(norm(x, torch.eye(3)[1:2], scale), expected)


def test_only_the_segmenters_multiply_with_the_domains(tmp_path):
    def sizes(domains):
        settings = settings_for("disentangler", "paper", {"sizes.width": 64})
        store = make_store(tmp_path / str(len(domains)), domains)
        method = make_trainer("disentangler", settings, store, 0, torch.device("cpu")).method
        assert len(set(method.segmenters().values())) == len(domains)
        shared = nn.ModuleList([method.translator(), *method.critics()])
        assert len(weights(method)) == len(weights(shared, method.unets))
        return len(list(shared.modules())), len(weights(shared))

    (few, two), (as_few, four) = sizes(("ct", "t1")), sizes(("ct", "t1", "t2", "pd"))
    assert few == as_few
    assert two < four < 1.01 * two  # the domain codes are longer


@pytest.mark.parametrize("method", ["disentangler", "cyclegan"])
def test_only_the_papers_preset_starts_its_segmenter_from_noise(tmp_path, monkeypatch, method):
    started, store = [], make_store(tmp_path, ("ct", "t1"))
    monkeypatch.setattr("modalshift.methods.translating.base.load_start", started.append)
    trainer_for(store, method, "paper")
    assert not started
    unets = trainer_for(store, method, None).method.unets
    assert started == list(unets)


@pytest.mark.parametrize(
    ("method", "preset"),
    [*(("disentangler", each) for each in (None, "paper", "networks-only")), ("synseg", None)],
)
def test_each_update_changes_its_own_networks_alone(store, method, preset):
    trainer = trainer_for(store, method, preset)
    updates, losses, moved = trainer.method.updates(), trainer.method.losses, []

    def watched(step):
        for name, terms in losses(step):
            before = {key: weights(*update.networks) for key, update in updates.items()}
            yield name, terms
            moved.append(
                [k for k, u in updates.items() if (weights(*u.networks) != before[k]).any()]
            )

    trainer.method.losses = watched
    trainer.take_step(0.3)
    assert moved == [["translator"], ["critics"], ["segmenter"]]


def test_the_papers_terms_have_its_weights(store):
    published = {
        **dict.fromkeys(("adversarial", "reconstruction", "kl", "content_adversarial"), 1),
        **{"content": 1, "latent": 10, "mode_seeking": 1, "structure": 1, "segmentation": 5},
    }
    plain = trainer_for(store, preset="paper", **{f"weights.{name}": 1 for name in published})
    ones, values = plain.take_step(0), trainer_for(store, preset="paper").take_step(0)
    found = {k.split("/")[1]: v / ones[k] for k, v in values.items() if k.startswith("translator")}
    assert found == pytest.approx(published)
    assert "segmenter/dice" not in values
    for update in plain.method.updates().values():
        rates = [update.optimiser.rate * update.schedule(plain.step_at(p)) for p in (0, 0.5, 0.75)]
        assert rates == pytest.approx([2e-4, 2e-4, 1e-4])


@pytest.mark.parametrize(
    ("term", "reached"),
    [
        ("latent", {"content_encoder", "generator", "latent_scale", "style_encoder"}),
        ("kl", {"style_encoder"}),
        ("content_adversarial", {"content_encoder"}),
        ("structure", {"content_encoder", "generator", "latent_scale"}),
        ("segmentation", {"content_encoder", "generator", "latent_scale"}),
    ],
)
def test_a_term_reaches_the_networks_that_it_should(store, term, reached):
    trainer = trainer_for(store, preset="paper")
    _, terms = next(trainer.method.losses(trainer.step_at(0)))
    terms[term].backward()
    parts = trainer.method.translator().named_parameters()
    assert {n.split(".")[0] for n, p in parts if p.grad is not None and p.grad.any()} == reached
    assert all(each.grad is None for each in trainer.method.unets.parameters())


@pytest.mark.parametrize(
    ("preset", "gone"),
    [
        ("no-structure-discriminator", {"translator/structure", "critics/structure"}),
        ("no-mode-seeking", {"translator/mode_seeking"}),
    ],
)
def test_an_ablation_drops_its_terms_and_no_others(store, preset, gone):
    whole, ablated = (set(trainer_for(store, preset=each).take_step(0)) for each in (None, preset))
    assert whole ^ ablated == gone


def test_a_limit_in_steps_ends_the_translators_training_early_in_the_budget(store):
    trainer = trainer_for(store, preset="networks-only", translator_steps=4)
    schedule, rates, learnt = trainer.method.updates()["translator"].schedule, [], []
    for _ in range(5):
        rates.append(schedule(trainer.step_at(0.01)))
        learnt.append({term.split("/")[0] for term in trainer.take_step(0.01)})
    assert rates == [1, 1, 1, 0.5, 0]
    assert learnt == [{"translator", "critics", "segmenter"}] * 4 + [{"segmenter"}]


def test_every_ordered_pair_of_domains_is_trained(store):
    trainer, pairs = trainer_for(store), set()
    decode = trainer.method.network.decode

    def watched(encoded, target, style):
        pairs.update(zip(encoded.source.argmax(1).tolist(), target.argmax(1).tolist(), strict=True))
        return decode(encoded, target, style)

    trainer.method.network.decode = watched
    for trainer.steps_taken in range(6):
        next(trainer.method.translation_losses(trainer.step_at(0)))
    assert len(pairs) == 9


def test_cyclegan_translates_first_and_segments_afterwards(store):
    trainer = trainer_for(store, "cyclegan")
    early, late = ({term.split("/")[0] for term in trainer.take_step(p)} for p in (0.1, 0.9))
    assert (early, late) == ({"translator", "critics"}, {"segmenter"})


def test_a_restored_trainer_goes_on_as_the_first_does(store):
    first, second = (
        trainer_for(store, refill_every=3, bank=6, translator_every=1) for _ in range(2)
    )
    for progress in (0, 0.2, 0.55):
        first.take_step(progress)
    second.load_state_dict(deepcopy(first.state_dict()))
    for progress in (0.56, 0.58):
        assert first.take_step(progress) == second.take_step(progress)
    assert torch.equal(weights(first.method), weights(second.method))


@pytest.mark.parametrize("sources", [("ct", "t1"), ("ct", "t1", "t2")])
def test_several_sources_translate_too(tmp_path, sources):
    trainer = trainer_for(make_store(tmp_path, ("ct", "t1", "t2"), sources), groups=2)
    assert trainer.take_step(0.3)["translator/structure"] > 0
    grid = next(iter(trainer.method.previews(trainer.step_at(1)).values()))
    assert grid.shape == (3, 4, 96, 96, 3)
    coloured = grid[..., 0] != grid[..., 2]
    assert 0 < coloured.float().mean() < 0.1
    assert (coloured == coloured[:, :1]).all()
    assert 0 <= grid.min() < grid.max() <= 1


def test_one_domain_is_refused(tmp_path):
    with pytest.raises(UsageError, match="only one"):
        trainer_for(make_store(tmp_path, ("ct",)))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda x: torch.where(x > 0, 1 - x, 0), None),
        (lambda x: x[:1].expand_as(x), "has collapsed"),
        (lambda x: x + 0.005, "changes almost nothing"),
        (lambda x: x.roll(3, 3), "moves the anatomy"),
        (lambda x: x.roll(14, 2), "moves the anatomy"),
    ],
)
def test_faults_of_translation_are_named(store, change, fault):
    slices = torch.from_numpy(store.images[:8, None] / np.float32(255))
    found = faults(slices, change(slices))
    assert [each.split(":")[0] for each in found] == ([fault] if fault else [])
