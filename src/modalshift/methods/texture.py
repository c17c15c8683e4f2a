"""How unlike the source a target's scans look, by their intensities and their texture alone.

Unlike two briefly trained networks, this gives the same answer for every seed. It says nothing of
what the difference costs a network, and may miss one that is confined to a structure.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from modalshift.core.thinning import spread
from modalshift.preparation.store import Store

_MOST_SCANS, _SLICES = 16, 6
_FEWEST_SCANS = 8  # of both domains together, to tell how much scans vary
_PERCENTILES = np.arange(5, 100, 15)
_ABOVE_AIR, _LEAST_DEVIATION = 10, 0.1  # in 255ths


def texture_gap(store: Store) -> float:
    """The most that any measure differs between source and target, in deviations among scans.

    It is about 1 or less for scans of one kind, and NaN where they are too few to tell.
    """
    source = _profiles(store, store.sources[0])
    gaps = [_gap(source, _profiles(store, domain)) for domain in store.targets]
    return float(np.max(gaps)) if gaps else np.nan


def _gap(source: NDArray, target: NDArray) -> float:
    residuals = np.concatenate([each - each.mean(0) for each in (source, target)])
    if len(residuals) < _FEWEST_SCANS:
        return np.nan
    deviation = np.maximum(residuals.std(0, ddof=2), _LEAST_DEVIATION)
    return float((np.abs(source.mean(0) - target.mean(0)) / deviation).max())


def _profiles(store: Store, domain: str) -> NDArray[np.float64]:
    """(scans, measures): percentiles of the tissue's intensity, and of its detail at two scales."""
    profiles = []
    for scan in spread([each for each in store.scans if each.domain == domain], _MOST_SCANS):
        chosen = spread(range(scan.count), _SLICES)
        slices = torch.from_numpy(store.images[scan.slices][chosen]).float()
        near = _blurred(slices, 3)
        wide = _blurred(near, 5)
        tissue = (wide > _ABOVE_AIR) & (slices > 0)
        measures = torch.stack([slices, slices - near, slices - wide])
        seen = measures[:, tissue] if tissue.any() else measures.flatten(1)
        profiles.append(np.percentile(seen.numpy(), _PERCENTILES, axis=1).ravel())
    return np.array(profiles)


def _blurred(slices: Tensor, size: int) -> Tensor:
    return F.avg_pool2d(slices, size, 1, size // 2, count_include_pad=False)
