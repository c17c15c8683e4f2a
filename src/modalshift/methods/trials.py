"""Trying each step of clean-up on the network's own masks of source scans.

Smoothing across slices, vetoing odd intensities, keeping the largest pieces and refining all assume
a big, solid organ. They wear down a thin sheet, a small gland or a mottled lesion.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray

from modalshift.core.thinning import spread
from modalshift.methods.base import Settings, Step
from modalshift.methods.teacher import predict_stored, teacher_for
from modalshift.postprocessing.cleaning import dice_by_structure
from modalshift.postprocessing.probabilities import Probabilities
from modalshift.preparation.store import Store
from modalshift.preparation.window import classes_of
from modalshift.sampling.appearance import Appearance, randomise_scan
from modalshift.sampling.draw import Draw
from modalshift.sampling.precision import in_float32

CleanUp = Callable[[Probabilities, NDArray[np.uint8]], Probabilities]  # given their image
Suited = dict[str, tuple[bool, ...]]  # by step, for each structure
Gains = np.ma.MaskedArray  # in each structure's Dice; masked where no scan of the trial holds it

_MOST_SCANS = 6
_PIXELS_PER_STEP = 0.3  # training samples' worth that a trial may look at, for each step so far
HARMLESS = 0.003  # in Dice


def suits(gains: Gains, allowance: float = 0) -> tuple[bool, ...]:
    """For each structure, whether a step leaves its Dice no worse.

    A network errs less on the scans that it learnt from, so a step that mends errors may show no
    gain there, while one that wears a structure down shows its cost.

    Args:
        allowance: Dice that a step may cost there, for what it is expected to gain elsewhere.
    """
    return tuple((gains > -HARMLESS - allowance).filled(False).tolist())


def gains_from(
    steps: Mapping[str, CleanUp], store: Store, settings: Settings, step: Step, strength: float
) -> dict[str, Gains]:
    """By step, on some source scans, each in a contrast as strange as training's for more errors.

    Where the settings rule out a trial, every step has no effect, or the worst.
    """
    if settings.clean_up != "tested":
        assumed = 0 if settings.clean_up == "all" else -np.inf
        return dict.fromkeys(steps, np.ma.masked_array([assumed] * (store.plan.classes - 1)))
    with in_float32():
        segmenter = (
            step.averaged[store.sources[0]]
            if step.progress >= 1
            else teacher_for(store.sources[0], store, step)
        )
        scores = []
        for image, truth in _scans(store, step, settings.appearance.at(strength)):
            found = Probabilities.of(predict_stored(segmenter, image, step.device))
            variants = chain([found], (each(found.copy(), image) for each in steps.values()))
            masks = (each.likeliest() for each in variants)
            scores.append([dice_by_structure(each, truth, store.plan.classes) for each in masks])
    plain, *after = np.ma.masked_invalid(scores).mean(axis=0)
    return {name: dice - plain for name, dice in zip(steps, after, strict=True)}


def _scans(
    store: Store, step: Step, how: Appearance
) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.uint8]]]:
    sources = [scan for scan in store.scans if scan.is_source]
    affordable = _PIXELS_PER_STEP * step.number * np.prod(store.plan.trained_on)
    each = np.mean([scan.count for scan in sources]) * np.prod(store.plan.patch)
    for scan in spread(sources, int(np.clip(affordable / each, 1, _MOST_SCANS))):
        draw = Draw(step.seed, scan.first, "trial", 1, torch.device("cpu"))
        truth = classes_of(store.labels[scan.label_slices])
        yield randomise_scan(store.images[scan.slices], draw, how), truth
