"""The disentangler's settings, and the paper's."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from modalshift.core.records import Record
from modalshift.methods.translating.settings import CURVES, TranslatingSettings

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
    cycle: Weight = 0


class DisentanglerSettings(TranslatingSettings):
    """The paper's method, with what a short run needs to find the target's contrast.

    Attributes:
        palette: Give the generator a direct path: intensity curves, and each structure's look.
        each_structure: The structure critic sees a mask for each structure, and with a translation
            the true ones. Otherwise it sees the segmenter's foreground, as in the paper.
        painted_share: Of the segmenter's translations, those whose structures get their look.
        candidates: Real slices from which the one most like the labelled slice is chosen.
        masks_from: The share of the budget after which the segmenter's masks of real slices
            are trusted to choose among candidates and to fit the palette.
        mask_rounds: How many times those masks are made.
    """

    weights: Weights = Weights()
    palette: bool = True
    each_structure: bool = False
    painted_share: float = Field(0.7, ge=0, le=1)
    candidates: int = Field(4, ge=1)
    masks_from: float = Field(0.08, ge=0, lt=1)
    mask_rounds: int = Field(6, ge=1)

    @model_validator(mode="after")
    def _has_one_direct_path(self) -> Self:
        if self.palette and self.curves:
            raise ValueError("choose palette or curves, not both")
        return self


_ADAM = {"kind": "adamw", "rate": 2e-4, "betas": (0.5, 0.999), "weight_decay": 0}
_PAPER: dict[str, Any] = {
    "randomise": False,
    "pseudo_labels": False,
    "trained_start": False,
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
_NETWORKS_ONLY = CURVES | {
    "palette": False,
    "candidates": 1,
    "each_structure": True,
    "sizes.style": 2,
    "translator_steps": 700,  # with more, the critics win and the bends turn into blotches
    "weights.reconstruction": 0,
    "weights.content_adversarial": 0,
    "weights.content": 0,
    "weights.segmentation": 0,
    "weights.cycle": 14,
    "weights.latent": 2.6,
    "weights.structure": 1,
}
_ABLATIONS = {
    "no-structure-discriminator": {"weights.structure": 0},
    "no-mode-seeking": {"weights.mode_seeking": 0},
}
_VARIANTS = {"paper": _PAPER, "networks-only": _NETWORKS_ONLY}
PRESETS = {
    **_VARIANTS,
    **_ABLATIONS,
    **{
        f"{variant}-{ablation}": settings | changes
        for variant, settings in _VARIANTS.items()
        for ablation, changes in _ABLATIONS.items()
    },
}
