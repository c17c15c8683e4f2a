"""A mask, with how far to trust it."""

from dataclasses import dataclass

from modalshift.core.volume import Volume


@dataclass(frozen=True)
class Assessment:
    """What a model makes of one scan. For a 4D scan, each figure is the mean over its frames.

    Attributes:
        mask: On the scan's own grid, in the study's label values.
        quality: An estimate of the mask's mean Dice, from 0 to 1, made without any label.
        structure_quality: The same for each structure, by name.
        volumes_ml: Each structure's volume, by name.
        doubts: Why the mask may be wrong, in plain words. Empty for a good case.
    """

    mask: Volume
    quality: float
    structure_quality: dict[str, float]
    volumes_ml: dict[str, float]
    doubts: list[str]
