"""Columns of text for a terminal."""

from collections.abc import Sequence
from math import isnan


def text_table(lines: Sequence[Sequence[str]]) -> str:
    """The first column is set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in lines
    )


def number(value: float, digits: int) -> str:
    return "n/a" if isnan(value) else f"{value:.{digits}f}"
