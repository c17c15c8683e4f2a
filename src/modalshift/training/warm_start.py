"""Going on from the weights of a saved model."""

from collections.abc import Mapping
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from modalshift.core.errors import DataError, UsageError
from modalshift.inference.model import Model
from modalshift.methods.registry import settings_for
from modalshift.training.trainer import Trainer

_GENTLE = 1 / 3  # of a method's usual rate


def warm_changes(method: str, preset: str | None, changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes`, after those that suit a trained network: pseudo-labels at once, a lower rate."""
    rate = settings_for(method, preset, {}).optimiser.rate
    return {"pseudo_start": 0, "optimiser.rate": _GENTLE * rate, **changes}


def load_weights(trainer: Trainer, model: Model, stage: int) -> None:
    """Give each domain's segmenter the weights that serve it in one stage of `model`.

    Where domains share a network now and did not then, the first target's weights win.
    """
    targets, segmenters = trainer.method.store.targets, trainer.method.segmenters()
    for domain in reversed([*targets, *(name for name in segmenters if name not in targets)]):
        path = model.folder / model.domain_like(domain).stages[stage].members[0].weights
        try:
            weights = safetensors.torch.load(path.read_bytes())
        except SafetensorError:
            raise DataError(f"{path} is damaged; copy the model again") from None
        try:
            segmenters[domain].load_state_dict(weights)
        except RuntimeError:
            raise UsageError(
                "the model to start from has another network than these options make. Give the "
                f"--method ({model.description.method}), --preset and --set that trained it"
            ) from None
        trainer.averages.by_domain[domain].load_state_dict(weights)
