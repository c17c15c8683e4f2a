"""The body's outline on slices whose intensities run from 0 to 1."""

import numpy as np
from numpy.typing import NDArray

_AIR_BELOW = 0.04  # fat can lie as little as 6% of a CT's window above air


def inside_body(slices: NDArray[np.floating]) -> NDArray[np.bool_]:
    """In (..., rows, columns), the pixels with tissue above, below and to both sides of them."""
    tissue = slices > _AIR_BELOW
    inside = np.ones_like(tissue)
    for axis in (-2, -1):
        inside &= np.logical_or.accumulate(tissue, axis)
        inside &= np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
    return inside
