"""Where the intensity curves start: a guess, without labels, at what each tissue turns into.

Matching histograms keeps the order of tissues, and training seldom finds its way out of that.
But like tissues lie in like places. Fat is under the skin, whether it is dark or bright. So the
curve is fitted to carry each place's mix of intensities to the other domain's mean there.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from modalshift.preparation.outline import BLACK, inside_body
from modalshift.preparation.store import Store

_QUANTILES = np.array([0.01, 0.12, 0.24, 0.36, 0.48, 0.6, 0.72, 0.84, 0.94])
_EVEN_SHARE = 0.03  # of evenly spread knots, which keeps any two apart
_MOST_SLICES = 120
_DEPTHS = np.array([0.1, 0.15, 0.2, 0.27, 0.35, 0.5, 0.7])  # as shares of the greatest
_SECTORS = 8
_AIR_QUANTILE = 0.85  # of what lies outside the body: the top of the noise, but no couch
_SKIN = 2  # pixels that are partly air
_SMOOTHING = 1e-2
_TO_HISTOGRAM = 3e-4  # the pull towards histogram matching, which decides where places do not

Floats = NDArray[np.float64]


class _Tissue(NamedTuple):
    """The intensity and the place of each pixel of tissue on some slices, and air's intensity."""

    values: Floats
    places: NDArray[np.int_]
    air: float


def first_curves(store: Store) -> tuple[Tensor, Tensor]:
    """Knots, (domains, knots), and the curves' heights on them, (from, to, knots)."""
    tissues = [_tissue(store, domain) for domain in store.domains]
    knots = np.array([_knots(tissue) for tissue in tissues])
    mixes = [_mixes(tissue, own) for tissue, own in zip(tissues, knots, strict=True)]
    heights = np.array([knots] * len(knots))
    heights[..., 0] = 0
    for i, j in np.argwhere(~np.eye(len(knots), dtype=bool)):
        heights[i, j] = _fitted(mixes[i], mixes[j], knots[j])
    return torch.from_numpy(knots).float(), torch.from_numpy(heights).float()


def _tissue(store: Store, domain: str) -> _Tissue:
    numbers = np.r_[tuple(scan.slices for scan in store.scans if scan.domain == domain)]
    images = store.images[numbers[:: 1 + len(numbers) // _MOST_SLICES]] / 255
    bodies = inside_body(images)
    air = float(np.quantile(images[~bodies], _AIR_QUANTILE)) if bodies.mean() < 0.9 else 0.0
    air = min(air, 0.05)
    values, places = [np.array([0.5])], [np.array([0])]  # so that neither is ever empty
    for image, body in zip(images, bodies, strict=True):
        depth = ndimage.distance_transform_edt(np.pad(body, 1))[1:-1, 1:-1]
        rows, columns = np.nonzero((depth > _SKIN) & (image > BLACK + 3 * air))
        if len(rows):
            turn = np.arctan2(rows - rows.mean(), columns - columns.mean()) / (2 * np.pi)
            shell = np.digitize(depth[rows, columns] / depth.max(), _DEPTHS)
            places.append(shell * _SECTORS + np.floor(turn * _SECTORS).astype(int) % _SECTORS)
            values.append(image[rows, columns])
    return _Tissue(np.concatenate(values), np.concatenate(places), air)


def _knots(tissue: _Tissue) -> Floats:
    at_quantiles = np.r_[tissue.air, np.quantile(tissue.values, _QUANTILES), 1]
    return (1 - _EVEN_SHARE) * at_quantiles + _EVEN_SHARE * np.r_[0, _QUANTILES, 1]


def _mixes(tissue: _Tissue, knots: Floats) -> Floats:
    """(places, knots): how much of the domain's tissue lies in each place, near each knot."""
    values, places, _ = tissue
    count = (len(_DEPTHS) + 1) * _SECTORS
    nearness = (np.interp(values, knots, peak) for peak in np.eye(len(knots)))
    return np.stack([np.bincount(places, near, count) for near in nearness], 1) / len(values)


def _fitted(ours: Floats, theirs: Floats, their_knots: Floats) -> Floats:
    our_share, their_share = ours.sum(1), theirs.sum(1)
    weights = np.sqrt(np.minimum(our_share, their_share))
    mixes = ours[:, 1:] / np.maximum(our_share, 1e-9)[:, None]
    means = theirs @ their_knots / np.maximum(their_share, 1e-9)
    each = np.eye(len(their_knots) - 1)
    steps, pull = np.diff(each, axis=0) * _SMOOTHING**0.5, _TO_HISTOGRAM**0.5
    rows = np.vstack([mixes * weights[:, None], steps, each * pull])
    wanted = np.r_[means * weights, np.zeros(len(steps)), their_knots[1:] * pull]
    return np.r_[0, np.linalg.lstsq(rows, wanted)[0].clip(0, 1)]
