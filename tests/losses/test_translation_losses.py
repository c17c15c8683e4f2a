"""The disentangler's terms, against values worked out by hand."""

import math

import pytest
import torch

from modalshift.losses.adversarial import confusion_loss, critic_loss, domain_loss, fooling_loss
from modalshift.losses.intensities import intensity_distance, region_means, unevenness
from modalshift.losses.translation import absolute_error, foreground, mode_seeking, style_kl

T = torch.tensor


def test_kl_sums_over_a_style_and_averages_over_samples():
    mean, variance = T([[1.0, 0], [0, 0]]), T([[1.0, 4], [1, 1]])
    assert style_kl(mean, variance.log()) == pytest.approx((0.5 + (3 - math.log(4)) / 2) / 2)


def test_reconstruction_is_the_mean_absolute_error():
    assert absolute_error(T([1.0, -2, 0]), T([0.0, 1, 2])) == pytest.approx(2)


def test_the_content_critic_names_the_domain_and_the_encoder_wants_a_tie():
    logits = T([1.0, 2, 5]).log().view(1, 3, 1, 1)
    assert domain_loss(logits, T([[0.0, 1, 0]])) == pytest.approx(math.log(4))
    assert confusion_loss(logits) == pytest.approx(math.log(8 * 4 * 1.6) / 3)
    assert confusion_loss(torch.zeros(1, 3, 2, 2)) == pytest.approx(math.log(3))


def test_critics_use_least_squares():
    assert critic_loss(T([1.0, 0]), T([0.5, 0.5, 0, 0])) == pytest.approx((0.5 + 0.125) / 2)
    assert fooling_loss(T([0.5, -1])) == pytest.approx((0.25 + 4) / 2)


def test_mode_seeking_is_the_capped_reciprocal_of_the_ratio():
    flat, styles = torch.zeros(1, 1, 2, 2), (T([[1.0, -3]]), T([[0.0, 0]]))
    assert mode_seeking(flat + 0.4, flat, *styles) == pytest.approx(1 / (0.4 / 2 + 0.05))
    assert mode_seeking(flat, flat, *styles) == pytest.approx(20)


def test_foreground_is_all_but_the_background():
    assert foreground(T([1.0, 2, 5]).log().view(1, 3, 1, 1)).item() == pytest.approx(7 / 8)


def test_region_means_compare_like_regions_wherever_they_lie():
    made = T([0.2, 0.6, 0.6, 0.6]).repeat_interleave(20).view(1, 1, 1, 80)
    ours = torch.cat([made < 0.3, made > 0.3, made > 0], 1).float()
    theirs = ours.flip(3) * T([1.0, 1, 0])[:, None, None]
    real = 0.3 * theirs[:, :1] + 0.1 * theirs[:, 1:2]
    # Regions of 20 and 60 pixels weigh 1/2 and 3/4; the third is missing from the real slice.
    expected = (0.1 / 2 + 0.5 * 3 / 4) / (5 / 4)
    assert region_means(made, ours, real, theirs) == pytest.approx(expected)


def test_the_distance_of_intensities_is_their_shift_and_ignores_the_air():
    made = torch.linspace(0.2, 0.5, 200).view(1, 1, 1, -1)
    real, body = torch.cat([made.flip(3) + 0.25, 0 * made], 3), torch.ones_like(made)
    distance = intensity_distance(made, body, real, (real > 0).float())
    assert distance == pytest.approx(0.25, abs=0.002)


def test_only_an_uneven_change_within_a_structure_costs():
    structure = T([1.0, 1, 0]).view(1, 1, 1, 3)
    assert unevenness(T([0.3, 0.3, 9]).view_as(structure), structure) == pytest.approx(0, abs=1e-6)
    assert unevenness(T([0.1, 0.5, 9]).view_as(structure), structure) == pytest.approx(0.2)
