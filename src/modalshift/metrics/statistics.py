"""Scores by case and by patient, their confidence intervals, and paired tests.

A patient's scans, and one scan under several seeds, are not independent. So each patient gives
one value, and intervals and tests count patients.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isnan, nan
from statistics import fmean

import numpy as np
from scipy.special import stdtr, stdtrit

from modalshift.metrics.evaluation import Row
from modalshift.metrics.summary import Spread

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    """A mean of `count` values and Student's interval for it; NaN where there are too few."""

    mean: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, values: Iterable[float], within: tuple[float, float] | None = None) -> "Interval":
        """`within` is the range that the score cannot leave."""
        sample = list(values)
        spread, count = Spread.of(sample), len(sample)
        half = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * spread.deviation / max(count, 1) ** 0.5
        low, high = np.clip(spread.mean + np.array([-half, half]), *(within or (-np.inf, np.inf)))
        return cls(spread.mean, float(low), float(high), count)


def group_means(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    """The mean of each key's values. NaN, which stands for no score, is left out."""
    values = defaultdict(list)
    for key, value in pairs:
        if not isnan(value):
            values[key].append(value)
    return {key: fmean(each) for key, each in values.items()}


def case_dice(rows: Iterable[Row]) -> dict[str, float]:
    """Each case's mean over the structures that could be scored in it."""
    return group_means((row.case, row.dice) for row in rows)


def median_case(scores: Mapping[str, float]) -> str:
    """The case in the middle; of two, the worse."""
    return sorted(scores, key=scores.__getitem__)[(len(scores) - 1) // 2]


def paired_test(ours: Mapping[str, float], theirs: Mapping[str, float]) -> tuple[Interval, float]:
    """Ours less theirs over the keys in both, and the two-sided p of the paired t-test.

    An infinite score leaves both undefined, since dropping it would reward a miss.
    """
    differences = [ours[key] - theirs[key] for key in ours if key in theirs]
    count = len(differences)
    if not np.isfinite(differences).all():
        return Interval(nan, nan, nan, count), nan
    spread = Spread.of(differences)
    if spread.deviation == 0:
        p = float(spread.mean == 0)
    else:
        p = 2 * float(stdtr(count - 1, -abs(spread.mean) * count**0.5 / spread.deviation))
    return Interval.of(differences), p


def holm(ps: Sequence[float]) -> list[float]:
    """The p-values of one family of tests, corrected for their number (Holm, 1979)."""
    order = sorted((n for n, p in enumerate(ps) if not isnan(p)), key=ps.__getitem__)
    corrected, floor = [nan] * len(ps), 0.0
    for rank, n in enumerate(order):
        corrected[n] = floor = max(floor, min(1.0, (len(order) - rank) * ps[n]))
    return corrected
