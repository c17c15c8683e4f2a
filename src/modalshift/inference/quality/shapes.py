"""Measures of the structures in a mask, taken alike from source labels and from predictions.

Only the volume depends much on how many of a structure's slices a scan holds.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from modalshift.core.plan import Plan
from modalshift.preparation.anatomy import border_counts
from modalshift.preparation.window import classes_of


@dataclass(frozen=True)
class Shapes:
    """Each array has one entry per structure, which is 0 where the structure is absent.

    Attributes:
        volume_ml: On the working grid.
        section_cm2: The largest area on any slice.
        outline: The outlines' length, as a multiple of that of discs with the same areas.
        thinness: The outlines' length per pixel of area.
        flicker: Pixels on which a slice differs from both of its neighbours, per length of outline.
        contacts: (structures, classes): the share of the outline that borders on each class.
        cut: Whether it reaches the first or the last slice, or the edge of the window.
        bluntness: (structures, 3 axes, 2 ends): its outermost layer's area, over the largest.
        at_scan_end: Likewise, whether that layer is the last of the scan.
        extent_mm: The depth of the slices that hold any structure.
        depth_mm: The depth of all slices.
    """

    volume_ml: NDArray[np.float64]
    section_cm2: NDArray[np.float64]
    outline: NDArray[np.float64]
    thinness: NDArray[np.float64]
    flicker: NDArray[np.float64]
    contacts: NDArray[np.float64]
    cut: NDArray[np.bool_]
    bluntness: NDArray[np.float64]
    at_scan_end: NDArray[np.bool_]
    extent_mm: float
    depth_mm: float

    @classmethod
    def of(
        cls,
        stack: NDArray[np.integer],
        classes: int,
        spacing: float,
        slice_step: float,
        ends: ArrayLike = -1,
    ) -> Shapes:
        """Measure classes on (slices, rows, columns), whose steps are given in millimetres.

        `ends` has the layers at which the scan ends, as in `Window.ends`.
        """
        held = np.nonzero(stack)
        owners = stack[held].astype(np.intp) - 1
        profiles = [
            np.bincount(owners * side + places, minlength=(classes - 1) * side).reshape(-1, side)
            for places, side in zip(held, stack.shape, strict=True)
        ]
        outermost, bluntness = np.zeros((2, classes - 1, 3, 2))
        for axis, profile in enumerate(profiles):
            first, spare = (profile > 0).argmax(axis=1), (profile > 0)[:, ::-1].argmax(axis=1)
            outermost[:, axis] = layers = np.stack([first, len(profile[0]) - 1 - spare], axis=1)
            largest = np.maximum(profile.max(axis=1, keepdims=True), 1)
            bluntness[:, axis] = np.take_along_axis(profile, layers, axis=1) / largest
        areas = profiles[0].T
        borders = border_counts(stack, classes)[1:]
        length = borders.sum(axis=1)
        # Counted along pixels' edges, a disc's outline is four times its diameter.
        of_discs = 8 * np.sqrt(areas / np.pi).sum(axis=0)
        before, middle, after = stack[:-2], stack[1:-1], stack[2:]
        differs = (middle != before) & (middle != after)
        # A class flickers where it shows for one slice, and where it is gone for one.
        flickers = np.concatenate([middle[differs], before[differs & (before == after)]])
        rim = (stack[[0, -1]], stack[:, [0, -1]], stack[..., [0, -1]])
        return cls(
            volume_ml=areas.sum(axis=0) * spacing**2 * slice_step / 1000,
            section_cm2=areas.max(axis=0) * spacing**2 / 100,
            outline=length / np.maximum(of_discs, 1),
            thinness=length / np.maximum(areas.sum(axis=0), 1),
            flicker=np.bincount(flickers, minlength=classes)[1:] / np.maximum(length, 1),
            contacts=borders / np.maximum(length, 1)[:, None],
            cut=np.isin(np.arange(1, classes), np.concatenate(rim, axis=None)),
            bluntness=bluntness,
            at_scan_end=outermost == np.asarray(ends),
            extent_mm=np.count_nonzero(areas.any(axis=1)) * slice_step,
            depth_mm=len(stack) * slice_step,
        )

    @classmethod
    def of_stored(cls, shares: NDArray[np.uint8], plan: Plan, slice_step: float) -> Shapes:
        """Measure labels that are laid out as the store's."""
        return cls.of(classes_of(shares), plan.classes, plan.spacing, slice_step)
