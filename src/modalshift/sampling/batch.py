"""Slices for one step, and the pools that they are drawn from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from modalshift.preparation.store import Masks, Store, StoredScan
from modalshift.sampling.draw import Draw

_NEAR_MM = 20  # slices this close to a structure teach where it ends
_FAR_SHARE = 0.1  # of a scan's draws, at most, for the slices beyond those


@dataclass(frozen=True)
class Batch:
    """Slices on the training device.

    Attributes:
        images: (samples, 1, rows, columns), from 0 to 1.
        labels: (samples, structures, rows, columns): each structure's share of each pixel.
        known: (samples, structures). An unknown structure may be anywhere in the background.
        domains: (samples,): places in the store's list of domains.
    """

    images: Tensor
    labels: Tensor
    known: Tensor
    domains: Tensor

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        return cls(*(torch.cat([getattr(b, f.name) for b in batches]) for f in fields(cls)))

    def pick(self, places: Tensor) -> "Batch":
        return Batch(*(part[places] for part in vars(self).values()))


class Pool:
    """Some scans of the store to draw slices from. Domains weigh alike, and so do their scans.

    Args:
        labels: Per scan, as in the store; None for slices without labels.
        known: Per scan, as in the store; all are known if None.
        occupied: Per scan, which slices hold a structure. Slices far from these are drawn less.
    """

    def __init__(
        self,
        store: Store,
        scans: Sequence[StoredScan],
        labels: Sequence[NDArray[np.uint8]] | None = None,
        known: Sequence[NDArray[np.bool_]] | None = None,
        occupied: Sequence[NDArray[np.bool_]] | None = None,
    ) -> None:
        self._store, self._scans, self._labels, self._known = store, scans, labels, known
        self._domains = store.domains
        per_domain = Counter(scan.domain for scan in scans)
        weights = [
            _slice_weights(scan, None if occupied is None else occupied[n])
            / per_domain[scan.domain]
            for n, scan in enumerate(scans)
        ]
        self._ends = np.cumsum(np.concatenate(weights)) / len(per_domain)
        self._places = [(n, z) for n, scan in enumerate(scans) for z in range(scan.count)]

    @classmethod
    def labelled(cls, store: Store) -> "Pool":
        """The sources, and the targets' corrected cases."""
        scans = [scan for scan in store.scans if scan.first_label is not None]
        labels = [store.labels[scan.label_slices] for scan in scans]
        known = [store.known[scan.label_slices] for scan in scans]
        occupied = [store.occupied[scan.label_slices].max(axis=1) for scan in scans]
        return cls(store, scans, labels, known, occupied)

    @classmethod
    def of_masks(cls, store: Store, masks: Masks) -> "Pool":
        occupied = [shows_structure(each) for each in masks.values()]
        return cls(store, list(masks), list(masks.values()), occupied=occupied)

    @classmethod
    def of_domain(cls, store: Store, domain: str) -> "Pool":
        """Every slice of one domain, without labels."""
        return cls(store, [scan for scan in store.scans if scan.domain == domain])

    def draw(self, draw: Draw) -> Batch:
        picks = np.searchsorted(self._ends[:-1], draw.on_host(), side="right")
        places = [self._places[pick] for pick in picks]
        store, structures = self._store, self._store.plan.classes - 1
        images = store.images[[self._scans[n].first + z for n, z in places], None]
        labels = np.zeros((len(places), structures, *store.plan.patch), np.uint8)
        known = np.full((len(places), structures), self._labels is not None)
        for sample, (n, z) in enumerate(places):
            if self._labels is not None:
                labels[sample] = self._labels[n][z]
            if self._known is not None:
                known[sample] = self._known[n][z]
        domains = np.array([self._domains.index(self._scans[n].domain) for n, _ in places], int)
        parts = [torch.from_numpy(a).to(draw.device) for a in (images, labels, known, domains)]
        return Batch(parts[0] / 255, parts[1] / 255, parts[2], parts[3])


def shows_structure(masks: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """For each slice of one scan's masks, whether a structure fills most of any pixel."""
    return masks.max(axis=(1, 2, 3)) > 127


def _slice_weights(scan: StoredScan, occupied: NDArray[np.bool_] | None) -> NDArray[np.float64]:
    weights = np.ones(scan.count)
    if occupied is not None and occupied.any():
        gaps = np.abs(np.arange(scan.count)[:, None] - np.flatnonzero(occupied)).min(axis=1)
        far = gaps * scan.slice_step > _NEAR_MM
        weights[far] = min(1, _FAR_SHARE * (~far).sum() / max(far.sum(), 1))
    return weights / weights.sum()
