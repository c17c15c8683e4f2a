"""Explicit distances between two domains' latents. Equation numbers are Wu and Zhuang's (2021).

Each compares two mixtures of the same components, region by region:

    posteriors: (samples, regions, channels), from both domains.
    first, second: (samples, regions): each sample's mass in either mixture. With masses of 0 and
        1 these are the paper's two batches. A region that either mixture lacks counts as 0.

The double sum of Eq. 11 is then w'Kw, where w is the difference between the mixtures' weights.
Results are means over regions and channels, so a loss weight suits any patch and batch size.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from modalshift.losses.variational import Gaussian

_LEAST_VARIANCE = 1e-6


def _full_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """Distances are small differences of large sums, which bf16 would lose."""

    @wraps(function)
    def wrapped(posteriors: Gaussian, *arguments: Any, **options: Any) -> Any:
        kind = torch.promote_types(posteriors.mean.dtype, torch.float32)
        with torch.autocast(posteriors.mean.device.type, enabled=False):
            return function(Gaussian(*(p.to(kind) for p in posteriors)), *arguments, **options)

    return wrapped


def log_kernel(posteriors: Gaussian) -> Tensor:
    """(samples, samples, regions, channels): the logarithm of each factor of Eq. 12."""
    mean, variance = posteriors.mean, posteriors.log_variance.exp()
    summed = variance[:, None] + variance
    return -0.5 * ((mean[:, None] - mean).square() / summed + (2 * math.pi * summed).log())


@_full_precision
def marginal_distance(posteriors: Gaussian, first: Tensor, second: Tensor) -> Tensor:
    """The squared L2 distance between the mixtures' densities, channel by channel (Eq. 13)."""
    ours, theirs = _mixture_weights(first, second, posteriors.mean)
    return _quadratic(log_kernel(posteriors).exp().mean(dim=3), ours - theirs).mean()


@_full_precision
def joint_distance(
    posteriors: Gaussian, first: Tensor, second: Tensor, *, relative: bool = False
) -> Tensor:
    """The squared L2 distance between the mixtures' joint densities over channels (Eqs. 11, 12).

    Its size changes exponentially with the number of channels. `relative` divides it by the sum
    of the two densities' squared norms, which puts it between 0 and 1 for any number.
    """
    ours, theirs = _mixture_weights(first, second, posteriors.mean)
    used = ours + theirs > 0
    logs = log_kernel(posteriors).sum(dim=3).masked_fill(~(used[:, None] & used), -1e30)
    largest = logs.detach().amax(dim=(0, 1))
    kernel = (logs - largest).exp()
    distance = _quadratic(kernel, ours - theirs)
    if not relative:
        return (distance * largest.exp()).mean()
    norms = _quadratic(kernel, ours) + _quadratic(kernel, theirs)
    return (distance / norms.clamp(min=1e-12)).mean()


@_full_precision
def characteristic_distance(
    posteriors: Gaussian, first: Tensor, second: Tensor, *, frequency: float
) -> Tensor:
    """The sliced distance of CFDnet (Wu and Zhuang, 2020), between the posteriors' means.

    It is the squared difference of the two characteristic functions, averaged from `-frequency`
    to `frequency`, channel by channel.
    """
    mean = posteriors.mean
    ours, theirs = _mixture_weights(first, second, mean)
    kernel = torch.sinc((mean[:, None] - mean) * (frequency / math.pi))
    return _quadratic(kernel.mean(dim=3), ours - theirs).mean()


@_full_precision
def pool_blocks(posterior: Gaussian, side: int) -> Gaussian:
    """From (samples, channels, rows, columns) to a region for each square of `side` positions.

    A region's Gaussian is that of the square's average.
    """
    rows, columns = posterior.mean.shape[2:]
    block = min(side, rows), min(side, columns)

    def average(values: Tensor) -> Tensor:
        return F.avg_pool2d(values, block).flatten(2).transpose(1, 2)

    variance = average(posterior.log_variance.exp()) / math.prod(block)
    return Gaussian(average(posterior.mean), variance.log())


@_full_precision
def pool_classes(posterior: Gaussian, shares: Tensor) -> Gaussian:
    """A region for each class: the moments of the latent at a random position in it.

    Args:
        posterior: (samples, channels, rows, columns).
        shares: (samples, classes, rows, columns): each class's share of each position.
    """
    weights = shares.flatten(2).to(posterior.mean.dtype)
    weights = weights / weights.sum(dim=2, keepdim=True).clamp(min=1e-6)

    def average(values: Tensor) -> Tensor:
        return weights @ values.flatten(2).transpose(1, 2)

    mean = average(posterior.mean)
    square = average(torch.addcmul(posterior.log_variance.exp(), posterior.mean, posterior.mean))
    return Gaussian(mean, (square - mean.square()).clamp(min=_LEAST_VARIANCE).log())


def _mixture_weights(first: Tensor, second: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    masses = torch.stack([first, second]).to(like.dtype)
    totals = masses.sum(dim=1, keepdim=True)
    weights = masses / totals.clamp(min=1e-12) * (totals > 0).all(dim=0)
    return weights[0], weights[1]


def _quadratic(kernel: Tensor, weights: Tensor) -> Tensor:
    """(regions,): w'Kw, which only rounding can make negative."""
    return (kernel * weights[:, None] * weights).sum(dim=(0, 1)).clamp(min=0)
