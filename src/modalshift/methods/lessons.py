"""The labelled slices that a segmenter learns from, whatever the method."""

from torch import nn

from modalshift.methods.base import Settings, Step
from modalshift.methods.pseudo_labels import PseudoLabels
from modalshift.preparation.store import Store
from modalshift.sampling.appearance import randomise
from modalshift.sampling.batch import Batch, Pool
from modalshift.sampling.warp import warp


class Lessons(nn.Module):
    """Source slices, joined later in the run by pseudo-labelled target slices."""

    def __init__(self, settings: Settings, store: Store) -> None:
        super().__init__()
        self._settings, self._plan = settings, store.plan
        self.labelled = Pool.labelled(store)
        self.pseudo_labels = PseudoLabels(settings, store)

    def batch(self, step: Step) -> Batch:
        """One augmented batch, with any target slices last."""
        settings, targets = self._settings, self.pseudo_labels.pool(step)
        if targets is None:
            return self.augment(self.labelled.draw(step.draw("source", settings.batch)), step)
        count = min(max(round(settings.batch * settings.pseudo_share), 1), settings.batch - 1)
        parts = [
            self.labelled.draw(step.draw("source", settings.batch - count)),
            targets.draw(step.draw("target", count)),
        ]
        return self.augment(Batch.join(parts), step)

    def augment(self, batch: Batch, step: Step, purpose: str = "augment") -> Batch:
        """Warp, and randomise the appearance if the settings say so."""
        draw = step.draw(purpose, len(batch.images) * step.world)
        batch = warp(batch, draw, self._settings.warp, self._plan)
        if self._settings.randomise:
            batch = randomise(batch, draw, self._settings.appearance)
        return batch
