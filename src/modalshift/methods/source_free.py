"""Going on from a received network where the scans that it learnt from are not at hand."""

from copy import deepcopy
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import nn

from modalshift.methods.base import Settings, Step
from modalshift.methods.batch_sampler import Drawn
from modalshift.methods.pseudo_labels.labeller import PseudoLabels, Teacher
from modalshift.methods.self_training import OneSegmenter
from modalshift.methods.teacher import predict_stored
from modalshift.methods.trials import CleanUp, Suited
from modalshift.networks.unet import context_of
from modalshift.postprocessing.probabilities import Floats
from modalshift.postprocessing.refining import EVEN_BACKGROUND_WEIGHT, refine
from modalshift.preparation.store import Store
from modalshift.sampling.batch import Pool

# Whatever the received model was trained with, there is nothing else to learn from.
SOURCE_FREE = {"randomise": True, "strength": None, "pseudo_labels": True, "pseudo_start": 0}
_STRENGTH = 0.1  # there is no other contrast to carry anything over from
_ANCHOR = 0.5  # the received network's share of the say
# No true label holds the outlines in place, so clean-up must neither shrink nor swell them.
_refine_evenly = partial(refine, neighbours=0.15, background=EVEN_BACKGROUND_WEIGHT, veto=1)


class AnchoredLabels(PseudoLabels):
    """From the frozen `anchor` and the network in training together, so that errors cannot grow."""

    def __init__(self, settings: Settings, store: Store, anchor: nn.Module, suited: Suited) -> None:
        super().__init__(settings, store)
        self.chosen, self.anchor = suited, deepcopy(anchor).requires_grad_(False).eval()

    def _teacher(self, domain: str, step: Step) -> Teacher:
        def teacher(image: NDArray[np.uint8]) -> Floats:
            anchored = predict_stored(self.anchor, image, step.device)
            if not step.number:
                return anchored
            own = predict_stored(step.averaged[domain], image, step.device)
            return _ANCHOR * anchored + (1 - _ANCHOR) * own

        return teacher

    def _clean_up(self) -> dict[str, CleanUp]:
        return {"refine": _refine_evenly, "pieces": super()._clean_up()["pieces"]}


class SourceFree(OneSegmenter):
    """Learns from its own cleaned masks of the targets, in other shapes and contrasts.

    Args:
        clean_up: What the received model found to suit each structure.
    """

    def __init__(
        self, settings: Settings, store: Store, segmenter: nn.Module, clean_up: Suited
    ) -> None:
        super().__init__(settings, store)
        self.segmenter = segmenter.train()
        self.pseudo_labels = AnchoredLabels(settings, store, segmenter, clean_up)
        self._corrected = Pool.labelled(store) if len(store.labels) else None
        self._guessed: Pool | None = None

    def network(self) -> nn.Module:
        return self.segmenter

    def drawn(self, step: Step) -> Drawn:
        guesses, settings = self.pseudo_labels, self.settings
        if (guesses.relabel_if_due(step) or self._guessed is None) and guesses.labels:
            self._guessed = Pool.of_masks(self.store, guesses.labels)
        strength = _STRENGTH if settings.strength is None else settings.strength
        pools, context = (self._corrected, self._guessed), context_of(self.segmenter)
        return Drawn.of(*pools, settings, step, strength, context, self.sparse)
