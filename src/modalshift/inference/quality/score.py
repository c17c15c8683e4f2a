"""From certainty, borders and plausibility to an estimate of Dice, and to doubts."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from modalshift.core.structures import Structures
from modalshift.inference.description import Reference
from modalshift.inference.quality.plausibility import is_cut_short, oddity
from modalshift.inference.quality.shapes import Shapes

FAILED_BELOW = 0.5  # a mask, a structure or a whole run with a lower quality has likely failed
_FIT_POWER = 2  # of certainty
_CERTAINTY_POWER = 0.6  # low, since learning from its own masks makes any network certain
_WITNESS_POWER = 0.4  # where the two differ, the witness is more often the one that is wrong
_OUTLINE_COST, _MISFIT_COST, _FLICKER_COST = 0.05, 4.0, 0.25
_BEST = 0.98  # two people's outlines differ too
_MOST_OVER_FIT = 1.25  # the wrong organ can have a perfect edge
_USUAL_MISFIT = 0.05  # for a model that has no record of the source's
_DOUBTED_BELOW = 0.84  # of the quality of a sure mask that fits edges as the source's labels do
_GOOD = 0.75
_ODD = 0.35
_EXPECTED_FROM = 0.9  # a structure that this share of the source scans hold ought to be found
_EMPTY = "no structure was found, so the mask is empty"
_LIKELY_WRONG = (
    "the mask is likely wrong: the scan may show another body part or field of view, or a "
    "contrast that the model has not learnt"
)


@dataclass(frozen=True)
class QualityScore:
    """The `quality` of one 3D mask, that of each structure, and the doubts about them.

    Attributes:
        concerning: The doubts again, by the structure's name, or under "" for the whole mask.
        fit: How well the model knows what it sees, by certainty and plausibility alone. Borders
            are left out, since the wrong organ has as good an edge as the right one.
        least_fit: That of the worst structure that was found.
    """

    quality: float
    by_structure: NDArray[np.float64]
    doubts: list[str]
    concerning: dict[str, str] = field(default_factory=dict)
    fit: float = 0
    least_fit: float = 0


def score_quality(
    certainty: NDArray[np.float64],
    misfit: NDArray[np.float64],
    shapes: Shapes,
    structures: Structures,
    reference: Reference,
    witnessed: NDArray[np.float64] | float = 1,
) -> QualityScore:
    """Each structure's quality is what its outline allows, and less if it is unsure or odd.

    One that was not found scores 0, and counts in the mean as often as the source holds it. It
    does not count if the scan is too short to hold all the structures, and the rest look good.

    Args:
        witnessed: The Dice with the mask of a network that never learnt from its own masks.
    """
    names, found = np.array(structures.names), shapes.volume_ml > 0
    if not found.any():
        return QualityScore(0, np.zeros(len(names)), [_EMPTY], {"": _EMPTY})
    amounts, ways = zip(
        *(oddity(shapes, n, name, reference) for n, name in enumerate(structures.names)),
        strict=True,
    )
    fits = found * certainty**_FIT_POWER / np.exp(amounts)
    allowed = _allowed_by_outline(shapes.thinness, misfit)
    sureness = certainty**_CERTAINTY_POWER * witnessed**_WITNESS_POWER
    sureness /= np.exp(_FLICKER_COST * shapes.flicker)
    scores = np.minimum(allowed * sureness, _MOST_OVER_FIT * fits)
    presence = np.array([reference.presence.get(name, 1) for name in structures.names])
    outside = shapes.depth_mm < reference.extent_mm and fits[found].min() >= _GOOD
    weights = np.where(found, 1, 0 if outside else presence)
    quality, fit = np.average([scores, fits], axis=1, weights=weights).tolist()

    odd = found & (np.array(amounts) > _ODD)
    doubts = [_LIKELY_WRONG] if quality < FAILED_BELOW else []
    concerning = {"": _LIKELY_WRONG} if doubts else {}

    def doubt(sentence: str, about: list[str]) -> None:
        if about:
            doubts.append(sentence.replace("{}", ", ".join(about), 1))
            concerning.update({name: sentence.replace("{}", name, 1) for name in about})

    missing = names[~found & (presence >= _EXPECTED_FROM)]
    doubt("not found, so missed, absent or outside the scan: {}", missing.tolist())
    cut = [
        name for n, name in enumerate(structures.names) if is_cut_short(shapes, n, name, reference)
    ]
    doubt("cut short by the scan's end, so larger than measured: {}", cut)
    for n in np.flatnonzero(odd):
        doubt("{} " + ways[n], [structures.names[n]])
    usual = reference.median_misfits(structures.names, unrecorded=_USUAL_MISFIT)
    best = _allowed_by_outline(shapes.thinness, np.array(usual))
    poor = found & ~odd & (scores < np.maximum(_DOUBTED_BELOW * best, _GOOD))
    # Whichever costs more is named: the misfit, or certainty and oddity.
    astray = allowed / _allowed_by_outline(shapes.thinness, 0) < scores / allowed
    doubt("the outline strays from the scan's edges: {}", names[poor & astray].tolist())
    doubt("the model is unsure of {}", names[poor & ~astray].tolist())
    return QualityScore(quality, scores, doubts, concerning, fit, fits[found].min())


def _allowed_by_outline(
    thinness: NDArray[np.float64], misfit: NDArray[np.float64] | float
) -> NDArray[np.float64]:
    """Dice is lost along the outline: a little on all of it, and much where it fits badly."""
    per_length = misfit / np.maximum(thinness, 1e-3)
    return _BEST * np.exp(-thinness * (_OUTLINE_COST + _MISFIT_COST * per_length**2)).clip(1e-9)
