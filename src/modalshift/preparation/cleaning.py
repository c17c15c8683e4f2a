"""Removing stray islands from a prediction."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# A piece this large beside the largest is more likely an organ cut in two than a stray.
_ALWAYS_KEPT = 0.4


def connected_pieces(mask: NDArray[np.bool_]) -> tuple[NDArray[np.int32], NDArray[np.int_]]:
    """Each voxel's piece, numbered from 1, and the pieces' sizes. Corners count as touching."""
    numbers, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    return numbers, np.bincount(numbers[mask])[1:]


def clean(probabilities: NDArray[np.float32], pieces: Sequence[int | None]) -> None:
    """Keep each structure's largest `pieces`, in place, in (slices, classes, rows, columns).

    The other classes share out what a stray held. Nothing is ever added to an absent structure.
    """
    classes = probabilities.argmax(axis=1)
    boxes = ndimage.find_objects(classes, max_label=len(pieces))
    for n, (kept, box) in enumerate(zip(pieces, boxes, strict=True), start=1):
        if kept is None or box is None:
            continue
        numbers, sizes = connected_pieces(classes[box] == n)
        if len(sizes) > kept:
            smallest_kept = min(np.sort(sizes)[-kept], _ALWAYS_KEPT * sizes.max())
            stray = np.append(False, sizes < smallest_kept)[numbers]
            voxels = np.moveaxis(probabilities, 1, -1)[box]
            rest = voxels[stray]
            rest[:, n] = 0
            rest[:, 0] += 1e-6
            voxels[stray] = rest / rest.sum(axis=1, keepdims=True)
