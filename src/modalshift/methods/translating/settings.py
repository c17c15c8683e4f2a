"""Settings that every translating method takes."""

from typing import Any, Literal

from pydantic import Field

from modalshift.methods.base import Optimiser, Settings
from modalshift.networks.translators import Sizes


class TranslatingSettings(Settings):
    """How the budget is shared between translating and segmenting.

    Attributes:
        curves: The generator draws intensity curves and not pixels, and the critics are told
            where in the body each pixel lies.
        place: With `curves`, the weight of the difference in mean intensity at like places.
        roughness: With `curves`, the weight of their second differences.
        groups: Per step of the translator. A group is a labelled slice and one of each target.
        translator_every: The translator and its critics learn at every n-th step.
        translator_until: The share of the budget after which they stop learning.
        translator_steps: They stop after this many steps, if that is sooner.
        segmenter_from: The share of the budget before which the segmenter does not learn.
        shared_segmenter: One U-Net for all domains, in place of one per target.
        translated_share: Of the segmenter's batch. If None: 3/4, or 3/8 beside randomised or
            pseudo-labelled slices.
        bank: Translated slices kept per target; with 0, each step translates its own.
        refill_every: Steps between additions to each bank.
        dice: Add Dice to the segmenter's cross-entropy.
        schedule: "halves" keeps the segmenter's rate for half of the run, then lowers it to 0.
    """

    strength: float | None = Field(1, ge=0, le=1)
    batch: int = Field(8, ge=1)
    sizes: Sizes = Sizes()
    translator_optimiser: Optimiser = Optimiser(
        kind="adamw", rate=1e-3, betas=(0.5, 0.999), weight_decay=0
    )
    curves: bool = False
    place: float = Field(10, ge=0)
    roughness: float = Field(1.5, ge=0)
    groups: int = Field(1, ge=1)
    translator_every: int = Field(3, ge=1)
    translator_until: float = Field(0.6, gt=0, le=1)
    translator_steps: int | None = Field(None, ge=1)
    segmenter_from: float = Field(0, ge=0, lt=1)
    shared_segmenter: bool = True
    translated_share: float | None = Field(None, gt=0, le=1)
    bank: int = Field(96, ge=0)
    refill_every: int = Field(4, ge=1)
    dice: bool = True
    schedule: Literal["plateau", "halves"] = "plateau"


# With these, networks find a target's contrast in some hundreds of updates.
CURVES: dict[str, Any] = {
    "randomise": False,
    "pseudo_labels": False,
    "curves": True,
    "translator_optimiser.kind": "muon",
    "translator_optimiser.rate": 3e-3,
    "translator_every": 1,
    "translator_until": 0.4,
    "sizes.encoder_blocks": 2,
    "sizes.blocks": 2,
}
