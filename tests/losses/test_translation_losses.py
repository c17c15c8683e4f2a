"""The disentangler's terms, against values worked out by hand."""

import math

import pytest
import torch

from modalshift.losses.adversarial import confusion_loss, critic_loss, domain_loss, fooling_loss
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
