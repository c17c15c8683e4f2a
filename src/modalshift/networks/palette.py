"""What each tissue turns into in each domain: a path through a generator that moves nothing."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FAINTEST = 0.01  # the least spread of intensities that a structure is taken to have
_SOFTENING = 0.35
_WIDEST = 4  # in spreads, how far a pixel may stray from its structure's level


class Palette(nn.Module):
    """A piecewise-linear curve from each domain to each other, and a look for each structure.

    The knots lie at quantiles, so tissues that are close in intensity but common, such as fat
    and air in CT, can come far apart. Air always stays black. Structures that one domain shows
    alike and another does not, as the liver and the spleen in CT and T2, are painted by masks.

    Nothing here learns by gradients: the buffers are fitted. Where one has an axis of
    1 + `styles`, it holds the usual value, and then what each number of a style adds.

    Attributes:
        knots: (domains, knots): intensities that rise from air's to 1.
        heights: (from, to, 1 + styles, knots).
        directions: (from, to): -1 where the curve mostly falls, else 1.
        looks: (domains, 1 + styles, 2, structures): the level and the spread of intensities.
        seen: (domains, structures): 1 where the look is known, else 0.
    """

    knots: Tensor
    heights: Tensor
    directions: Tensor
    looks: Tensor
    seen: Tensor

    def __init__(self, knots: Tensor, structures: int, styles: int) -> None:
        super().__init__()
        domains, count = knots.shape
        self.register_buffer("knots", knots)
        self.register_buffer("heights", torch.zeros(domains, domains, 1 + styles, count))
        self.register_buffer("directions", torch.ones(domains, domains))
        self.register_buffer("looks", torch.zeros(domains, 1 + styles, 2, structures))
        self.register_buffer("seen", torch.zeros(domains, structures))

    def ramps(self, slices: Tensor, code: Tensor) -> Tensor:
        """(samples, segments, rows, columns): how much of each segment lies below each pixel.

        The first is 0 in gas and 1 in tissue. Their mean is the histogram-equalised slice.
        """
        knots = _chosen(code, self.knots)[..., None, None]
        return ((slices - knots[:, :-1]) / (knots[:, 1:] - knots[:, :-1])).clamp(0, 1)

    def forward(
        self, slices: Tensor, masks: Tensor, source: Tensor, target: Tensor, style: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The painted slices, and the `ramps` of the given ones.

        `masks` is (samples, structures, rows, columns). `source` and `target` are one-hot.
        """
        pair = (source[:, :, None] * target[:, None]).flatten(1)
        mix = torch.cat([torch.ones_like(style[:, :1]), style], dim=1)[..., None]
        heights = (mix * _chosen(pair, self.heights.flatten(0, 1))).sum(1).clamp(0, 1)
        ramps = self.ramps(slices, source)
        curved = (ramps * (heights[:, 1:] - heights[:, :-1])[..., None, None]).sum(1, keepdim=True)
        # A pixel that is partly gas may have fat's intensity, and must not light up as fat does.
        solid = _blurred(ramps[:, :1]).square()
        at_home = (source * target).sum(1)[:, None, None, None]
        around = curved * torch.maximum(solid, at_home)

        looks = (mix[..., None] * _chosen(target, self.looks)).sum(1).clamp(_FAINTEST, 1)
        level, spread = looks[..., None, None].unbind(1)
        own_spread = _chosen(source, self.looks[:, 0, 1]).clamp(min=_FAINTEST)
        gain = _chosen(pair, self.directions.view(-1, 1)) / (_WIDEST * own_spread)
        masks = masks * (_chosen(source, self.seen) * _chosen(target, self.seen))[..., None, None]
        cores = masks * masks
        means = (cores * slices).sum((2, 3), keepdim=True) / (cores.sum((2, 3), True) + 1e-3)
        inside = level + _WIDEST * spread * ((slices - means) * gain[..., None, None]).tanh()
        painted = around + (masks * (inside.clamp(0, 1) - around)).sum(1, keepdim=True)
        # A steep curve makes edges sharper than any scanner's.
        return painted + _SOFTENING * (1 - at_home) * (_blurred(painted) - painted), ramps


def _blurred(slices: Tensor) -> Tensor:
    return F.avg_pool2d(slices, 3, 1, 1, count_include_pad=False)


def _chosen(code: Tensor, table: Tensor) -> Tensor:
    """The rows that one-hot codes name. Not by a matrix product, which bf16 would round."""
    return table[code.argmax(1)]
