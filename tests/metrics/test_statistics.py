from math import inf, isnan, nan

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from modalshift.metrics.statistics import Interval, group_means, holm, median_case, paired_test

SCORES = st.integers(0, 1000).map(lambda n: n / 1000)


@given(st.lists(st.tuples(SCORES, SCORES), min_size=2, max_size=30))
def test_the_paired_test_agrees_with_scipy(pairs):
    assume(len({round(a - b, 6) for a, b in pairs}) > 1)
    ours, theirs = zip(*pairs, strict=True)
    backwards = {str(n): theirs[n] for n in reversed(range(len(theirs)))} | {"alone": 5}
    difference, p = paired_test({str(n): each for n, each in enumerate(ours)}, backwards)
    expected = stats.ttest_rel(ours, theirs)
    assert p == pytest.approx(expected.pvalue)
    assert (difference.low, difference.high) == pytest.approx(tuple(expected.confidence_interval()))


def test_too_little_to_go_on_gives_no_interval_and_no_p():
    assert Interval.of([0.5]).mean == 0.5 and isnan(Interval.of([0.5]).low)
    assert isnan(Interval.of([]).mean)
    assert isnan(paired_test({"a": 1}, {"a": 0})[1])
    assert paired_test({"a": 1, "b": 2}, {"a": 1, "b": 2})[1] == 1


def test_a_miss_is_not_dropped_from_a_distance():
    assert Interval.of([1, 2, inf]).mean == inf
    assert isnan(paired_test({"a": 1, "b": 2, "c": inf}, {"a": 2, "b": 4, "c": 3})[1])


def test_an_interval_stays_within_the_range_of_its_score():
    interval = Interval.of([0.1, 0.95], (0, 1))
    assert (interval.low, interval.high) == (0, 1)


def test_holm_steps_down():
    corrected = holm([0.01, 0.04, nan, 0.03, 0.005])
    assert corrected == pytest.approx([0.03, 0.06, nan, 0.06, 0.02], nan_ok=True)


def test_means_by_key_and_their_median():
    means = group_means([("a", 1), ("b", 5), ("a", 3), ("a", nan), ("c", 0), ("d", nan)])
    assert means == {"a": 2, "b": 5, "c": 0} and median_case(means) == "a"
