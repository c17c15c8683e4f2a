"""The labelled slices that a segmenter learns from, whatever the method."""

import torch
from torch import Tensor, nn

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
        self._targets = torch.tensor(
            [store.domains.index(name) for name in store.targets], dtype=torch.long
        )
        self.labelled = Pool.labelled(store)
        self.pseudo_labels = PseudoLabels(settings, store)

    def batch(self, step: Step) -> Batch:
        """One augmented batch, with any pseudo-labelled slices last."""
        settings, targets = self._settings, self.pseudo_labels.pool(step)
        guessed = min(max(round(settings.batch * settings.pseudo_share), 1), settings.batch - 1)
        parts = [self.labelled.draw(step.draw("source", settings.batch - bool(targets) * guessed))]
        corrected = torch.isin(parts[0].domains, self._targets.to(step.device))
        if targets:
            parts.append(targets.draw(step.draw("target", guessed)))
        return self.augment(Batch.join(parts), step, corrected=corrected)

    def augment(self, batch: Batch, step: Step, corrected: Tensor | None = None) -> Batch:
        """Warp, and randomise the appearance if the settings say so.

        Args:
            corrected: For the first samples, whether each is a target's slice with true labels.
                Those keep their appearance, which is the very one to be learnt.
        """
        draw = step.draw("augment", len(batch.images) * step.world)
        warped = warp(batch, draw, self._settings.warp, self._plan)
        if not self._settings.randomise:
            return warped
        batch = randomise(warped, draw, self._settings.appearance)
        if corrected is not None:
            kept = corrected.nonzero()[:, 0]
            batch.images[kept] = warped.images[kept]
        return batch
