"""The labelled slices that a segmenter learns from, whatever the method."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from modalshift.methods.base import Settings, Step
from modalshift.methods.pseudo_labels.guard import Guard
from modalshift.methods.pseudo_labels.labeller import PseudoLabels
from modalshift.methods.strength import StrengthSearch
from modalshift.methods.teacher import Probe
from modalshift.preparation.store import Store
from modalshift.sampling.appearance import randomise
from modalshift.sampling.batch import Batch, Pool
from modalshift.sampling.draw import Draw
from modalshift.sampling.warp import warp

_SLICES_FOR_SHARES = 64
_STEPS_BEFORE_GUESSING = 120  # until then masks are poor, and making them costs dozens of steps


@dataclass(frozen=True)
class Drawn:
    """All that the host decides about one batch. The device does the rest without asking.

    Attributes:
        slices: Not yet augmented.
        labelled: How many of them, at the start, have true labels.
    """

    slices: Batch
    labelled: int
    draw: Draw
    strength: float

    @classmethod
    def of(
        cls,
        labelled: Pool | None,
        guessed: Pool | None,
        settings: Settings,
        step: Step,
        strength: float,
        context: int,
        sparse: bool = False,
    ) -> Drawn:
        """Slices of either pool or of both."""
        count = settings.batch * bool(guessed)
        if labelled and guessed:
            count = min(max(round(settings.batch * settings.pseudo_share), 1), settings.batch - 1)
        shares = (labelled, "source", settings.batch - count), (guessed, "target", count)
        parts = [
            pool.draw(step.draw(purpose, samples), context=context, margin=True, sparse=sparse)
            for pool, purpose, samples in shares
            if pool
        ]
        slices = Batch.join(parts)
        draw = step.draw("augment", len(slices.images) * step.world)
        return cls(slices, len(parts[0].images) if labelled else 0, draw, strength)

    def augmented(self, settings: Settings, store: Store) -> Batch:
        """Warped, and randomised if the settings say so."""
        warped = warp(self.slices, self.draw, settings.warp, store.plan)
        if not settings.randomise:
            return warped
        batch = randomise(warped, self.draw, settings.appearance.at(self.strength))
        # A target's corrected slices keep their appearance, which is the very one to be learnt.
        for domain in store.corrected:
            kept = batch.domains == store.domains.index(domain)
            kept[self.labelled :].zero_()
            images = torch.where(kept[:, None, None, None], warped.images, batch.images)
            batch = replace(batch, images=images)
        return batch


class BatchSampler(nn.Module):
    """Source slices, joined later in the run by pseudo-labelled target slices.

    Args:
        context: How many neighbours on each side come with each slice, as channels.
    """

    def __init__(self, settings: Settings, store: Store, context: int = 0) -> None:
        super().__init__()
        self._settings, self._store, self._context = settings, store, context
        self.labelled = Pool.labelled(store)
        self.probe = Probe(store, self.labelled)
        self.strength = StrengthSearch(settings, store, self.probe)
        self.guard = Guard(store, self.probe)
        self.pseudo_labels = PseudoLabels(settings, store)
        self._pool: Pool | None = None

    def batch(self, step: Step) -> Batch:
        """One augmented batch, with any pseudo-labelled slices last."""
        return self.drawn(step).augmented(self._settings, self._store)

    def drawn(self, step: Step, sparse: bool = False) -> Drawn:
        pools = self.labelled, self._guessed(step)
        strength = self.strength.at(step)
        return Drawn.of(*pools, self._settings, step, strength, self._context, sparse)

    def class_shares(self) -> Tensor:
        """The share of each class, the background first, in the labelled slices that are drawn."""
        batch = self.labelled.draw(Draw(0, 0, "shares", _SLICES_FOR_SHARES, torch.device("cpu")))
        shares = batch.labels.mean(dim=(0, 2, 3))
        return torch.cat([1 - shares.sum(0, keepdim=True), shares])

    def _guessed(self, step: Step) -> Pool | None:
        guesses, strength = self.pseudo_labels, self.strength.found
        # Without a shift, pseudo-labels only take the place of true ones, and lose small organs.
        if strength is None or not self.strength.shifted or self.guard.went_back:
            return None
        if step.timed and step.number < _STEPS_BEFORE_GUESSING:
            return None
        if guesses.relabel_if_due(step, strength):
            self._pool = None
            if self._settings.guard and not self.guard.allows(guesses, step):
                return None
        if self._pool is None and guesses.labels:
            self._pool = Pool.of_masks(self._store, guesses.labels)
        return self._pool
