"""A domain's scans, each paired with its labels."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from modalshift.core.errors import DataError
from modalshift.core.labels import Labels
from modalshift.core.structures import Structures
from modalshift.core.study import Domain
from modalshift.core.volume import Volume
from modalshift.io.find import chosen_scans, survey
from modalshift.io.label_reader import LabelReader
from modalshift.io.label_sets import LabelSet, find_label_sets, pair_label_sets
from modalshift.io.names import some
from modalshift.io.pairing import Pairing, pair_by_name
from modalshift.io.scan import Scan
from modalshift.io.walk import walk

__all__ = ["Case", "LabelReader", "LabelSet", "find_cases", "find_label_sets", "pair_label_sets"]

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Case:
    """One scan of a domain. `label_sets` is empty, or one for the scan, or one per drawn frame."""

    scan: Scan
    label_sets: tuple[LabelSet, ...]
    domain: Domain = field(repr=False)
    reader: LabelReader = field(repr=False)

    @property
    def name(self) -> str:
        return self.scan.name

    @property
    def files(self) -> tuple[Path, ...]:
        return (*self.scan.files, *(path for each in self.label_sets for path in each.files))

    @property
    def labelled(self) -> bool:
        return bool(self.label_sets)

    def read(self) -> list[tuple[Volume, Labels | None]]:
        """Each 3D frame with its labels, on the image's grid, or None where nobody drew."""
        image = self.scan.read(uneven_slices=self.domain.uneven_slices)
        frames = replace(image, modality=image.modality or self.domain.modality).frames()
        labels: list[Labels | None] = [None] * len(frames)
        for each in self.label_sets:
            _, drawn = self.reader.read(each, image=image)
            if len(drawn) != len(frames):
                raise DataError(
                    f"{each.source} has {len(drawn)} frames, but {self.scan.source} has "
                    f"{len(frames)}. Give the labels as many, left empty where nobody drew."
                )
            labels = drawn
        return list(zip(frames, labels, strict=True))


def find_cases(
    domain: Domain, structures: Structures, *, require_labels: bool = True
) -> list[Case]:
    """Every scan of a domain, with its `labels` or its `corrections`. Only headers are read.

    Args:
        require_labels: False lets a domain with `labels` hold scans without, as a test set may.
    """
    folder = domain.labels or domain.corrections
    findings = survey(domain.images, structures=structures, outside=folder)
    scans = chosen_scans(findings, [domain.images], domain.series)
    _refuse_unreadable(scans, domain.images)
    if folder is None or (domain.corrections and folder.is_dir() and not any(walk(folder))):
        label_sets = []
    elif folder.resolve() == domain.images.resolve():
        label_sets = findings.label_sets
    else:
        images = [path for scan in findings.scans if scan.format != "dicom" for path in scan.files]
        label_sets = find_label_sets(folder, structures, images=images, outside=domain.images)
        _refuse_unreadable(label_sets, folder)
    unchosen = [scan for scan in findings.scans if scan not in set(scans)]
    pairing = _pair(scans, unchosen, label_sets)
    _check(pairing, domain, require_labels=require_labels)
    labels_of = defaultdict(list)
    for scan, labels in pairing.pairs:
        labels_of[scan].append(labels)
    reader = LabelReader(
        structures,
        domain,
        kind="correction" if domain.corrections else "truth",
        expected=len(pairing.pairs),
    )
    return [Case(scan, tuple(labels_of[scan]), domain, reader) for scan in scans]


def _refuse_unreadable(found: list[Scan] | list[LabelSet], path: Path) -> None:
    """A folder that is missing or empty comes back as one bad file."""
    if found[0].files == (path,) and found[0].problem and not path.is_file():
        raise DataError(found[0].problem)


def _pair(
    scans: list[Scan], unchosen: list[Scan], label_sets: list[LabelSet]
) -> Pairing[Scan, LabelSet]:
    if len(scans) == len(label_sets) == 1 and label_sets[0].given:
        return Pairing(pairs=[(scans[0], label_sets[0])])
    return pair_by_name(scans, label_sets)


def _check(pairing: Pairing[Scan, LabelSet], domain: Domain, *, require_labels: bool) -> None:
    problems = pairing.ambiguities()
    if pairing.left_alone and domain.labels and (require_labels or not pairing.pairs):
        problems.append(f"no labels for {some(scan.source for scan in pairing.left_alone)}")
    if pairing.right_alone:
        orphans = f"no image for the labels {some(each.source for each in pairing.right_alone)}"
        if problems or domain.corrections:
            problems.append(orphans)
        else:
            log.warning("%s: %s", domain.name, orphans)
    if problems:
        raise DataError(
            f"{domain.name}: images and labels do not pair up:\n  "
            + "\n  ".join(problems)
            + "\nName each label file like its image (case7.nii.gz or case7_gt.nii.gz), or move "
            "what is extra away."
        )
