"""What a stage's evidence says once it has trained: how to tidy its masks, and what it missed."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from modalshift.inference.description import Choices
from modalshift.methods.base import Settings
from modalshift.methods.batch_sampler import BatchSampler
from modalshift.methods.pseudo_labels.clean_up import choose_clean_up, clean_up_steps
from modalshift.methods.teacher import Probe
from modalshift.methods.trials import HARMLESS, Gains, gains_from, suits
from modalshift.postprocessing.cleaning import dice_by_structure
from modalshift.postprocessing.refining import BACKGROUND_WEIGHT, EVEN_BACKGROUND_WEIGHT, refine
from modalshift.preparation.store import Store
from modalshift.sampling.batch import Pool
from modalshift.training.fitting.trainer import Trainer

log = logging.getLogger(__name__)

_FOUND = 0.2  # Dice
_SECONDS_PER_VALUE = 1.5e-7  # of one scan's probabilities


def seconds_to_keep(budget_seconds: float, store: Store) -> float:
    """How much of a budget to keep back for trying clean-up on whole scans."""
    slices = float(np.mean([scan.count for scan in store.scans]))
    one_scan = _SECONDS_PER_VALUE * slices * store.images[0].size * store.plan.classes
    return min(0.02 * budget_seconds, 20) + min(one_scan, budget_seconds / 5)


def choices_of(trainer: Trainer, settings: Settings) -> Choices:
    store, choices = trainer.method.store, Choices()
    if sampler := next((m for m in trainer.method.modules() if isinstance(m, BatchSampler)), None):
        choices = Choices(
            strength=sampler.strength.found,
            shifted=sampler.strength.shifted,
            clean_up=sampler.pseudo_labels.chosen,
            went_back=sampler.guard.went_back,
        )
    step, strength = trainer.step_at(1), choices.strength or 0
    steps = {"pieces": clean_up_steps(store.plan)["pieces"]}
    if store.plan.refine:
        steps |= {"refine": refine, "evenly": partial(refine, background=EVEN_BACKGROUND_WEIGHT)}
    # Whoever adapts the model without these scans needs to know, so it is tried in any case.
    of_labels = choices.clean_up or choose_clean_up(store, settings, step, strength, shift=strength)
    gains, weight = gains_from(steps, store, settings, step, strength), BACKGROUND_WEIGHT
    if (evenly := gains.pop("evenly", None)) is not None and swells(gains["refine"]):
        gains["refine"], weight = evenly, EVEN_BACKGROUND_WEIGHT
    suited = of_labels | {name: suits(each) for name, each in gains.items()}
    return choices.model_copy(update={"clean_up": suited, "background_weight": weight})


def swells(gains: Gains) -> bool:
    """Whether refining harms a structure, and does not clearly pay on the whole.

    The weight that gains most on the source would not do: a network is less sure of a target, whose
    masks then lose their ends unless the background counts for less.
    """
    return bool((gains < -HARMLESS).filled(False).any() and gains.mean() < HARMLESS)


def name_missed_structures(trainer: Trainer, names: Sequence[str]) -> None:
    """Warn of each structure that the model does not find in the slices that it learnt from."""
    store, step = trainer.method.store, trainer.step_at(1)
    probe, source = Probe(store, Pool.labelled(store)), store.sources[0]
    found = probe.masks_of(step.averaged[source], probe.slices(source, step))
    dice = dice_by_structure(found.numpy(), probe.truth(step).numpy(), store.plan.classes)
    if missed := [name for name, each in zip(names, dice, strict=True) if each < _FOUND]:
        log.warning(
            "the model cannot find %s even in its own source scans, so do not rely on %s. "
            "Train for longer, and look at the labels with modalshift check",
            *(", ".join(missed), "those masks" if missed[1:] else "that mask"),
        )
