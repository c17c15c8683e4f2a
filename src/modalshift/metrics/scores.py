"""Overlap and surface distances between two masks.

The surface of a mask is its voxels that share a face with the outside. Each surface voxel has a
distance, centre to centre, to the other mask's surface. ASSD is the mean of both masks'
distances, pooled. HD95 is the larger of the two masks' 95th percentiles.
"""

from collections.abc import Iterator
from math import inf, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from modalshift.core.geometry import Geometry
from modalshift.core.labels import Labels

Mask = NDArray[np.bool_]


class Score(NamedTuple):
    """Where one mask is empty, Dice is 0 and distances are infinite. Where both are, all is NaN."""

    dice: float
    assd_mm: float
    hd95_mm: float
    predicted_size: float
    true_size: float


def score_masks(predicted: Mask, true: Mask, steps: NDArray[np.float64]) -> Score:
    """Score two masks of one shape, in 2D or 3D. Their sizes come back in voxels.

    Args:
        steps: (3, axes of the masks); column n is the step along axis n, in millimetres.
    """
    sizes = int(np.count_nonzero(predicted)), int(np.count_nonzero(true))
    if not all(sizes):
        return Score(0.0, inf, inf, *sizes) if any(sizes) else Score(nan, nan, nan, *sizes)
    dice = 2 * int(np.count_nonzero(predicted & true)) / sum(sizes)
    ours, theirs = _surface(predicted) @ steps.T, _surface(true) @ steps.T
    there, back = _distances(ours, theirs), _distances(theirs, ours)
    assd = np.concatenate([there, back]).mean()
    hd95 = max(np.percentile(there, 95), np.percentile(back, 95))
    return Score(dice, float(assd), float(hd95), *sizes)


def _surface(mask: Mask) -> NDArray[np.intp]:
    """(voxels, axes): indices of the surface of a mask that is not empty."""
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    inside = mask[box]
    return np.argwhere(inside ^ ndimage.binary_erosion(inside)) + [side.start for side in box]


def _distances(points: NDArray[np.float64], to: NDArray[np.float64]) -> NDArray[np.float64]:
    # A tree, unlike a distance transform, is exact on sheared grids and ignores empty space.
    return KDTree(to, balanced_tree=False, compact_nodes=False).query(points)[0]


def score_volume(
    predicted: NDArray[np.uint8], truth: Labels, geometry: Geometry
) -> Iterator[tuple[int, Score]]:
    """(index of the structure, its score in 3D), for each structure that the truth knows."""
    for n, ours, theirs, _ in _known_masks(predicted, truth, geometry):
        yield n, score_masks(ours, theirs, _steps(geometry))


def score_slices(
    predicted: NDArray[np.uint8], truth: Labels, geometry: Geometry
) -> Iterator[tuple[int, int, Score]]:
    """(index of the structure, of the slice, score in 2D), wherever either mask shows it."""
    for n, ours, theirs, first in _known_masks(predicted, truth, geometry):
        for k in np.flatnonzero((ours | theirs).any(axis=(1, 2))):
            yield n, first + int(k), score_masks(ours[k], theirs[k], _steps(geometry)[:, 1:])


def _known_masks(
    predicted: NDArray[np.uint8], truth: Labels, geometry: Geometry
) -> Iterator[tuple[int, Mask, Mask, int]]:
    """Each structure's two masks, slices first, cropped to one box, and the box's first slice."""
    axis, count = geometry.slice_axis, len(truth.known)
    known = truth.known_slices(axis)
    ours, theirs = (each.transpose(_order(geometry)) for each in (predicted, truth.classes))
    boxes = zip(ndimage.find_objects(ours, count), ndimage.find_objects(theirs, count), strict=True)
    for n, pair in enumerate(boxes):
        if known[:, n].any():
            box = _around([each for each in pair if each] or [(slice(0, 0),) * 3])
            trusted = known[box[0], n, None, None]
            yield n, (ours[box] == n + 1) & trusted, theirs[box] == n + 1, box[0].start


def _around(boxes: list[tuple[slice, ...]]) -> tuple[slice, ...]:
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*boxes, strict=True)
    )


def _order(geometry: Geometry) -> list[int]:
    """The slice axis, then the others as they lie in memory, where the first runs fastest."""
    axis = geometry.slice_axis
    return [axis, *(other for other in (2, 1, 0) if other != axis)]


def _steps(geometry: Geometry) -> NDArray[np.float64]:
    return geometry.affine[:3, _order(geometry)]
