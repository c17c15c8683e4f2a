"""Where a pixel lies in the body. Like tissues lie in like places, whatever the domain."""

import torch
from torch import Tensor
from torch.nn import functional as F

from modalshift.sampling.precision import in_float32

_ABOVE_NOISE, _ABOVE_GAS = 0.035, 0.02
_FIRST_LAYER, _LAST_LAYER = 3, 8  # tenths of the depth; the skin above them is partly air
_FEW_PIXELS = 10  # a place of this size counts half


@torch.no_grad()
def depth_in_body(slices: Tensor) -> Tensor:
    """For each pixel, the root of its distance from the skin: 0 outside, about 1 in the middle."""
    lit = (F.avg_pool2d(slices, 3, 1, 1) > _ABOVE_NOISE).float()
    body = 1 - _eroded(1 - _eroded(lit, 5), 3)  # without the couch
    ways = []
    for axis in (2, 3):
        ways.append((body.cumsum(axis) > 0).cumsum(axis))
        ways.append((body.flip(axis).cumsum(axis) > 0).cumsum(axis).flip(axis))
    return (torch.stack(ways).amin(0) / (slices.shape[2] / 2)).sqrt()


def with_places(slices: Tensor, depth: Tensor) -> Tensor:
    """With three more channels: the depth, the row and the column."""
    down, along = (torch.linspace(-1, 1, side, device=slices.device) for side in slices.shape[2:])
    planes = 4 * depth - 1, down[:, None].expand_as(depth), along.expand_as(depth)
    return torch.cat([slices, *planes], dim=1)


@in_float32()
def place_error(made: Tensor, inputs: Tensor, real: Tensor) -> Tensor:
    """The squared difference of mean intensities, by depth and by corner of the body.

    `made` are translations of `inputs`, and `real` are any slices of the domain they were made in.
    """
    (ours, our_weight), (theirs, their_weight) = _means(made, inputs), _means(real, real)
    return ((ours - theirs).square() * our_weight * their_weight).mean()


def _means(slices: Tensor, outlined_by: Tensor) -> tuple[Tensor, Tensor]:
    """Each (samples, layers, 4): the mean of the tissue in each place, and how much it counts."""
    device = slices.device
    depths = torch.arange(_FIRST_LAYER, _LAST_LAYER + 1, device=device)[:, None, None]
    layers = (1 - (10 * depth_in_body(outlined_by) - depths).abs()).clamp(min=0)
    layers = layers * _eroded((outlined_by > _ABOVE_GAS).float(), 3)
    down, along = (torch.linspace(0, 1, side, device=device) for side in slices.shape[2:])
    sides = torch.stack([down, 1 - down]), torch.stack([along, 1 - along])
    total, area = (
        (sides[0] @ each @ sides[1].T).flatten(2) for each in (layers * slices.float(), layers)
    )
    return total / (area + 1), area / (area + _FEW_PIXELS)


def _eroded(mask: Tensor, size: int) -> Tensor:
    """Axis by axis, since pooling one channel takes a processor four times as long."""
    padded = F.pad(mask, [size // 2] * 4, value=1)
    return padded.unfold(2, size, 1).amin(-1).unfold(3, size, 1).amin(-1)
