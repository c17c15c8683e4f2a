"""The translators' learnt curves, and the places that tell them the order of tissues."""

from functools import cache

import numpy as np
import pytest
import torch

from modalshift.core.errors import UsageError
from modalshift.methods.registry import settings_for
from modalshift.methods.translating.places import depth_in_body, place_error
from modalshift.networks.curves import BENDS, KNOTS, Curves
from tests.methods.rings import LEVELS, make_store, trainer_for


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("store"), ("ct", "t1"))


def slices_of(store, domain):
    scan = next(scan for scan in store.scans if scan.domain == domain)
    return torch.from_numpy(store.images[scan.slices][:, None] / np.float32(255))


def test_an_unbent_curve_interpolates_between_its_knots():
    torch.manual_seed(0)
    curves, knots = Curves(routes=2), np.linspace(0, 1, KNOTS) ** 2
    torch.nn.init.normal_(curves.of_route.weight, std=0.05)

    def drawn(slices):
        bends = torch.randn(1, BENDS, 1, slices.shape[-1] // 2)
        return curves(slices.expand(1, 1, 2, -1), bends, torch.eye(2)[1:]).detach()[0, 0, 0]

    heights, between = drawn(torch.tensor([*knots, 1.0]).float())[:-1], torch.rand(50)
    assert heights[0] < 0.1 < heights[1:].max()
    np.testing.assert_allclose(drawn(between), np.interp(between, knots, heights), atol=1e-5)


def test_depth_is_from_the_skin_whatever_lies_inside_or_below():
    body = torch.zeros(1, 1, 48, 48)
    body[..., 8:36, 4:44] = 0.5
    cluttered = body.clone()
    cluttered[..., 18:26, 14:30] = 0  # gas
    cluttered[..., 43, :] = 0.5  # a couch
    depth = depth_in_body(cluttered)
    assert torch.equal(depth, depth_in_body(body))
    assert 24 * depth[0, 0, 4:20, 24] ** 2 == pytest.approx([0] * 4 + [*range(1, 13)], abs=1e-4)


def test_places_favour_the_right_order_of_tissues(store):
    ct, t1 = slices_of(store, "ct"), slices_of(store, "t1")
    tissue = torch.bucketize(ct * 255, torch.tensor([5, 60, 160]))
    right, swapped = (
        torch.tensor([0, *levels])[tissue] / 255 for levels in (LEVELS["t1"], (90, 230, 120))
    )
    assert place_error(right, ct, t1) < 0.1 * place_error(swapped, ct, t1)


@cache
def trained_translator(store, method, preset):
    trainer = trainer_for(store, method, preset, segmenter_from=0.9, translator_until=0.9)
    for step in range(60):
        trainer.take_step(step / 100)
    return trainer.method.translator()


@pytest.mark.parametrize(
    ("method", "preset"), [("disentangler", "networks-only"), ("cyclegan", None)]
)
def test_fat_turns_from_darkest_to_brightest(store, method, preset):
    network, ct = trained_translator(store, method, preset), slices_of(store, "ct")
    codes = (each.expand(len(ct), -1) for each in torch.eye(2))
    made = network(ct, torch.zeros_like(ct), *codes, torch.zeros(len(ct), network.style_size))
    air, fat, muscle = (made[(255 * ct - level).abs() < 5].mean() for level in (0, 15, 110))
    assert air < 0.1
    assert fat > muscle + 0.15


@torch.no_grad()
def test_the_way_home_undoes_the_style_of_the_way_out(store):
    network, ct = trained_translator(store, "disentangler", "networks-only"), slices_of(store, "ct")
    home, away = (each.expand(len(ct), -1) for each in torch.eye(2))
    style = torch.randn(len(ct), network.style_size, generator=torch.Generator().manual_seed(0))
    made = network(ct, ct, home, away, style)

    def error(told):
        back = network.decode(network.encode(made, ct, away, told), home, network.style_of(ct))
        return (back - ct).abs().mean()

    assert error(style) < 0.95 * error(-style)


def test_a_rivals_run_from_before_the_curves_keeps_its_networks():
    assert settings_for("cyclegan", None, {}).curves
    assert not settings_for("cyclegan", None, {}, stored={"cycle": 10}).curves
    assert settings_for("cyclegan", None, {}, stored={"curves": True}).curves


def test_a_palette_and_curves_are_refused_together():
    with pytest.raises(UsageError, match="not both"):
        settings_for("disentangler", None, {"curves": True})
