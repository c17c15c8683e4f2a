"""A generator's direct path: it draws a curve for each pixel, and reads the input off that."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

KNOTS = 9
RAMPS = KNOTS - 1
BENDS = KNOTS // 2 + 1  # maps from the generator, one for every second knot
_AIR_GLOW = 0.08  # the brightest that black may become
_FLAT = -0.7  # the logit at which every curve starts
# Adam moves all weights alike, and these few must cross their range in some hundred updates.
_CURVE_GAIN, _STYLE_GAIN, _OLD_STYLE_GAIN, _BEND_GAIN = 10, 1, 2, 0.1
_MOST_BEND = 1.5  # in logits


class Ramps(nn.Module):
    """From slices to (samples, RAMPS, rows, columns): how much of each range lies below a pixel.

    With a `power` of 2 the ranges narrow towards black, so that CT's fat differs from air as much
    as from muscle.
    """

    starts: Tensor
    widths: Tensor

    def __init__(self, power: float = 2) -> None:
        super().__init__()
        knots = torch.linspace(0, 1, KNOTS).pow(power)[:, None, None]
        self.register_buffer("starts", knots[:-1].clone(), persistent=False)
        self.register_buffer("widths", knots.diff(dim=0), persistent=False)

    def forward(self, slices: Tensor) -> Tensor:
        return ((slices - self.starts) / self.widths).clamp(0, 1)


class Curves(nn.Module):
    """Piecewise-linear curves, learnt by gradients. Edges stay where the input has them.

    Each route between two domains has a curve, which a style shifts and the generator bends from
    place to place. All start flat: from the identity, a critic seldom finds that fat should turn
    from dark to bright, since the way there leads through no contrast at all.

    The input's own, old style shifts the curve too. Otherwise it would show through, and a
    translation could come home unchanged only if styles were too faint to read.

    Attributes:
        freedom: How far the generator may bend them, from 0 to 1. It is held back at first, or it
            would paint the target's mean picture over tissues that stay in the wrong order.
    """

    freedom: Tensor

    def __init__(self, routes: int, styles: int = 0, old_styles: int = 0) -> None:
        super().__init__()
        self.ramps = Ramps()
        self.of_route = nn.Linear(routes, KNOTS, bias=False)
        nn.init.zeros_(self.of_route.weight)
        if styles:
            self.of_style = nn.Linear(styles, KNOTS, bias=False)
            nn.init.normal_(self.of_style.weight, std=0.15 / _STYLE_GAIN)
            self.of_old_style = nn.Linear(old_styles, KNOTS, bias=False)
            nn.init.zeros_(self.of_old_style.weight)
        self.register_buffer("freedom", torch.zeros(()))
        gaps = torch.arange(KNOTS)[:, None] / 2 - torch.arange(BENDS)
        self.spread = nn.Conv2d(BENDS, KNOTS, 1, bias=False)
        del self.spread.weight  # it interpolates, and must not learn
        kernel = (1 - gaps.abs()).clamp(min=0)[..., None, None]
        self.spread.register_buffer("weight", kernel, persistent=False)

    def forward(
        self,
        slices: Tensor,
        bends: Tensor,
        route: Tensor,
        styles: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """`bends` is (samples, BENDS, rows / 2, columns / 2), `route` is one-hot, and `styles`
        are the new one and the old.
        """
        shared = _FLAT + _CURVE_GAIN * self.of_route(route).float()
        if styles:
            new, old = styles
            shared = shared + _STYLE_GAIN * self.of_style(new).float()
            shared = shared + _OLD_STYLE_GAIN * self.of_old_style(old).float()
        local = self.spread((_BEND_GAIN * bends).tanh() * (_MOST_BEND * self.freedom)).float()
        heights = (shared[..., None, None] + local).sigmoid()
        heights = torch.cat([_AIR_GLOW * heights[:, :1], heights[:, 1:]], dim=1)
        heights = F.interpolate(heights, scale_factor=2.0, mode="bilinear")
        rises = heights[:, 1:] - heights[:, :-1]
        return heights[:, :1] + (self.ramps(slices) * rises).sum(1, keepdim=True)

    def roughness(self) -> Tensor:
        """Of the routes' curves, above the step from air to tissue."""
        heights = (_FLAT + _CURVE_GAIN * self.of_route.weight[1:]).sigmoid()
        return heights.diff(n=2, dim=0).square().mean()
