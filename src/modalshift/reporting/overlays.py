"""Slices with contours on them. Figures are built without pyplot, so no window system is needed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from modalshift.core.files import atomic
from modalshift.core.geometry import Geometry


def draw_slice(
    axes: Axes,
    image: NDArray[Any],
    classes: NDArray[np.uint8] | None = None,
    colours: Sequence[str] = (),
    *,
    window: tuple[float, float] | None = None,
    aspect: float = 1.0,
) -> None:
    """Draw a slice in grey, and outline class n in `colours[n - 1]`.

    Args:
        image: (rows, columns), with the first row at the top.
        classes: Of the same shape; 0 is the background.
        window: The values that are black and white; by default, `grey_window(image)`.
        aspect: A pixel's height over its width.
    """
    black, white = window or grey_window(image)
    axes.imshow(image, cmap="gray", vmin=black, vmax=white, aspect=aspect, interpolation="bicubic")
    axes.set(xticks=[], yticks=[], facecolor="black", autoscale_on=False)
    axes.spines[:].set_visible(False)
    if classes is not None:
        draw_contours(axes, classes, colours)


def draw_contours(
    axes: Axes, classes: NDArray[np.uint8], colours: Sequence[str], *, style: str = "solid"
) -> None:
    """Outline each class of a slice, in a matplotlib line `style`."""
    # A rim of background closes the contours of what touches the edge.
    padded = np.pad(classes, 1)
    rows, columns = (np.arange(length) - 1 for length in padded.shape)
    for n, colour in enumerate(colours, 1):
        if (inside := padded == n).any():
            axes.contour(
                columns, rows, inside, [0.5], colors=[colour], linewidths=1.2, linestyles=style
            )


def draw_legend(figure: Figure, names: Sequence[str], colours: Sequence[str]) -> None:
    """Name the colours, below a figure that has the constrained layout."""
    lines = [Line2D([], [], color=colour, linewidth=3) for colour in colours]
    legend = figure.legend(lines, names, loc="outside lower center", ncols=6, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def grey_window(image: NDArray[Any], modality: str | None = None) -> tuple[float, float]:
    """The soft-tissue window for CT in Hounsfield units; for the rest, all but the extremes."""
    if modality == "CT":
        return -160.0, 240.0
    finite = image[np.isfinite(image)]
    black, white = np.percentile(finite, [0.5, 99.5]) if finite.size else (0, 1)
    return float(black), float(white)


def upright(array: NDArray[Any], geometry: Geometry) -> tuple[NDArray[Any], float]:
    """A 3D array as (slices, rows, columns) the way radiologists view it, and its pixels' aspect.

    The head is at the top, or else the front; the patient's right, or else the front, is on
    the left.
    """
    across = geometry.slice_axis
    in_plane = [axis for axis in range(3) if axis != across]
    directions = geometry.directions
    normal = int(np.abs(directions[across]).argmax())
    left, up = (axis for axis in range(3) if axis != normal)
    column, row = sorted(in_plane, key=lambda axis: abs(directions[axis, up]))
    flips = [axis for axis, way in ((row, up), (column, left)) if directions[axis, way] > 0]
    stack = np.flip(array, tuple(flips)).transpose(across, row, column)
    return stack, float(geometry.spacing[row] / geometry.spacing[column])


def fullest_slice(classes: NDArray[np.uint8]) -> int:
    """The slice of (slices, rows, columns) that shows the structures best, the small ones too."""
    areas = np.array([np.bincount(each.ravel(), minlength=256)[1:] for each in classes])
    if not areas.any():
        return len(classes) // 2
    return int(np.sqrt(areas / np.maximum(areas.max(axis=0), 1)).sum(axis=1).argmax())


def save_figure(figure: Figure, path: Path, *, dpi: int = 110) -> None:
    with atomic(path) as draft:
        figure.savefig(draft, dpi=dpi)
