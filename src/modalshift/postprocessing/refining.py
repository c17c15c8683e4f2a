"""Evidence that a network of single slices lacks: their neighbours, and the scan's intensities.

Images are (slices, rows, columns) in 255ths.
"""

from collections.abc import Sequence
from copy import copy

import numpy as np
from numpy.typing import NDArray

from modalshift.postprocessing.probabilities import Floats, Probabilities

# Both steps wear a structure down, so `refine` lets the background count for less. With these
# two figures, a slice that is certain still outweighs both of its neighbours' background.
NEIGHBOUR_WEIGHT, BACKGROUND_WEIGHT = 0.25, 0.4
EVEN_BACKGROUND_WEIGHT = 0.65  # with which masks hardly shrink or swell
VETO_POWER = 0.5
SURENESS_POWER = 4  # a structure's usual intensities are those of the pixels that it is surest of
BINS = 32
BLUR = np.exp(-0.5 * ((np.arange(BINS)[:, None] - np.arange(BINS)) / 0.8) ** 2)
BLUR /= BLUR.sum(axis=1, keepdims=True)
LEAST_DENSITY = 1e-5


def refine(
    found: Probabilities,
    image: NDArray[np.uint8],
    neighbours: float = NEIGHBOUR_WEIGHT,
    background: float = BACKGROUND_WEIGHT,
    veto: float = VETO_POWER,
) -> Probabilities:
    """By default, what a mask is made from. That is gentler than what pseudo-labels get."""
    refined = smooth_across_slices(found, neighbours)
    refined.background *= np.float32(background)
    return veto_odd_intensities(refined.normalise(), image, veto)


def only_for(chosen: Sequence[bool], before: Probabilities, after: Probabilities) -> Probabilities:
    """`after`, in place, but with the structures that are not `chosen` as they were `before`."""
    if left := {n: each for n, each in before.structures.items() if not chosen[n - 1]}:
        room = np.ones_like(after.background)
        for n, (places, values) in left.items():
            room.ravel()[places] -= values
            after.structures[n][1][:] = 0
        after.normalise(room).structures.update(left)
    return after


def smooth_across_slices(found: Probabilities, weight: float) -> Probabilities:
    """Give each of a slice's two neighbours this share of the say."""

    def smooth(slices: Floats) -> Floats:
        smoothed, lent = slices * np.float32(1 - 2 * weight), slices * np.float32(weight)
        smoothed[1:] += lent[:-1]
        smoothed[:-1] += lent[1:]
        smoothed[0] += lent[0]
        smoothed[-1] += lent[-1]
        return smoothed

    result = copy(found)
    result.background, result.structures = smooth(found.background), dict(found.structures)
    for n, (places, _) in found.structures.items():
        if len(places):
            near = slice(max(places[0] // found.plane - 1, 0), places[-1] // found.plane + 2)
            values = smooth(found.channel(n, near))
            held = np.flatnonzero(values > 0).astype(np.int32)
            result.structures[n] = held + near.start * found.plane, values.take(held)
    return result


def veto_odd_intensities(
    found: Probabilities, image: NDArray[np.uint8], power: float = 1
) -> Probabilities:
    """In place, weaken a structure at intensities that are rare in it but common around it.

    A network trained on random contrasts goes by shape, and may spill into a plainly different
    tissue. Within one scan, intensity tells the two apart.
    """
    classes, bins = found.likeliest(), image // (256 // BINS)
    for n, won, box in found.winners(classes):
        places, values = found.structures[n]
        levels = bins.take(places)
        own = _density(levels[won], values[won] ** SURENESS_POWER)
        around = _density(bins[box][classes[box] == 0], None)
        values *= (np.minimum(1, own / around) ** power).astype(np.float32)[levels]
    return found.normalise()


def _density(bins: NDArray[np.uint8], weights: Floats | None) -> NDArray[np.float64]:
    counts = BLUR @ np.bincount(bins, weights, BINS)
    return counts / max(counts.sum(), 1e-9) + LEAST_DENSITY
