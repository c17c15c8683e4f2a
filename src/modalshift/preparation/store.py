"""The prepared store: every training slice on the network's grid, in memory-mapped files."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from modalshift.core.files import atomic, write_text
from modalshift.core.plan import Plan
from modalshift.core.records import Record
from modalshift.preparation.intensity import Box
from modalshift.preparation.samples import Sample
from modalshift.preparation.window import Window

_INDEX = "store.json"
_PARTS = ("images", "labels", "known", "occupied")


class StoredScan(Record):
    """`count` slices from `first` on. Its labels, if it has any, run from `first_label` on."""

    domain: str
    case: str
    is_source: bool
    first: int
    first_label: int | None
    count: int
    slice_step: float
    modality: str = ""

    @property
    def slices(self) -> slice:
        return slice(self.first, self.first + self.count)

    @property
    def label_slices(self) -> slice:
        assert self.first_label is not None
        return slice(self.first_label, self.first_label + self.count)


Masks = Mapping[StoredScan, NDArray[np.uint8]]  # each laid out as the store's labels are


class _Index(Record):
    key: str
    plan: Plan
    scans: tuple[StoredScan, ...]


@dataclass(frozen=True)
class Prepared:
    """One scan on the network's grid, without the original that it came from."""

    domain: str
    case: str
    is_source: bool
    slice_step: float
    image: NDArray[np.uint8]
    labels: tuple[NDArray[np.uint8], NDArray[np.bool_]] | None
    modality: str = ""

    @classmethod
    def of(cls, sample: Sample, plan: Plan, around: Box | None = None) -> Prepared:
        window = Window(sample.volume, plan, sample.modality, around=around)
        labels = window.labels(sample.labels) if sample.labels else None
        identity = sample.domain, sample.case, sample.is_source
        return cls(*identity, window.slice_step, window.image(), labels, sample.modality)


def _mapped(path: Path) -> NDArray[np.uint8]:
    """A store without labels has empty files, which cannot be mapped."""
    is_empty = not path.stat().st_size
    return np.empty(0, np.uint8) if is_empty else np.asarray(np.memmap(path, np.uint8, mode="r"))


class Store:
    """Slices for training.

    Attributes:
        images: (slices, rows, columns), from 0 to 255.
        labels: (labelled slices, structures, rows, columns): shares of each pixel, in 255ths.
        known: (labelled slices, structures): whether the labels can be trusted.
        occupied: (labelled slices, structures): whether the structure is on the slice.
    """

    def __init__(self, folder: Path) -> None:
        index = _Index.model_validate_json((folder / _INDEX).read_bytes())
        self.folder, self.key, self.plan, self.scans = folder, index.key, index.plan, index.scans
        patch, structures = self.plan.patch, self.plan.classes - 1
        images, labels, known, occupied = (_mapped(folder / part) for part in _PARTS)
        labelled = sum(scan.count for scan in self.scans if scan.first_label is not None)
        self.images = images.reshape(sum(scan.count for scan in self.scans), *patch)
        self.labels = labels.reshape(labelled, structures, *patch)
        self.known = known.reshape(labelled, structures).astype(bool)
        self.occupied = occupied.reshape(labelled, structures).astype(bool)

    @property
    def domains(self) -> list[str]:
        return list(dict.fromkeys(scan.domain for scan in self.scans))

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(scan.domain for scan in self.scans if scan.is_source))

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(scan.domain for scan in self.scans if not scan.is_source))

    @property
    def corrected(self) -> list[str]:
        """The targets that have labels for some scans."""
        scans = (s for s in self.scans if not s.is_source and s.first_label is not None)
        return list(dict.fromkeys(scan.domain for scan in scans))

    @property
    def crosses_modalities(self) -> bool:
        """Whether some target is of a modality that no source has."""
        return bool(
            {s.modality for s in self.scans} - {s.modality for s in self.scans if s.is_source}
        )

    @classmethod
    def reopen(cls, folder: Path, key: str) -> Store | None:
        """The store in `folder`, if it is whole and was made from the same content and plan."""
        try:
            store = cls(folder)
        except OSError, ValueError:
            return None
        return store if store.key == key else None

    @classmethod
    def write(cls, folder: Path, key: str, plan: Plan, scans: Iterable[Prepared]) -> Store:
        """Append `scans` one by one. The index goes last, and marks the store as whole."""
        (folder / _INDEX).unlink(missing_ok=True)
        stored, slices, labelled = [], 0, 0
        with ExitStack() as stack:
            drafts = [stack.enter_context(atomic(folder / part)) for part in _PARTS]
            images, labels, known, occupied = (stack.enter_context(d.open("wb")) for d in drafts)
            for scan in scans:
                stored.append(
                    StoredScan(
                        domain=scan.domain,
                        case=scan.case,
                        is_source=scan.is_source,
                        first=slices,
                        first_label=labelled if scan.labels else None,
                        count=len(scan.image),
                        slice_step=scan.slice_step,
                        modality=scan.modality,
                    )
                )
                images.write(scan.image.tobytes())
                slices += len(scan.image)
                if scan.labels:
                    labels.write(scan.labels[0].tobytes())
                    known.write(scan.labels[1].tobytes())
                    occupied.write(scan.labels[0].any(axis=(2, 3)).tobytes())
                    labelled += len(scan.image)
        index = _Index(key=key, plan=plan, scans=tuple(stored))
        write_text(folder / _INDEX, index.model_dump_json())
        return cls(folder)
