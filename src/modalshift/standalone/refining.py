"""`postprocessing.refining`, as nodes."""

from collections.abc import Sequence

import numpy as np

from modalshift.postprocessing.probabilities import TINY
from modalshift.postprocessing.refining import (
    BINS,
    BLUR,
    LEAST_DENSITY,
    NEIGHBOUR_WEIGHT,
    SURENESS_POWER,
    VETO_POWER,
)
from modalshift.standalone.graph import Value


def refine(probabilities: Value, image: Value, classes: int, background_weight: float) -> Value:
    """`image` is (slices, rows, columns), from 0 to 1."""
    count = probabilities.shape[0]
    before, after = (probabilities[(count.arange() + way).clip(0, count - 1)] for way in (-1, 1))
    smoothed = probabilities * (1 - 2 * NEIGHBOUR_WEIGHT) + (before + after) * NEIGHBOUR_WEIGHT
    smoothed = smoothed * np.array([background_weight, *[1] * (classes - 1)])[:, None, None]
    smoothed = smoothed / smoothed.sum(1, keep=True)

    bins, winners = (image * 255 + 0.5).astype(np.int64) / (256 // BINS), smoothed.argmax(1)
    background = winners.equals(0).astype(np.float32)
    parts = [smoothed.take([0], 1)]
    for n in range(1, classes):
        inside, structure = winners.equals(n).astype(np.float32), smoothed.take(n, 1)
        own = _density(bins, inside * structure**SURENESS_POWER)
        around = _density(bins, background * _box(inside))
        kept = ((own / around).at_most(1) ** VETO_POWER).astype(np.float32)
        parts.append((structure * kept[bins]).expand(1))
    vetoed = parts[0].op("Concat", *parts[1:], axis=1)
    return vetoed / vetoed.sum(1, keep=True)


def only_for(chosen: Sequence[bool], before: Value, after: Value) -> Value:
    if all(chosen):
        return after
    changed = np.array([True, *chosen], np.float32)[:, None, None]
    kept, after = before * (1 - changed), after * changed
    return kept + after * ((1 - kept.sum(1, keep=True)) / (after.sum(1, keep=True) + TINY))


def _box(inside: Value) -> Value:
    """1 within the bounds of whatever is 1 in `inside`."""
    box = inside.like(1)
    for others in ((1, 2), (0, 2), (0, 1)):
        profile = inside.max(*others)
        reached = profile.by("CumSum", 0) * profile.by("CumSum", 0, reverse=True)
        box = box * reached.at_most(1).expand(*others)
    return box


def _density(bins: Value, weights: Value) -> Value:
    flat = weights.astype(np.float64).reshape([-1])
    empty = flat.like(np.zeros(BINS))
    counts = BLUR @ empty.op("ScatterElements", bins.reshape([-1]), flat, reduction="add")
    return counts / counts.sum(0).at_least(1e-9) + LEAST_DENSITY
