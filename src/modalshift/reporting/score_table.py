"""An evaluation as text."""

from math import isinf, isnan

from modalshift.metrics.evaluation import Evaluation
from modalshift.metrics.summary import Spread
from modalshift.reporting.text_table import number, text_table


def score_table(evaluation: Evaluation) -> str:
    """A line per structure, with mean ± deviation, and the mean Dice below."""
    unit = "slices" if any(row.slice is not None for row in evaluation.rows) else "cases"
    lines = [["structure", unit, "Dice", "ASSD mm", "HD95 mm", "misses", "false alarms"]]
    for name, each in evaluation.summaries.items():
        lines.append(
            [
                name if name.isprintable() else repr(name),
                str(each.scored),
                _spread(each.dice, 3),
                _distance(each.assd_mm, each.found_assd_mm),
                _distance(each.hd95_mm, each.found_hd95_mm),
                str(each.misses),
                str(each.false_alarms),
            ]
        )
    text = [text_table(lines), f"\nmean Dice {number(evaluation.mean_dice, 4)}"]
    if any(isinf(each.assd_mm.mean) for each in evaluation.summaries.values()):
        text.append(f"A miss or a false alarm is infinitely far. In brackets: the other {unit}.")
    return "\n".join([*text, *evaluation.notes])


def _distance(whole: Spread, found: Spread) -> str:
    return f"inf ({_spread(found, 2)})" if isinf(whole.mean) else _spread(whole, 2)


def _spread(spread: Spread, digits: int) -> str:
    deviation = "" if isnan(spread.deviation) else f" ± {spread.deviation:.{digits}f}"
    return number(spread.mean, digits) + deviation
