"""The U-Net of Ronneberger et al. (2015) with instance norm, as VarDA's authors ran it."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from modalshift.networks.instance_norms import InstanceNorm
from modalshift.networks.unet import standardise


def _block(taken: int, made: int) -> nn.Sequential:
    block = nn.Sequential()
    for width in (taken, made):
        block.extend([nn.Conv2d(width, made, 3, padding=1, bias=False), InstanceNorm(), nn.ReLU()])
    return block


class ClassicUNet(nn.Module):
    """Two convolutions at each scale, max pooling, and concatenated skips. It has no head."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(_block(*pair) for pair in pairwise([1, *widths]))
        self.up = nn.ModuleList(_block(fine + coarse, fine) for fine, coarse in pairwise(widths))

    def features(self, images: Tensor, dropout: Tensor | None = None) -> list[Tensor]:
        """The features at every scale, from fine to coarse. `dropout` multiplies the coarsest."""
        scales: list[Tensor] = []
        for down in self.down:
            scales.append(down(F.max_pool2d(scales[-1], 2) if scales else standardise(images)))
        if dropout is not None:
            scales[-1] = scales[-1] * dropout
        for n in reversed(range(len(self.up))):
            below = F.interpolate(scales[n + 1], scale_factor=2.0, mode="bilinear")
            scales[n] = self.up[n](torch.cat([scales[n], below], dim=1))
        return scales
