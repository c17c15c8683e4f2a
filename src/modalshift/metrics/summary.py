"""Scores of many cases, summed up so that a missed structure can never improve a mean."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf, nan

import numpy as np

from modalshift.metrics.scores import Score


@dataclass(frozen=True)
class Spread:
    """A mean and a sample standard deviation; NaN where there are too few values."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        sample = np.fromiter(values, float)
        if np.isinf(sample).any():
            return cls(inf, nan)
        return cls(
            float(sample.mean()) if sample.size else nan,
            float(sample.std(ddof=1)) if sample.size > 1 else nan,
        )


@dataclass(frozen=True)
class Summary:
    """One structure over all cases in which either mask holds it.

    Attributes:
        misses: Cases where only the truth holds it.
        false_alarms: Cases where only the prediction does.
        assd_mm, hd95_mm: Infinite after one miss or false alarm.
        found_assd_mm, found_hd95_mm: Over the other cases alone.
    """

    scored: int
    misses: int
    false_alarms: int
    dice: Spread
    assd_mm: Spread
    hd95_mm: Spread
    found_assd_mm: Spread
    found_hd95_mm: Spread


def summarise(scores: Sequence[Score]) -> Summary:
    scored = [each for each in scores if each.predicted_size or each.true_size]
    found = [each for each in scored if each.predicted_size and each.true_size]
    return Summary(
        scored=len(scored),
        misses=sum(not each.predicted_size for each in scored),
        false_alarms=sum(not each.true_size for each in scored),
        dice=Spread.of(each.dice for each in scored),
        assd_mm=Spread.of(each.assd_mm for each in scored),
        hd95_mm=Spread.of(each.hd95_mm for each in scored),
        found_assd_mm=Spread.of(each.assd_mm for each in found),
        found_hd95_mm=Spread.of(each.hd95_mm for each in found),
    )
