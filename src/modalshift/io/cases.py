"""A domain's scans, each paired with its labels."""

import logging
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from modalshift.core.errors import DataError
from modalshift.core.labels import Labels
from modalshift.core.structures import Structures, name_key
from modalshift.core.study import Domain
from modalshift.core.volume import Volume
from modalshift.io.find import Findings, chosen_scans, survey
from modalshift.io.label_reader import LabelReader
from modalshift.io.label_set import LabelSet, in_time, side_by_side
from modalshift.io.label_sets import find_label_sets, pair_label_sets, region_keys
from modalshift.io.names import frame_name, some
from modalshift.io.pairing import Pairing, pair_by_name
from modalshift.io.scan import Scan
from modalshift.io.walk import walk

__all__ = ["Case", "LabelReader", "LabelSet", "find_cases", "find_label_sets", "pair_label_sets"]

log = logging.getLogger(__name__)

_BY_NAME = (
    "Give each image one label file, named like it (case7.nii.gz or case7_gt.nii.gz), and move "
    "what is extra away. A domain has one channel, so of nnU-Net's images keep those ending _0000."
)
_BY_REFERENCE = (
    "A SEG or RTSTRUCT goes with the series that it was drawn on, and other labels with the folder "
    "or case that they are named for. Choose among series with the domain's `series` filter "
    "(`modalshift scan` lists them), and move rival or stray labels away."
)


@dataclass(frozen=True, eq=False)
class Case:
    """One scan of a domain, with its labels or corrections if it has any."""

    scan: Scan
    labels: LabelSet | None
    domain: Domain = field(repr=False)
    reader: LabelReader = field(repr=False)

    @property
    def name(self) -> str:
        return self.scan.name

    @property
    def files(self) -> tuple[Path, ...]:
        return self.scan.files + (self.labels.files if self.labels else ())

    @property
    def labelled(self) -> bool:
        return self.labels is not None

    def read(self) -> list[tuple[Volume, Labels | None]]:
        """Each 3D frame with its labels, on the image's grid, or None where nobody drew."""
        image = self.scan.read(uneven_slices=self.domain.uneven_slices)
        frames = replace(image, modality=image.modality or self.domain.modality).frames()
        if self.labels is None:
            return [(frame, None) for frame in frames]
        _, labels = self.reader.read(self.labels, image=image)
        if len(labels) != len(frames):
            raise DataError(
                f"{self.labels.source}: the labels have {len(labels)} frame(s) and the image "
                f"{len(frames)}. Give them as many, empty where nobody drew, or one file per "
                f"frame, named like {self.name}_frame01."
            )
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
    pairing = _pair(scans, _label_sets(domain, structures, findings), structures)
    if unchosen := list(set(findings.scans) - set(scans)):
        pairing.right_alone = _pair(unchosen, pairing.right_alone, structures).right_alone
    _check(pairing, domain, require_labels=require_labels)
    reader = LabelReader(
        structures,
        domain,
        kind="correction" if domain.corrections else "truth",
        expected=len(pairing.pairs),
    )
    labels = dict(pairing.pairs)
    return [Case(scan, labels.get(scan), domain, reader) for scan in scans]


def _label_sets(domain: Domain, structures: Structures, findings: Findings) -> list[LabelSet]:
    folder = domain.labels or domain.corrections
    if folder is None or (domain.corrections and folder.is_dir() and not any(walk(folder))):
        return []
    if folder.exists() and folder.samefile(domain.images):
        return findings.label_sets
    images = [path for scan in findings.scans if scan.format != "dicom" for path in scan.files]
    label_sets = find_label_sets(folder, structures, images=images)
    _refuse_unreadable(label_sets, folder)
    return label_sets


def _refuse_unreadable(found: list[Scan] | list[LabelSet], path: Path) -> None:
    """A folder that is missing or empty comes back as one bad file."""
    if found[0].files == (path,) and found[0].problem and not path.is_file():
        raise DataError(found[0].problem)


def _pair(
    scans: list[Scan], label_sets: list[LabelSet], structures: Structures
) -> Pairing[Scan, LabelSet]:
    """DICOM contours go with DICOM scans by their references, and all else goes by name."""
    by_reference = any(scan.format == "dicom" for scan in scans)
    contours = [each for each in label_sets if each.contour and by_reference]
    named = [each for each in label_sets if not (each.contour and by_reference)]
    if len(scans) == len(named) == 1 and named[0].given:
        return Pairing(pairs=[(scans[0], named[0])])
    pairing = _pair_by_reference(scans, contours, structures)
    strays = pairing.right_alone
    pairing.continue_with(pair_by_name(pairing.left_alone, named))
    pairing.continue_with(_pair_frames(pairing.left_alone, pairing.right_alone))
    pairing.right_alone += strays
    return pairing


def _pair_by_reference(
    scans: list[Scan], contours: list[LabelSet], structures: Structures
) -> Pairing[Scan, LabelSet]:
    pairing: Pairing[Scan, LabelSet] = Pairing()
    drawn_on = defaultdict(list)
    for each in contours:
        referred = [scan for scan in scans if each.contour and each.contour.refers_to(scan)]
        if len(referred) == 1:
            drawn_on[referred[0]].append(each)
        elif referred:
            pairing.ambiguous.append((referred, [each]))
        else:
            pairing.right_alone.append(each)
    wanted = region_keys(structures)
    for scan, sets in drawn_on.items():
        files = Counter(key for each in sets for key in set(map(name_key, each.names)) & wanted)
        if scan.frames == 1 and max(files.values(), default=0) > 1:
            pairing.ambiguous.append(([scan], sets))
        else:
            pairing.pairs.append((scan, side_by_side(sets) if sets[1:] else sets[0]))
    settled = {*drawn_on, *(scan for referred, _ in pairing.ambiguous for scan in referred)}
    pairing.left_alone = [scan for scan in scans if scan not in settled]
    return pairing


def _pair_frames(scans: list[Scan], label_sets: list[LabelSet]) -> Pairing[Scan, LabelSet]:
    """A 4D `case` or `case_4d` takes the 3D labels `case_frame01`, `case_frame02` and so on."""

    def frame_of(scan: Scan, t: int) -> Scan:
        def renamed(name: str) -> str:
            return frame_name(re.sub(r"(?i)[_ .-]4d$", "", name), t)

        place = (*scan.place[:-1], *map(renamed, scan.place[-1:]))
        return replace(scan, name=renamed(scan.name), place=place)

    cines = [scan for scan in scans if scan.frames > 1 and label_sets]
    owners = {frame_of(scan, t): (scan, t) for scan in cines for t in range(scan.frames)}
    by_frame = pair_by_name(list(owners), label_sets)
    drawn: dict[Scan, dict[int, LabelSet]] = defaultdict(dict)
    for frame, labels in by_frame.pairs:
        scan, t = owners[frame]
        drawn[scan][t] = labels
    return Pairing(
        pairs=[(scan, in_time(parts, scan.frames)) for scan, parts in drawn.items()],
        ambiguous=by_frame.ambiguous,
        left_alone=[scan for scan in scans if scan not in drawn],
        right_alone=by_frame.right_alone,
    )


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
        involved = [*pairing.left_alone, *(s for scans, _ in pairing.ambiguous for s in scans)]
        remedy = _BY_REFERENCE if any(scan.format == "dicom" for scan in involved) else _BY_NAME
        lines = "".join(f"\n  {problem}" for problem in problems)
        raise DataError(f"{domain.name}: images and labels do not pair up:{lines}\n{remedy}")
