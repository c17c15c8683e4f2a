"""What is known about the structures in one scan."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Labels:
    """Classes on the grid of a 3D scan.

    Attributes:
        classes: (i, j, k); 0 is the background and n the study's n-th structure.
        known: Per structure. False where the file left it out, so that it may be anywhere in
            the background. A known structure without voxels is absent.
        partial: Per structure. True where the slices beyond its contours are unknown.
    """

    classes: NDArray[np.uint8]
    known: tuple[bool, ...]
    partial: tuple[bool, ...]

    def known_slices(self, axis: int) -> NDArray[np.bool_]:
        """(slices along `axis`, structures): where each structure's labels can be trusted."""
        known = np.tile(self.known, (self.classes.shape[axis], 1))
        in_plane = tuple(other for other in range(3) if other != axis)
        for n in np.flatnonzero(self.partial):
            drawn = (self.classes == n + 1).any(axis=in_plane)
            from_first = np.logical_or.accumulate(drawn)
            up_to_last = np.logical_or.accumulate(drawn[::-1])[::-1]
            known[:, n] &= from_first & up_to_last
        return known
