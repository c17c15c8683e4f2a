"""Terms that compare the intensities of two slices whose anatomy differs."""

import torch
from torch import Tensor

_FEW_PIXELS = 20  # a region of this size counts half
_LEVELS = 16


def region_means(made: Tensor, regions: Tensor, real: Tensor, real_regions: Tensor) -> Tensor:
    """The mean absolute difference of mean intensities, over the regions that both slices have.

    Slices are (samples, 1, rows, columns); regions are (samples, regions, rows, columns).
    """
    (ours, our_area), (theirs, their_area) = _means(made, regions), _means(real, real_regions)
    return _weighted((ours - theirs).abs(), torch.minimum(our_area, their_area))


def intensity_distance(made: Tensor, body: Tensor, real: Tensor, real_body: Tensor) -> Tensor:
    """The earth mover's distance between two bodies' intensities, from soft histograms."""
    levels = ((torch.arange(_LEVELS, device=made.device) + 0.5) / _LEVELS)[:, None, None]
    ours, theirs = (
        _means(torch.sigmoid((levels - slices) * 2 * _LEVELS), inside)[0]
        for slices, inside in ((made, body), (real, real_body))
    )
    return (ours - theirs).abs().mean()


def unevenness(change: Tensor, structures: Tensor) -> Tensor:
    """How far a (samples, 1, rows, columns) change strays from its mean within each structure."""
    means, area = _means(change, structures)
    strays, _ = _means((change - means[..., None, None]).abs(), structures)
    return _weighted(strays, area)


def _weighted(errors: Tensor, area: Tensor) -> Tensor:
    weights = area / (area + _FEW_PIXELS)
    return ((errors * weights).sum(1) / weights.sum(1).clamp(min=1e-3)).mean()


def _means(values: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
    area = regions.sum(dim=(2, 3))
    return (values * regions).sum(dim=(2, 3)) / area.clamp(min=1e-3), area
