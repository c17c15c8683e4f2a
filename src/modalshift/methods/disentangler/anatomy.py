"""What slices of two domains can be compared by, though no two show the same patient."""

import torch
from torch import Tensor
from torch.nn import functional as F

from modalshift.preparation.outline import inside_body

_SHELLS = (0.03, 0.07)  # depths under the skin, as shares of the patch's shorter side


def regions(slices: Tensor, labels: Tensor) -> Tensor:
    """(samples, regions, rows, columns). The first is the body.

    Then come two shells under the skin, the core, each structure and a ring round each.
    Shells and rings are where fat lies, which no label names.
    """
    body = torch.from_numpy(inside_body(slices.float().cpu().numpy())).to(labels)
    depths = [max(1, round(share * min(slices.shape[2:]))) for share in _SHELLS]
    under, core = (1 - _grown(1 - body, depth) for depth in depths)
    rings = _grown(labels, depths[0]) * (1 - labels.sum(1, keepdim=True)).clamp(min=0)
    return torch.cat([body, body - under, under - core, core, labels, rings], dim=1)


def _grown(masks: Tensor, pixels: int) -> Tensor:
    side = 2 * pixels + 1
    return F.max_pool2d(F.max_pool2d(masks, (side, 1), 1, (pixels, 0)), (1, side), 1, (0, pixels))


def likeness(labels: Tensor, other_labels: Tensor) -> Tensor:
    """(samples,): higher where two slices show the same structures at the same size."""
    ours, theirs = (each.sum(dim=(2, 3)).pow(0.25) for each in (labels, other_labels))
    return -(ours - theirs).abs().sum(1)
