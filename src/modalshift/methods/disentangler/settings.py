"""The disentangler's settings, and the paper's."""

from typing import Annotated, Any

from pydantic import Field

from modalshift.core.records import Record
from modalshift.methods.translating.settings import TranslatingSettings

Weight = Annotated[float, Field(ge=0)]


class Weights(Record):
    """Of the translator's terms (Eq. 9). A term of weight 0 is left out."""

    adversarial: Weight = 1
    reconstruction: Weight = 5
    kl: Weight = 0.005
    content_adversarial: Weight = 0.1
    content: Weight = 0.5
    latent: Weight = 0.5
    mode_seeking: Weight = 0.005
    structure: Weight = 0.5
    segmentation: Weight = 1


class DisentanglerSettings(TranslatingSettings):
    """The paper's method, with what a short run needs to find the target's contrast.

    Attributes:
        palette: Give the generator a direct path: intensity curves, and each structure's look.
        painted_share: Of the segmenter's translations, those whose structures get their look.
        candidates: Real slices from which the one most like the labelled slice is chosen.
        masks_from: The share of the budget after which the segmenter's masks of real slices
            are trusted to choose among candidates and to fit the palette.
        mask_rounds: How many times those masks are made.
    """

    weights: Weights = Weights()
    palette: bool = True
    painted_share: float = Field(0.7, ge=0, le=1)
    candidates: int = Field(4, ge=1)
    masks_from: float = Field(0.08, ge=0, lt=1)
    mask_rounds: int = Field(6, ge=1)


_ADAM = {"kind": "adamw", "rate": 2e-4, "betas": (0.5, 0.999), "weight_decay": 0}
_PAPER: dict[str, Any] = {
    "randomise": False,
    "pseudo_labels": False,
    "batch": 1,
    **{f"{who}optimiser.{k}": v for who in ("", "translator_") for k, v in _ADAM.items()},
    "schedule": "halves",
    "sizes.width": 256,
    "sizes.stride": 2,
    "sizes.critic": 64,
    "translator_every": 1,
    "translator_until": 1,
    "shared_segmenter": False,
    "translated_share": 1,
    "bank": 0,
    "dice": False,
    "palette": False,
    "candidates": 1,
    "weights.adversarial": 1,
    "weights.reconstruction": 1,
    "weights.kl": 1,
    "weights.content_adversarial": 1,
    "weights.content": 1,
    "weights.latent": 10,
    "weights.mode_seeking": 1,
    "weights.structure": 1,
    "weights.segmentation": 5,
}
_ABLATIONS = {
    "no-structure-discriminator": {"weights.structure": 0},
    "no-mode-seeking": {"weights.mode_seeking": 0},
}
PRESETS = {
    "paper": _PAPER,
    **_ABLATIONS,
    **{f"paper-{name}": _PAPER | changes for name, changes in _ABLATIONS.items()},
}
