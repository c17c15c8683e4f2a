"""Intensity curves between domains: a path through a generator that cannot move anything."""

import torch
from torch import Tensor, nn

_HIDDEN = 16


class IntensityCurves(nn.Module):
    """A piecewise-linear curve from each domain to each other.

    The knots lie at quantiles, so tissues that are close in intensity but common, such as fat
    and air in CT, can come far apart. Air always stays black.

    Args:
        knots: (domains, segments + 1): intensities that rise from air's to 1.
        heights: (from, to, segments + 1): the curves before any learning.
    """

    knots: Tensor
    heights: Tensor

    def __init__(self, knots: Tensor, heights: Tensor) -> None:
        super().__init__()
        self.register_buffer("knots", knots)
        self.register_buffer("heights", heights)
        domains, segments = knots.shape[0], knots.shape[1] - 1
        self.pair = nn.Linear(2 * domains, _HIDDEN)
        self.lift = nn.Linear(_HIDDEN, segments, bias=False)
        nn.init.normal_(self.pair.weight)
        nn.init.zeros_(self.lift.weight)

    def ramps(self, slices: Tensor, code: Tensor) -> Tensor:
        """(samples, segments, rows, columns): how much of each segment lies below each pixel.

        Their mean is the histogram-equalised slice.
        """
        knots = (code @ self.knots)[..., None, None]
        return ((slices - knots[:, :-1]) / (knots[:, 1:] - knots[:, :-1])).clamp(0, 1)

    def learnt(self, source: Tensor, target: Tensor) -> Tensor:
        """(samples, segments): what training has added to the curve between two one-hot domains."""
        lift = self.lift(self.pair(torch.cat([source, target], dim=1)).tanh())
        return lift * (1 - (source * target).sum(1, keepdim=True))

    def forward(self, ramps: Tensor, source: Tensor, target: Tensor) -> Tensor:
        heights = (source[:, :, None] * target[:, None]).flatten(1) @ self.heights.flatten(0, 1)
        heights = heights + torch.cat([heights[:, :1] * 0, self.learnt(source, target)], dim=1)
        rises = heights[:, 1:] - heights[:, :-1]
        return (ramps * rises[..., None, None]).sum(1, keepdim=True)
