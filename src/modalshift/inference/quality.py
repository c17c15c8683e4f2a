"""From a network's certainty and a mask's plausibility to an estimate of Dice, and to doubts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from modalshift.core.structures import Structures
from modalshift.inference.description import Reference
from modalshift.inference.plausibility import oddity
from modalshift.inference.shapes import Shapes

FAILED_BELOW = 0.5  # a mask, a structure or a whole run with a lower quality has likely failed
USUAL_EXPONENT = 2.0
_ODD = 0.35
_EXPECTED_FROM = 0.9  # a structure that this share of the source scans hold ought to be found


@dataclass(frozen=True)
class Verdict:
    """The `quality` of one 3D mask, that of each structure, and the doubts about them."""

    quality: float
    by_structure: NDArray[np.float64]
    doubts: list[str]


def judge(
    certainty: NDArray[np.float64],
    shapes: Shapes,
    structures: Structures,
    reference: Reference,
    exponents: Sequence[float] | None,
) -> Verdict:
    """Each structure's quality is `certainty ** exponent * exp(-oddity)`.

    One that was not found scores 0, and counts in the mean as often as the source holds it.
    """
    scores = certainty ** np.array(exponents or USUAL_EXPONENT)
    weights, missing, doubts = np.ones(len(structures)), [], []
    for n, name in enumerate(structures.names):
        if not shapes.volume_ml[n]:
            scores[n], weights[n] = 0, reference.presence.get(name, 1)
            missing += [name] * int(weights[n] >= _EXPECTED_FROM)
            continue
        amount, way = oddity(shapes, n, name, reference)
        scores[n] *= np.exp(-amount)
        if amount > _ODD:
            doubts.append(f"{name} {way}")
        elif scores[n] < FAILED_BELOW:
            doubts.append(f"the model is unsure of {name}")
    quality = float(scores @ weights / max(weights.sum(), 1e-9))
    if missing:
        doubts.insert(0, f"not found, so missed, absent or outside the scan: {', '.join(missing)}")
    if not shapes.volume_ml.any():
        doubts = ["no structure was found, so the mask is empty"]
    if quality < FAILED_BELOW:
        doubts.insert(
            0,
            "the mask is likely wrong: the scan may show another body part, or a contrast "
            "that the model has not learnt",
        )
    return Verdict(quality, scores, doubts)


def fit_exponents(
    certainties: NDArray[np.float64], dice: NDArray[np.float64], usable: NDArray[np.bool_]
) -> tuple[float, ...]:
    """The exponents that best turn certainty into Dice. Each input is (trials, structures)."""
    candidates = np.geomspace(0.5, 8, 65)
    errors = (np.abs(certainties ** candidates[:, None, None] - dice) * usable).sum(axis=1)
    return tuple(candidates[errors.argmin(axis=0)].round(2).tolist())
