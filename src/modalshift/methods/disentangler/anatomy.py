"""What slices of two domains can be compared by, though no two show the same patient."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from modalshift.preparation.outline import inside_body
from modalshift.preparation.store import Store

_SEGMENTS = 10
_MOST_SLICES = 200
_EVEN_SHARE = 0.15  # of evenly spread knots, which keeps any two apart
_SHELLS = (0.03, 0.07)  # depths under the skin, as shares of the patch's shorter side


def quantile_knots(store: Store) -> Tensor:
    """(domains, segments + 1): intensities that cut each domain's tissue into like shares."""
    even = np.linspace(0, 1, _SEGMENTS + 1)
    knots = []
    for domain in store.domains:
        places = np.r_[tuple(scan.slices for scan in store.scans if scan.domain == domain)]
        slices = store.images[places[:: 1 + len(places) // _MOST_SLICES]] / np.float32(255)
        tissue = slices[inside_body(slices) & (slices > 0)]
        inner = np.quantile(tissue, even[1:-1]) if tissue.size else even[1:-1]
        knots.append((1 - _EVEN_SHARE) * np.r_[0, inner, 1] + _EVEN_SHARE * even)
    return torch.tensor(np.array(knots), dtype=torch.float32)


def regions(slices: Tensor, labels: Tensor) -> Tensor:
    """(samples, regions, rows, columns). The first is the body.

    Then come the air, two shells under the skin, the core, each structure and a ring round each.
    Shells and rings are where fat lies, which no label names.
    """
    smooth = F.avg_pool2d(slices.float(), 3, 1, 1)
    body = torch.from_numpy(inside_body(smooth.cpu().numpy())).to(smooth)
    depths = [max(1, round(share * min(slices.shape[2:]))) for share in _SHELLS]
    under, core = (1 - _grown(1 - body, depth) for depth in depths)
    rings = _grown(labels, depths[0]) * (1 - labels.sum(1, keepdim=True)).clamp(min=0)
    return torch.cat([body, 1 - body, body - under, under - core, core, labels, rings], dim=1)


def _grown(masks: Tensor, pixels: int) -> Tensor:
    side = 2 * pixels + 1
    return F.max_pool2d(F.max_pool2d(masks, (side, 1), 1, (pixels, 0)), (1, side), 1, (0, pixels))


def likeness(labels: Tensor, other_labels: Tensor) -> Tensor:
    """(samples,): higher where two slices show the same structures at the same size."""
    ours, theirs = (each.sum(dim=(2, 3)).pow(0.25) for each in (labels, other_labels))
    return -(ours - theirs).abs().sum(1)
