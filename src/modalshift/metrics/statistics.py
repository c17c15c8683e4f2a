"""Scores by case, their confidence intervals, and paired tests."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import isnan
from statistics import fmean

from modalshift.metrics.evaluation import Row


def case_means(rows: Iterable[Row], score: str = "dice") -> dict[str, float]:
    """Each case's mean over the structures that could be scored in it."""
    values = defaultdict(list)
    for row in rows:
        if not isnan(value := getattr(row, score)):
            values[row.case].append(value)
    return {case: fmean(each) for case, each in values.items()}


def median_case(scores: Mapping[str, float]) -> str:
    """The case in the middle; of two, the worse."""
    return sorted(scores, key=scores.__getitem__)[(len(scores) - 1) // 2]
