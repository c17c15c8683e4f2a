"""The steps that make pseudo-labels better than the network's own masks, and which of them suit."""

import numpy as np

from modalshift.core.plan import Plan
from modalshift.core.thinning import spread
from modalshift.methods.base import Settings, Step
from modalshift.methods.pseudo_labels.air import strike_out_air
from modalshift.methods.trials import CleanUp, Suited, gains_from, suits
from modalshift.postprocessing.cleaning import clean
from modalshift.postprocessing.refining import smooth_across_slices, veto_odd_intensities
from modalshift.preparation.store import Store

_NEIGHBOUR_WEIGHT = 0.15
_GAIN_UNDER_SHIFT = 0.007  # in Dice: a target's masks have spills to mend that the source's lack
_AIR_SCANS = 5
_NEARLY_WHOLE = 0.995


def clean_up_steps(plan: Plan) -> dict[str, CleanUp]:
    """In order, those that work on one scan's probabilities. Striking out air follows them."""
    return {
        "smooth": lambda found, _: smooth_across_slices(found, _NEIGHBOUR_WEIGHT),
        "veto": veto_odd_intensities,
        "pieces": lambda found, _: clean(found, plan.pieces),
    }


def choose_clean_up(
    store: Store, settings: Settings, step: Step, strength: float, shift: float = 1
) -> Suited:
    """`shift` is from 0 to 1: how surely the scans to be labelled differ from the source."""
    gains = gains_from(clean_up_steps(store.plan), store, settings, step, strength)
    suited = {name: suits(each, shift * _GAIN_UNDER_SHIFT) for name, each in gains.items()}
    # Unless the steps are tested, each holds for all structures or for none.
    return suited | {"air": _air_suits(store) if settings.clean_up == "tested" else suited["veto"]}


def _air_suits(store: Store) -> tuple[bool, ...]:
    """Per structure, whether striking out air leaves the source's own labels nearly whole."""
    scans = spread([scan for scan in store.scans if scan.domain == store.sources[0]], _AIR_SCANS)
    before = [store.labels[scan.label_slices] for scan in scans]
    after, images = [each.copy() for each in before], [store.images[scan.slices] for scan in scans]
    strike_out_air(after, images, [True] * (store.plan.classes - 1))
    had, kept = (np.sum([each.sum(axis=(0, 2, 3)) for each in side], 0) for side in (before, after))
    return tuple((kept >= _NEARLY_WHOLE * had).tolist())
