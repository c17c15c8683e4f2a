"""The model's own masks of the targets, cleaned in 3D, as labels to learn from."""

from itertools import chain, zip_longest
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from modalshift.methods.base import Settings, Step
from modalshift.preparation.cleaning import clean
from modalshift.preparation.store import Store, StoredScan
from modalshift.sampling.batch import Pool

_MOST_PIXELS = 40_000_000  # labelled at one time, so that memory does not grow with the study


class PseudoLabels(nn.Module):
    """A pool of target slices that is labelled anew a few times in the later part of a run."""

    def __init__(self, settings: Settings, store: Store) -> None:
        super().__init__()
        self._settings, self._store = settings, store
        by_domain = (
            [s for s in store.scans if s.domain == domain and s.first_label is None]
            for domain in store.targets
        )
        # Domains take turns, so that any run of the queue holds all of them.
        self._queue = [scan for scan in chain(*zip_longest(*by_domain)) if scan]
        self._round = self._next = 0
        self._labels: dict[int, torch.Tensor] = {}
        self._pool: Pool | None = None

    def pool(self, step: Step) -> Pool | None:
        """The slices to draw from at this step, or None before their time."""
        settings = self._settings
        if not (settings.pseudo_labels and self._queue) or step.progress < settings.pseudo_start:
            return None
        length = (1 - settings.pseudo_start) / settings.pseudo_rounds
        due = 1 + int((step.progress - settings.pseudo_start) / length)
        if due > self._round:
            self._round = due
            steps = length * step.number / step.progress if step.number else np.inf
            self._relabel(step, draws=steps * settings.batch * settings.pseudo_share)
        return self._pool

    def _relabel(self, step: Step, draws: float) -> None:
        """Label the next scans of the queue: no more slices than the round will draw."""
        wanted = min(draws, _MOST_PIXELS / np.prod(self._store.plan.patch))
        self._labels, slices = {}, 0
        while len(self._labels) < len(self._queue) and (
            slices < wanted or len(self._labels) < len(self._store.targets)
        ):
            scan = self._queue[self._next]
            self._labels[self._next] = torch.from_numpy(self._label(scan, step))
            self._next = (self._next + 1) % len(self._queue)
            slices += scan.count
        self._make_pool()

    def _label(self, scan: StoredScan, step: Step) -> NDArray[np.uint8]:
        probabilities = predict_stored(step.averaged[scan.domain], self._store, scan, step.device)
        clean(probabilities, self._store.plan.pieces)
        if self._settings.pseudo_sharpen:
            probabilities **= self._settings.pseudo_sharpen
            probabilities /= probabilities.sum(1, keepdims=True)
            return (probabilities[:, 1:] * 255 + 0.5).astype(np.uint8)
        structures = np.arange(1, self._store.plan.classes)[:, None, None]
        return (probabilities.argmax(axis=1)[:, None] == structures) * np.uint8(255)

    def _make_pool(self) -> None:
        labels = [each.numpy() for each in self._labels.values()]
        scans = [self._queue[place] for place in self._labels]
        occupied = [each.max(axis=(1, 2, 3)) > 127 for each in labels]
        self._pool = Pool(self._store, scans, labels, occupied=occupied) if scans else None

    def get_extra_state(self) -> dict[str, Any]:
        return {"round": self._round, "next": self._next, "labels": self._labels}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._round, self._next, self._labels = state["round"], state["next"], state["labels"]
        self._make_pool()


@torch.no_grad()
def predict_stored(
    segmenter: nn.Module, store: Store, scan: StoredScan, device: torch.device
) -> NDArray[np.float32]:
    """(slices, classes, rows, columns): probabilities for one scan of the store."""
    images = torch.from_numpy(store.images[store.neighbours[scan.slices]])
    parts = [segmenter(part.to(device) / 255).float().softmax(1) for part in images.split(16)]
    return torch.cat(parts).cpu().numpy()
