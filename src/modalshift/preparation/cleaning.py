"""Cleaning predicted probabilities, of shape (slices, classes, rows, columns), in 3D."""

from collections.abc import Sequence

import cc3d
import numpy as np
from numpy.typing import NDArray

from modalshift.preparation.intensity import span

# A piece this large beside the largest is more likely an organ cut in two than a stray.
ALWAYS_KEPT = 0.4
_NEIGHBOUR_WEIGHT = 0.15
_BINS = 32


def connected_pieces(mask: NDArray[np.bool_]) -> tuple[NDArray[np.integer], NDArray[np.int_]]:
    """Each voxel's piece, numbered from 1, and the pieces' sizes. Corners count as touching."""
    # Not SciPy's, which takes longer to import than a scan takes to clean.
    # As bytes, since the path that cc3d 4.1 takes for booleans fails on some masks.
    numbers = cc3d.connected_components(mask.view(np.uint8), connectivity=26)
    return numbers, np.bincount(numbers[mask])[1:]


def _boxes(classes: NDArray[np.integer]) -> dict[int, tuple[slice, ...]]:
    """The bounds of each structure that is present, by its class."""
    boxes = {}
    for n in range(1, classes.max() + 1):
        inside = classes == n
        footprint = inside.any(axis=0)
        if footprint.any():
            profiles = inside.any(axis=(1, 2)), footprint.any(axis=1), footprint.any(axis=0)
            boxes[n] = tuple(map(span, profiles))
    return boxes


def clean(probabilities: NDArray[np.float32], pieces: Sequence[int | None]) -> None:
    """Keep each structure's largest `pieces`, in place, in (slices, classes, rows, columns).

    The other classes share out what a stray held. Nothing is ever added to an absent structure.
    """
    classes = probabilities.argmax(axis=1)
    for n, box in _boxes(classes).items():
        if (kept := pieces[n - 1]) is None:
            continue
        numbers, sizes = connected_pieces(classes[box] == n)
        if len(sizes) > kept:
            smallest_kept = min(np.sort(sizes)[-kept], ALWAYS_KEPT * sizes.max())
            stray = np.append(False, sizes < smallest_kept)[numbers]
            voxels = np.moveaxis(probabilities, 1, -1)[box]
            rest = voxels[stray]
            rest[:, n] = 0
            rest[:, 0] += 1e-6
            voxels[stray] = rest / rest.sum(axis=1, keepdims=True)


def smooth_across_slices(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    """Let each slice's neighbours tip what is doubtful on it. What is certain stays."""
    smoothed = probabilities * np.float32(1 - 2 * _NEIGHBOUR_WEIGHT)
    lent = probabilities * np.float32(_NEIGHBOUR_WEIGHT)
    smoothed[1:] += lent[:-1]
    smoothed[:-1] += lent[1:]
    smoothed[0] += lent[0]
    smoothed[-1] += lent[-1]
    return smoothed


def veto_odd_intensities(probabilities: NDArray[np.float32], image: NDArray[np.uint8]) -> None:
    """In place, weaken a structure at intensities that are rare in it but common around it.

    A network trained on random contrasts goes by shape, and may spill into a plainly different
    tissue. Within one scan, intensity tells the two apart.
    """
    from scipy.ndimage import gaussian_filter1d  # prediction never comes here

    classes, bins = probabilities.argmax(axis=1), image // (256 // _BINS)

    def density(values: NDArray[np.uint8], weights: NDArray[np.float32] | None) -> NDArray:
        counts = gaussian_filter1d(np.bincount(values, weights, _BINS).astype(float), 0.8)
        return counts / max(counts.sum(), 1e-9) + 1e-5

    for n, box in _boxes(classes).items():
        inside = classes[box] == n
        own = density(bins[box][inside], probabilities[:, n][box][inside] ** 4)
        around = density(bins[box][classes[box] == 0], None)
        probabilities[:, n] *= np.minimum(1, own / around).astype(np.float32)[bins]
    probabilities /= probabilities.sum(axis=1, keepdims=True)
