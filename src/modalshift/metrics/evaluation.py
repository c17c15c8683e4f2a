"""The scores of a set of cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan

import numpy as np
from numpy.typing import NDArray

from modalshift.core.geometry import Geometry
from modalshift.core.labels import Labels
from modalshift.metrics.scores import Score, score_slices, score_volume
from modalshift.metrics.summary import Spread, Summary, summarise


@dataclass(frozen=True)
class Row:
    """One structure of one case, or of one slice of it.

    Attributes:
        note: "missed", "false alarm", "not applicable" (in neither mask), "not drawn"
            (unknown in the truth), or empty. Scores are NaN for the last two of these four.
        slice: Its index along the slice axis, where slices are scored.
    """

    case: str
    structure: str
    dice: float
    assd_mm: float
    hd95_mm: float
    predicted_ml: float
    true_ml: float
    note: str
    slice: int | None = None


@dataclass(frozen=True)
class Evaluation:
    """Scores, with sentences to print beside them.

    Attributes:
        problems: One for each case that lacks a prediction or could not be read.
        notes: What the cases share with a study's training data.
    """

    structures: Sequence[str]
    rows: Sequence[Row]
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """By structure."""
        scores: dict[str, list[Score]] = {name: [] for name in self.structures}
        for row in self.rows:
            sizes = row.predicted_ml, row.true_ml
            scores[row.structure].append(Score(row.dice, row.assd_mm, row.hd95_mm, *sizes))
        return {name: summarise(each) for name, each in scores.items()}

    @property
    def mean_dice(self) -> float:
        """The mean over structures of each one's mean over cases, from 0 to 1."""
        return Spread.of(each.dice.mean for each in self.summaries.values() if each.scored).mean


def score_case(
    case: str,
    predicted: NDArray[np.uint8],
    truth: Labels,
    geometry: Geometry,
    structures: Sequence[str],
    *,
    per_slice: bool = False,
) -> Iterator[Row]:
    """A row for each structure, or for each slice that shows it in either mask."""

    def row(n: int, score: Score, k: int | None = None) -> Row:
        ours, theirs = score.predicted_size, score.true_size
        notes = [["not applicable", "missed"], ["false alarm", ""]]
        volumes = ours * geometry.voxel_ml, theirs * geometry.voxel_ml
        return Row(case, structures[n], *score[:3], *volumes, notes[ours > 0][theirs > 0], k)

    if per_slice:
        yield from (row(n, score, k) for n, k, score in score_slices(predicted, truth, geometry))
        return
    scores = dict(score_volume(predicted, truth, geometry))
    for n, name in enumerate(structures):
        yield (
            row(n, scores[n]) if n in scores else Row(case, name, nan, nan, nan, 0, 0, "not drawn")
        )
