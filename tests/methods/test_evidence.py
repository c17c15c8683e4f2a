"""What a run decides from evidence: how far to randomise, what to clean, and when to go back."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from modalshift.methods.pseudo_labels.clean_up import choose_clean_up
from modalshift.methods.pseudo_labels.labeller import PseudoLabels
from modalshift.methods.registry import settings_for
from modalshift.methods.strength import checked_by_texture, strength_for
from modalshift.methods.texture import texture_gap
from modalshift.preparation.store import Prepared, Store
from modalshift.training.choosing import choices_of, name_missed_structures
from modalshift.training.fitting.loop import make_trainer
from tests.scans import plan_with

PLAN = plan_with(widths=(32, 48, 64, 96), standardise=False, pieces=(1, 1), refine=True)


def discs(folder, target_levels, *, jump=0, invisible=False, modality="MR"):
    """A large disc and a small one. The second moves `jump` pixels at each slice."""
    rng, scans, radii = np.random.default_rng(0), [], np.reshape([7, 4.5], (2, 1, 1, 1))
    for domain, levels in (("source", (110, 220, 40)), ("target", target_levels)):
        for case in range(4):
            rows = np.roll([9, 23], case)[:, None] + np.zeros(8)
            columns = rng.uniform(8, 12, (2, 1)) + np.outer([0, jump], np.arange(8) % 2)
            y, x = np.indices((32, 32))
            inside = np.hypot(y - rows[..., None, None], x - columns[..., None, None]) < radii
            image = np.select(inside, levels[1:], levels[0]) + rng.normal(0, 4, inside.shape[1:])
            if invisible:
                image[inside[1]] = rng.normal(levels[0], 4, inside[1].sum())
                inside[1] = rng.random(inside[1].shape) < 0.002
            labels = inside.swapaxes(0, 1) * np.uint8(255), np.ones((8, 2), bool)
            is_source, image = domain == "source", image.clip(0, 255).astype(np.uint8)
            scans.append(
                Prepared(
                    domain,
                    str(case),
                    is_source,
                    5,
                    image,
                    *((labels, "MR") if is_source else (None, modality)),
                )
            )
    return Store.write(folder, "key", PLAN, scans)


def trained(store, steps, until=1.0, **changes):
    settings = settings_for("self-training", None, {"batch": 4} | changes)
    trainer = make_trainer("self-training", settings, store, 0, torch.device("cpu"))
    while trainer.steps_taken < until * steps:
        trainer.take_step(trainer.steps_taken / steps)
    return trainer


@given(shift=st.floats(-1, 1), more=st.floats(0, 1), cost=st.floats(-1, 1))
def test_a_larger_shift_and_a_smaller_cost_never_lower_the_strength(shift, more, cost):
    strength = strength_for(shift, cost)
    assert (
        0
        <= strength
        <= min(strength_for(shift + more, cost), strength_for(shift, cost - more))
        <= 1
    )


def test_a_structure_that_is_known_by_its_contrast_is_randomised_only_for_a_ruinous_shift():
    assert strength_for(0.3, 0.2, setback=0.01) == 1
    assert strength_for(0.3, 0.2, setback=0.08) < 0.2
    assert strength_for(0.8, 0.2, setback=0.08) == 1


def scans_of_noise(folder, count, target_blur):
    """Scans of much the same histogram. A blur gives the target a coarser grain."""
    rng, scans = np.random.default_rng(0), []
    for domain, blur in (("source", 0), ("target", target_blur)):
        for case in range(count):
            grain = gaussian_filter(rng.normal(size=(8, 32, 32)), (0, blur, blur))
            image = rng.normal(120, 5) + rng.normal(20, 2) * grain / grain.std()
            scans.append(
                Prepared(domain, str(case), domain == "source", 5, image.astype("B"), None)
            )
    return Store.write(folder, "key", PLAN, scans)


def test_texture_tells_apart_scans_of_one_histogram_if_there_are_enough(tmp_path):
    assert texture_gap(scans_of_noise(tmp_path / "alike", 16, 0)) < 1
    assert texture_gap(scans_of_noise(tmp_path / "coarser", 16, 1.5)) > 4
    assert np.isnan(texture_gap(scans_of_noise(tmp_path / "few", 3, 1.5)))


@pytest.mark.parametrize(
    ("strength", "gap", "expected"),
    [
        (0.7, 0.6, (0, False)),
        (0.7, 2, (0.7, True)),
        (0.2, 2, (0.2, False)),
        (0, 5, (0, True)),
        (0.7, np.nan, (0.7, True)),
        (0, np.nan, (0, False)),
    ],
)
def test_texture_settles_a_slight_shift_only_where_it_is_plain(strength, gap, expected):
    assert checked_by_texture(strength, gap) == expected


def test_a_target_like_the_source_gets_neither_strange_contrasts_nor_pseudo_labels(tmp_path):
    sampler = trained(discs(tmp_path, (110, 220, 40)), 400, until=0.4).method.sampler
    assert sampler.strength.found == 0 and not sampler.pseudo_labels.labels


def test_a_short_run_to_another_modality_is_randomised_whatever_its_evidence(tmp_path):
    store = discs(tmp_path, (110, 220, 40), modality="CT")
    assert trained(store, 400, until=0.11).method.sampler.strength.found == 1


def test_a_target_in_another_contrast_gets_both(tmp_path):
    sampler = trained(discs(tmp_path, (30, 110, 250)), 400, until=0.4).method.sampler
    assert sampler.strength.found > 0.5 and sampler.pseudo_labels.labels


@pytest.mark.parametrize("timed", [False, True])
def test_a_run_that_the_clock_cuts_short_spends_no_time_on_pseudo_labels(tmp_path, timed):
    trainer = trained(discs(tmp_path, (30, 110, 250)), 1, until=0, strength=1)
    trainer.timed = timed
    trainer.take_step(0.5)
    assert bool(trainer.method.sampler.pseudo_labels.labels) != timed


def test_a_search_that_is_resumed_finds_the_same(tmp_path):
    store = discs(tmp_path, (100, 180, 60))
    whole, resumed = trained(store, 200, until=0.15), trained(store, 200, until=0)
    resumed.load_state_dict(deepcopy(whole.state_dict()))
    for trainer in (whole, resumed):
        while trainer.method.sampler.strength.found is None:
            values = trainer.take_step(trainer.steps_taken / 200)
        trainer.outcome = values, trainer.method.sampler.strength.found
    assert whole.outcome == resumed.outcome


def test_a_structure_is_spared_the_clean_up_that_wears_it_down(tmp_path, monkeypatch):
    # With this say, a slice's neighbours outvote it, so the disc that jumps is moved.
    monkeypatch.setattr("modalshift.methods.pseudo_labels.clean_up._NEIGHBOUR_WEIGHT", 0.4)
    trainer = trained(discs(tmp_path, (110, 220, 40), jump=12), 120, strength=0, pseudo_start=0.8)
    settings = trainer.method.settings
    chosen = choices_of(trainer, settings).clean_up
    assert chosen["smooth"] == (True, False)
    by_hand = choices_of(trainer, settings.model_copy(update={"clean_up": "none"})).clean_up
    assert by_hand["refine"] == by_hand["pieces"] == (False, False)

    # Only a shift makes up for that cost.
    monkeypatch.setattr("modalshift.methods.pseudo_labels.clean_up._GAIN_UNDER_SHIFT", 1.1)
    store, step = trainer.method.store, trainer.step_at(1)
    assert choose_clean_up(store, settings, step, 0, shift=0)["smooth"] == (True, False)
    assert choose_clean_up(store, settings, step, 0)["smooth"] == (True, True)


@pytest.mark.parametrize(
    ("gains", "weight", "refined"),
    [
        ([0, 0.001], 0.4, (True, True)),
        ([0, np.nan], 0.4, (True, False)),
        ([0.02, -0.01], 0.4, (True, False)),
        ([0.005, -0.01], 0.65, (False, True)),
    ],
)
def test_the_background_counts_for_more_where_refining_swells(
    tmp_path, monkeypatch, gains, weight, refined
):
    trial = {"pieces": [0, 0], "refine": gains, "evenly": [-0.01, 0.01]}
    monkeypatch.setattr(
        "modalshift.training.choosing.gains_from",
        lambda steps, *_: {name: np.ma.masked_invalid(trial[name]) for name in steps},
    )
    trainer = trained(discs(tmp_path, (110, 220, 40)), 1)
    choices = choices_of(trainer, trainer.method.settings)
    assert (choices.background_weight, choices.clean_up["refine"]) == (weight, refined)


@pytest.mark.parametrize("guard", [True, False])
def test_the_guard_undoes_what_bad_pseudo_labels_taught(tmp_path, monkeypatch, caplog, guard):
    honest = PseudoLabels._label

    def swapped(*arguments):
        return honest(*arguments)[:, ::-1].copy()

    monkeypatch.setattr(PseudoLabels, "_label", swapped)
    store = discs(tmp_path, (110, 220, 40))
    changes = {"strength": 0, "pseudo_start": 0.4, "pseudo_share": 0.75, "pseudo_rounds": 2}
    trainer = trained(store, 150, guard=guard, **changes)
    assert ("goes back" in caplog.text) == trainer.method.sampler.guard.went_back == guard
    if guard:
        found = trainer.averages[0](torch.from_numpy(store.images[:8, None] / np.float32(255)))
        assert np.mean(found.argmax(1).numpy()[store.labels[:8, 0] > 0] == 1) > 0.9


def test_a_structure_that_the_model_never_finds_is_named(tmp_path, caplog):
    trainer = trained(discs(tmp_path, (110, 220, 40), invisible=True), 50, randomise=False)
    name_missed_structures(trainer, ["disc", "specks"])
    assert "cannot find specks even" in caplog.text
