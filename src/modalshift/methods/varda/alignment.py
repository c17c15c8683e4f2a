"""The last term of Eq. 14, and the rivals that the paper puts in its place."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from modalshift.losses import discrepancy
from modalshift.losses.variational import Gaussian
from modalshift.methods.varda.settings import Aligning
from modalshift.networks.variational_unet import shrink_to


def latent_distance(
    posteriors: Sequence[Gaussian],
    shares: Tensor,
    sides: Tensor,
    how: Aligning,
    gather: Callable[[Tensor], Tensor],
) -> Tensor:
    """The distance between the source's and the target's latents, averaged over the scales.

    Args:
        shares: (samples, classes, rows, columns): labels, or the predicted class, one-hot.
        sides: (samples, 2): 1 in the first column for the source's batch, and in the second for
            the target's. A sample may be in neither.
    """
    measures: dict[str, Callable[..., Tensor]] = {
        "marginal": discrepancy.marginal_distance,
        "joint": partial(discrepancy.joint_distance, relative=True),
        "characteristic": partial(discrepancy.characteristic_distance, frequency=how.frequency),
    }
    measure = measures[how.kind]
    by_scale, sides = how.by_scale or (1.0,) * len(posteriors), gather(sides)
    distances = []
    for posterior, weight in zip(posteriors, by_scale, strict=True):
        if how.regions == "classes":
            shares = shrink_to(shares, posterior.mean)
            pooled, masses = discrepancy.pool_classes(posterior, shares), shares.sum(dim=(2, 3))
        else:
            pooled = discrepancy.pool_blocks(posterior, how.block)
            masses = torch.ones_like(pooled.mean[..., 0])
        first, second = sides.T[..., None] * gather(masses)
        distances.append(weight * measure(Gaussian(*map(gather, pooled)), first, second))
    return torch.stack(distances).sum() / sum(by_scale)


def discriminator_input(latents: Sequence[Tensor], probabilities: Tensor | None) -> Tensor:
    """All latents, and for DAVAE-AdvJoint the prediction, at the finest latent's size."""
    maps = [F.interpolate(latent, latents[0].shape[2:]) for latent in latents]
    if probabilities is not None:
        maps.append(shrink_to(probabilities, latents[0]))
    return torch.cat(maps, dim=1)
