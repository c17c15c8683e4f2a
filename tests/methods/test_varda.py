"""VarDA on small stores of discs, whose contrast differs between the domains."""

import re
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from modalshift.cli.train import parse_change
from modalshift.core.errors import UsageError
from modalshift.core.plan import Plan
from modalshift.losses.variational import Gaussian
from modalshift.methods.base import Step
from modalshift.methods.registry import settings_for
from modalshift.methods.varda.alignment import latent_distance
from modalshift.methods.varda.curves import KNOTS, Curve
from modalshift.methods.varda.settings import PRESETS, Aligning
from modalshift.preparation.store import Prepared, Store
from modalshift.training.export import to_onnx
from modalshift.training.fitting.loop import make_trainer

CPU = torch.device("cpu")
SMALL = {"batch": 4, "target_batch": 2}
OWN_TERMS = {"randomise": False, "pseudo_labels": False}
NARROW = {"network.widths": (4, 4, 4, 4, 4), "decoder.width": 4}
PLAN = Plan(
    directions=((0, 0, 1), (0, 1, 0), (1, 0, 0)),
    follow_stack=False,
    spacing=1,
    slice_step=1,
    patch=(32, 32),
    ct_window=(0, 1),
    rotate_freely=False,
    mirror=False,
    widths=(16, 16, 16, 16),
    pieces=(1,),
)


def discs(seed, count=8):
    rows, columns = np.random.default_rng(seed).uniform(10, 22, (2, count, 1, 1))
    return np.hypot(np.arange(32)[:, None] - rows, np.arange(32) - columns) < 7


def make_store(folder, sources=("a",), targets=("x",), plan=PLAN, contrast=70):
    def scan(number, domain):
        inside, is_source = discs(number), domain in sources
        noise = np.random.default_rng(number).normal(0, 5 if is_source else 25, inside.shape)
        image = (
            (90 + inside * (120 if is_source else contrast) + noise).clip(0, 255).astype(np.uint8)
        )
        labels = inside[:, None] * np.uint8(255), np.ones((len(inside), 1), bool)
        return Prepared(domain, "case", is_source, 1, image, labels if is_source else None)

    return Store.write(folder, "key", plan, [scan(*each) for each in enumerate(sources + targets)])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("store"))


def trainer_for(store, changes=(), preset=None):
    settings = settings_for("varda", preset, SMALL | dict(changes))
    return make_trainer("varda", settings, store, 0, CPU)


def step_of(trainer, progress=0.9):
    return Step(0, progress, 0, CPU, trainer.averages.by_domain)


def terms_of(trainer, progress=0.9):
    return next(trainer.method.losses(step_of(trainer, progress)))[1]


def moved_by(term, network):
    gradients = torch.autograd.grad(
        term, list(network.parameters()), allow_unused=True, retain_graph=True
    )
    return any(each is not None and each.any() for each in gradients)


def test_it_learns_to_segment_a_target_without_labels(store):
    trainer = trainer_for(store, OWN_TERMS | {"optimiser.rate": 0.01})
    for number in range(60):
        trainer.take_step(number / 60)
    logits = trainer.averages.by_domain["x"](torch.tensor(store.images[8:, None]) / 255)
    found, truth = logits.argmax(1).numpy() > 0, discs(1)
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.85


def test_a_target_whose_contrast_is_reversed_needs_its_curve(tmp_path):
    store = make_store(tmp_path, contrast=-70)
    slices, truth = torch.tensor(store.images[8:, None]) / 255, discs(1)

    def dice_with(encoders):
        trainer = trainer_for(
            store, OWN_TERMS | {"network.encoders": encoders, "optimiser.rate": 0.01}
        )
        for progress in [0.2] * 60 + [0.3] * 10:
            trainer.take_step(progress)
        found = trainer.averages.by_domain["x"](slices).argmax(1).numpy() > 0
        return 2 * (found & truth).sum() / (found.sum() + truth.sum())

    assert dice_with("curves") > dice_with("shared") + 0.3


def test_targets_wait_for_their_curves_which_a_resumed_run_keeps(store):
    trainer, resumed = (trainer_for(store, OWN_TERMS) for _ in range(2))
    assert set(terms_of(trainer, 0.1)) == SOURCE
    assert "distance" in terms_of(trainer, 0.3)
    resumed.load_state_dict(trainer.state_dict())
    assert "distance" in terms_of(resumed, 0.1)


def test_a_curve_joins_its_heights_by_lines_and_leaves_air_alone():
    curve, images = Curve(), torch.linspace(0, 1, 101).view(1, 1, 1, -1)
    torch.testing.assert_close(curve(images), images)
    curve.heights.uniform_(generator=torch.Generator().manual_seed(0))
    expected = np.interp(images, [0, 0.04, *KNOTS], [0, 0.04, *curve.heights])
    np.testing.assert_allclose(curve(images), expected, atol=1e-5)


def test_the_search_nears_the_cheapest_curve_and_never_leaves_it():
    curve, wanted = Curve(), torch.tensor([0.3, 0.6, 0.7, 0.6, 0.3, 0.1])

    def cost():
        return (curve.heights - wanted).abs().mean().item()

    curve.search(cost, 62, seed=0)
    assert cost() < 0.1
    curve.heights.copy_(wanted)
    curve.search(cost, 20, seed=0)
    assert cost() == 0


def test_a_run_that_recorded_a_shared_encoder_gets_no_curves():
    stored = OWN_TERMS | {"network": {"encoders": "shared"}}
    assert not settings_for("varda", "decoder-7", {}, stored).has_curves
    assert settings_for("varda", None, OWN_TERMS).has_curves


def test_the_distance_brings_the_domains_together(store):
    def distance_after(weight):
        by_position = {"alignment.regions": "blocks", "network.statistics": "training"}
        changes = OWN_TERMS | by_position | {"alignment.weight": weight, "target_weight": 0}
        trainer = trainer_for(store, changes)
        return np.mean([trainer.take_step(0.3)["varda/distance"] for _ in range(25)][-5:]) / weight

    assert distance_after(30) < distance_after(1e-6) / 2


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_takes_steps_that_move_each_of_its_networks(store, preset):
    trainer = trainer_for(
        store, {"batch": 2, "target_batch": 1} if preset == "paper" else {}, preset
    )
    method = trainer.method
    networks = [*method.autoencoders.encoders, method.autoencoders.segmenter]
    networks += [*method.autoencoders.decoders[:1], *filter(None, [method.discriminator])]
    before = [next(each.parameters()).clone() for each in networks]
    assert np.isfinite(list(trainer.take_step(0.3).values())).all()
    assert not any(
        map(torch.equal, before, (next(each.parameters()) for each in networks), strict=True)
    )
    if preset == "paper":
        schedule = method.updates()["varda"].schedule
        rates = [schedule(replace(step_of(trainer), number=n)) for n in (0, 149, 150, 300)]
        assert rates == pytest.approx([1, 1, 0.9, 0.81])


SOURCE = {"segmentation", "segmentation_dice", "source_kl", "source_reconstruction"}
TARGET = {"target_kl", "target_reconstruction", "target_entropy"}


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        (None, SOURCE | TARGET | {"distance"}),
        ("baseline", SOURCE),
        ("mse", SOURCE | TARGET - {"target_entropy"} | {"distance"}),
        ("adv", SOURCE | TARGET | {"adversarial"}),
        ("decoder-0", {t for t in SOURCE | TARGET if "reconstruction" not in t} | {"distance"}),
    ],
)
def test_a_variant_has_just_its_own_terms(store, preset, expected):
    assert set(terms_of(trainer_for(store, OWN_TERMS, preset))) == expected


def test_the_two_alphas_and_the_ramp_scale_their_terms_alone(store):
    plain = terms_of(trainer_for(store, OWN_TERMS | {"target_weight": 1, "alignment.weight": 1}))
    changes = {"target_weight": 3, "alignment.weight": 5, "entropy_ramp": (0.8, 1)}
    scaled = terms_of(trainer_for(store, OWN_TERMS | changes))
    expected = dict.fromkeys(SOURCE, 1) | dict.fromkeys(TARGET, 3)
    expected |= {"distance": 5, "target_entropy": 1.5}
    assert {name: (scaled[name] / plain[name]).item() for name in plain} == pytest.approx(expected)


def test_randomisation_weakens_the_adapting_terms_alone(store):
    weak, full = (terms_of(trainer_for(store, {"when_randomised": s})) for s in (0.25, 1))
    changed = {name: (weak[name] / full[name]).item() for name in full if weak[name] != full[name]}
    assert changed == pytest.approx({"distance": 0.25, "target_entropy": 0.25})


@pytest.mark.parametrize(("preset", "reached"), [("decoder-3", True), ("weak-3", False)])
def test_only_a_decoder_that_sees_the_prediction_teaches_the_segmenter(store, preset, reached):
    trainer = trainer_for(store, OWN_TERMS, preset)
    terms, networks = terms_of(trainer), trainer.method.autoencoders
    assert moved_by(terms["target_reconstruction"], networks.segmenter) == reached
    assert not moved_by(terms["source_reconstruction"], networks.segmenter)
    assert [moved_by(terms["target_reconstruction"], d) for d in networks.decoders] == [False, True]


@pytest.mark.parametrize("depth", [1, 3, 7, 11])
def test_a_decoder_has_as_many_convolutions_as_its_depth(store, depth):
    decoder = trainer_for(store, {"decoder.depth": depth}).method.autoencoders.decoders[0]
    assert sum(isinstance(each, torch.nn.Conv2d) for each in decoder.modules()) == depth


def test_more_samples_are_averaged_and_leave_the_analytic_terms_alone(store):
    one, three = (terms_of(trainer_for(store, OWN_TERMS | {"samples": n})) for n in (1, 3))
    assert one["source_kl"] == three["source_kl"]
    assert 0 < abs(three["segmentation"] / one["segmentation"] - 1) < 0.1


@pytest.mark.parametrize(
    ("preset", "changes"),
    [("adv-joint", {"entropy_by_structure": False}), ("paper", NARROW), (None, OWN_TERMS)],
)
def test_a_resumed_run_repeats_an_unbroken_one_whatever_torchs_own_seed(store, preset, changes):
    unbroken, resumed = (trainer_for(store, changes, preset) for _ in range(2))
    unbroken.take_step(0.6)
    resumed.load_state_dict(deepcopy(unbroken.state_dict()))
    with torch.random.fork_rng():
        expected = [unbroken.take_step(0.6) for _ in range(2)]
        torch.manual_seed(7)
        assert [resumed.take_step(0.6) for _ in range(2)] == expected


@pytest.mark.parametrize(
    ("changes", "networks"),
    [({}, 1), ({"network.statistics": "scan"}, 1), ({"network.encoders": "separate"}, 3)],
)
def test_several_sources_and_targets_all_learn(tmp_path, changes, networks):
    store = make_store(tmp_path, ("a", "b"), ("x", "y"))
    trainer = trainer_for(store, changes)
    decoders = trainer.method.autoencoders.decoders
    before = [next(each.parameters()).clone() for each in decoders]
    for progress in (0.1, 0.2, 0.3, 0.9):
        trainer.take_step(progress)
    assert not any(
        map(torch.equal, before, (next(each.parameters()) for each in decoders), strict=True)
    )
    averaged = trainer.averages.by_domain
    assert averaged["a"] is averaged["b"]
    assert len(set(averaged.values())) == networks
    assert torch.equal(*(next(averaged[domain].parameters()) for domain in "ay")) == (networks == 1)


@pytest.mark.parametrize(("statistics", "apart"), [("scan", True), ("training", False)])
def test_scan_statistics_keep_the_domains_of_a_batch_apart(store, statistics, apart):
    networks = trainer_for(store, {"network.statistics": statistics}).method.autoencoders
    images = torch.tensor(store.images[5:11, None]) / 255
    mixed = networks.encode(images, [0, 0, 0, 1, 1, 1])[0].mean[3:]
    assert torch.allclose(mixed, networks.encode(images[3:], [1] * 3)[0].mean, atol=1e-5) == apart


def test_mixed_domains_each_reach_their_own_encoder_and_keep_their_places(tmp_path):
    trainer = trainer_for(make_store(tmp_path, targets=("x", "y")), preset="separate-encoders")
    trainer.take_step(0.3)
    networks, domains = trainer.method.autoencoders.eval(), [2, 0, 1, 0, 2]
    images = torch.tensor(trainer.method.store.images[:5, None]) / 255
    alone = [networks.encoders[d](images[n, None])[0][0] for n, d in enumerate(domains)]
    torch.testing.assert_close(networks.encode(images, domains)[0].mean, torch.cat(alone))


def test_a_targets_own_encoder_waits_for_the_sources_and_then_keeps_near_it(store):
    trainer = trainer_for(store, preset="separate-encoders")
    source, target = trainer.method.autoencoders.encoders

    def flat(encoder):
        return torch.cat([each.detach().flatten() for each in encoder.parameters()])

    trainer.take_step(0.1)
    learnt = flat(source)
    assert not torch.equal(flat(target), learnt)
    assert "varda/distance" not in trainer.take_step(0.2)
    assert torch.equal(flat(target), learnt)

    assert "varda/distance" in trainer.take_step(0.3)
    gap = flat(target) - flat(source)
    next(trainer.method.losses(trainer.step_at(0.4)))
    torch.testing.assert_close(flat(target) - flat(source), 0.8 * gap)


@pytest.mark.parametrize("preset", [None, "adv"])
def test_without_a_target_only_the_sources_vae_is_left(tmp_path, preset):
    trainer = trainer_for(make_store(tmp_path, targets=()), preset=preset)
    assert set(trainer.take_step(0.9)) == {f"varda/{term}" for term in SOURCE}


@pytest.mark.parametrize("regions", ["blocks", "classes"])
def test_two_processes_find_the_distance_of_the_whole_batch(regions):
    generator = torch.Generator().manual_seed(0)
    mean, log_variance, scores = torch.randn(3, 6, 2, 8, 8, generator=generator)
    sides = torch.tensor([[1.0, 0]] * 4 + [[0, 1]] * 2)

    def distance(mine, gather):
        posteriors = [Gaussian(mean[mine], log_variance[mine])]
        how = Aligning(regions=regions)
        return latent_distance(posteriors, scores[mine].softmax(1), sides[mine], how, gather)

    sent = []
    distance(slice(1, None, 2), lambda part: sent.append(part) or part)
    shared = distance(slice(0, None, 2), lambda part: torch.cat([part, sent.pop(0)]))
    torch.testing.assert_close(shared, distance(slice(None), torch.clone))


@pytest.mark.parametrize(
    ("preset", "changes"),
    [(None, OWN_TERMS), (None, {"network.widths": (8, 8, 8, 8, 8)}), ("paper", NARROW)],
)
def test_the_exported_graph_matches_torch_at_another_size(tmp_path, preset, changes):
    store = make_store(tmp_path)
    trainer = trainer_for(store, changes, preset)
    trainer.take_step(0.3)
    network = trainer.averages.by_domain["x"]
    graph = to_onnx(network, {"slices": torch.zeros(1, 1, 16, 16)}, "logits")
    slices = torch.rand(2, 1, 48, 80, generator=torch.Generator().manual_seed(0))
    (logits,) = onnxruntime.InferenceSession(graph).run(None, {"slices": slices.numpy()})
    assert logits.shape == (2, 2, 48, 80)
    np.testing.assert_allclose(logits, network(slices), atol=1e-3)


def test_log_variances_stay_bounded_whatever_the_weights(store):
    encoder = trainer_for(store).method.autoencoders.encoders[0].requires_grad_(False)
    for head in encoder.log_variances:
        head.weight *= 1e6
    for _, log_variance in encoder(torch.tensor(store.images[:4, None]) / 255):
        assert -7 <= log_variance.min() < log_variance.max() <= 1


def test_previews_show_each_domain_and_leave_training_as_it_was(store):
    trainer = trainer_for(store)
    before = [each.clone() for each in trainer.method.buffers()]
    grids = trainer.method.previews(step_of(trainer))
    assert [title.split(":")[0] for title in grids] == ["a", "x"]
    for grid in grids.values():
        assert grid.shape == (2, 6, 32, 32)
        assert 0 <= grid.min() < grid.max() <= 1
    assert all(each.training for each in trainer.method.modules())
    assert all(map(torch.equal, before, trainer.method.buffers(), strict=True))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"decoder.scales": [3]}, "below network.scales"),
        ({"alignment.by_scale": [1, 1]}, "as many numbers"),
        ({"entropy_ramp": [0.6, 0.2]}, "two rising shares"),
        ({"network.dropout": 0.5}, "network.kind=classic"),
        ({"alignment.kind": "mmd"}, "'marginal', 'joint'"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_cause(changes, message):
    with pytest.raises(UsageError, match=message):
        settings_for("varda", None, changes)


def test_the_manual_names_every_preset_and_gives_the_true_defaults():
    manual = (Path(__file__).parents[2] / "docs" / "varda.md").read_text(encoding="utf-8")
    assert [preset for preset in PRESETS if f"`{preset}`" not in manual] == []
    table = manual.split("## Settings")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", table, re.MULTILINE)
    assert len(rows) > 20
    stated = dict(parse_change(f"{key}={value}") for key, value in rows)
    assert settings_for("varda", None, stated) == settings_for("varda", None, {})
