"""The explicit distances, against numerical integration and their own axioms."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from modalshift.losses.discrepancy import (
    characteristic_distance,
    joint_distance,
    marginal_distance,
    pool_blocks,
    pool_classes,
)
from modalshift.losses.variational import Gaussian

DISTANCES = {
    "marginal": marginal_distance,
    "joint": joint_distance,
    "relative": partial(joint_distance, relative=True),
    "characteristic": partial(characteristic_distance, frequency=2.0),
}
each_distance = pytest.mark.parametrize("distance", DISTANCES.values(), ids=DISTANCES)
Z = np.linspace(-14, 14, 561)


def gaussians(*shape, seed=0):
    mean, log_variance = torch.from_numpy(np.random.default_rng(seed).normal(size=(2, *shape)))
    return Gaussian(mean, 0.5 * log_variance - 0.5)


def batches(sources, targets, regions=1):
    first = (torch.arange(sources + targets) < sources).double()[:, None].expand(-1, regions)
    return first, 1 - first


def densities(posteriors):
    """(samples, regions, channels, points of Z)."""
    mean, log_variance = (part.numpy()[..., None] for part in posteriors)
    return norm.pdf(Z, mean, np.exp(log_variance / 2))


def test_marginal_distance_is_the_integral_of_the_squared_difference():
    posteriors = gaussians(7, 2, 3)
    each = densities(posteriors)
    expected = np.trapezoid((each[:3].mean(0) - each[3:].mean(0)) ** 2, Z).mean()
    assert marginal_distance(posteriors, *batches(3, 4, 2)) == pytest.approx(expected)


def test_joint_distance_is_the_integral_over_the_plane():
    posteriors = gaussians(7, 1, 2)
    each = densities(posteriors)[:, 0]
    planes = each[:, 0, :, None] * each[:, 1, None, :]
    source, target = planes[:3].mean(0), planes[3:].mean(0)
    difference, norms = (
        np.trapezoid(np.trapezoid(f, Z), Z) for f in ((source - target) ** 2, source**2 + target**2)
    )
    assert joint_distance(posteriors, *batches(3, 4)) == pytest.approx(difference)
    assert DISTANCES["relative"](posteriors, *batches(3, 4)) == pytest.approx(difference / norms)


def test_characteristic_distance_is_the_mean_over_frequencies():
    posteriors = gaussians(7, 2, 3)
    frequencies = np.linspace(-2, 2, 2001)
    waves = np.exp(1j * frequencies * posteriors.mean.numpy()[..., None])
    squared = np.abs(waves[:3].mean(0) - waves[3:].mean(0)) ** 2
    found = DISTANCES["characteristic"](posteriors, *batches(3, 4, 2))
    assert found == pytest.approx(np.trapezoid(squared, frequencies).mean() / 4, rel=1e-4)


@each_distance
def test_gradients_match_finite_differences(distance):
    inputs = [part.requires_grad_() for part in gaussians(5, 2, 2)]
    assert torch.autograd.gradcheck(lambda *p: distance(Gaussian(*p), *batches(2, 3, 2)), inputs)


@each_distance
@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 10**6))
def test_it_is_symmetric_positive_and_zero_for_equal_batches(distance, sources, targets, seed):
    posteriors = gaussians(sources + targets, 2, 3, seed=seed)
    first, second = batches(sources, targets, 2)
    apart = distance(posteriors, first, second).item()
    assert apart > 0
    assert distance(posteriors, second, first) == pytest.approx(apart)
    twice = Gaussian(*(torch.cat([p[:sources], p[:sources].flip(0)]) for p in posteriors))
    assert 0 <= distance(twice, *batches(sources, sources, 2)) < 1e-12


@each_distance
def test_a_mass_counts_as_that_many_copies_of_the_sample(distance):
    posteriors = gaussians(4, 1, 3)
    first, second = torch.tensor([[2.0, 1, 0, 0], [0, 0, 0, 5]])[..., None]
    copies = Gaussian(*(part[[0, 0, 1, 3]] for part in posteriors))
    expected = distance(copies, *batches(3, 1)).item()
    assert distance(posteriors, first, second) == pytest.approx(expected)


@each_distance
def test_a_class_that_one_domain_lacks_pulls_on_nothing(distance):
    posterior = Gaussian(*(part.requires_grad_() for part in gaussians(4, 3, 2, 2)))
    shares = torch.tensor([1.0, 1, 0, 0]).view(4, 1, 1, 1).expand(4, 1, 2, 2)
    first, second = (side * shares.sum(dim=(2, 3)) for side in batches(2, 2))
    found = distance(pool_classes(posterior, shares), first, second)
    found.backward()
    assert found == 0
    assert not posterior.mean.grad.any()


@pytest.mark.parametrize("log_variance", [-7.0, 1.0])
def test_the_relative_joint_distance_holds_where_the_kernel_leaves_float32(log_variance):
    mean = torch.zeros(2, 1, 1000)
    mean[1] = np.exp(log_variance / 2) * np.sqrt(4 / 1000)  # so that k(S, T) / k(S, S) = 1 / e
    posteriors = Gaussian(mean, torch.full_like(mean, log_variance))
    found = DISTANCES["relative"](posteriors, *batches(1, 1))
    assert found == pytest.approx(1 - np.exp(-1), rel=1e-3)


@each_distance
def test_half_precision_around_it_changes_nothing(distance):
    halved = Gaussian(*(part.bfloat16() for part in gaussians(4, 3, 4, 4)))
    shares = torch.linspace(0, 1, 128).view(4, 2, 4, 4)
    expected = distance(
        pool_classes(Gaussian(*(part.float() for part in halved)), shares), *batches(2, 2, 2)
    )
    with torch.autocast("cpu", torch.bfloat16):
        assert distance(pool_classes(halved, shares), *batches(2, 2, 2)) == expected


def test_pooled_gaussians_have_the_moments_of_simulated_latents():
    posterior = gaussians(1, 1, 2, 4)
    mean, deviation = posterior.mean[0, 0].numpy(), (posterior.log_variance[0, 0] / 2).exp().numpy()
    left = np.random.default_rng(1).normal(mean, deviation, (100_000, 2, 4))[..., :2]
    shares = torch.tensor([1.0, 1, 0, 0]).expand(1, 1, 2, 4)
    for pooled, draws in [
        (pool_blocks(posterior, 2), left.mean(axis=(1, 2))),
        (pool_classes(posterior, shares), left),
    ]:
        assert pooled.mean[0, 0, 0] == pytest.approx(draws.mean(), abs=0.01)
        assert pooled.log_variance[0, 0, 0].exp() == pytest.approx(draws.var(), rel=0.02)
