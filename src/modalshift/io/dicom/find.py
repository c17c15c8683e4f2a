"""What a heap of files holds in DICOM, from headers alone."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.uid import UID

from modalshift.core.errors import DataError
from modalshift.core.volume import Volume
from modalshift.io.dicom import contours, slices
from modalshift.io.dicom.contours import ContourFile, contour_format
from modalshift.io.dicom.grouping import series_key, stacks_of
from modalshift.io.dicom.parsing import PREAMBLE, Parsed, damaged, guarded, parse
from modalshift.io.dicom.pixels import Pixels
from modalshift.io.dicom.reading import read_stack
from modalshift.io.dicom.slices import (
    Series,
    Slice,
    Unplaced,
    series_of,
    short_hash,
    slices_of,
)
from modalshift.io.dicom.stack import Stack
from modalshift.io.scan import Scan, UnevenSlices, check_size, orientation_of

_KEYWORDS = slices.KEYWORDS + contours.KEYWORDS
_SCOUTS = {"LOCALIZER", "SCOUT", "TOPOGRAM"}
_VOLUMETRIC = {"CT", "MR", "PT", "NM"}
_RESAMPLE = (
    'Add the missing files, or resample from the true positions with uneven_slices = "resample".'
)


@dataclass(frozen=True)
class DicomFindings:
    """`skipped` holds a file or a series, and why it is neither a scan nor contours."""

    scans: list[Scan] = field(default_factory=list)
    contours: list[ContourFile] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class _Fault:
    """An image file that cannot be used, with as much of its identity as could be read."""

    path: Path
    message: str
    series: Series | None = None
    instance: str = ""


def find_dicom(files: Iterable[Path]) -> DicomFindings:
    """Sort `files` into scans and contour files. Those that are not DICOM are passed over."""
    survey = _Survey()
    for path in sorted(set(files), key=str):
        survey.add(path)
    return survey.findings()


class _Survey:
    def __init__(self) -> None:
        self._found = DicomFindings()
        self._slices: list[Slice] = []
        self._faults: list[_Fault] = []
        self._stubs: list[Path] = []

    def _skip(self, what: object, reason: str) -> None:
        self._found.skipped.append((str(what), reason))

    def add(self, path: Path) -> None:
        try:
            with guarded(path):
                if parsed := parse(path, _KEYWORDS):
                    self._sort(path, parsed)
                elif path.stat().st_size < PREAMBLE:
                    self._stubs.append(path)
        except DataError as error:
            self._faults.append(_Fault(path, str(error)))

    def _sort(self, path: Path, parsed: Parsed) -> None:
        tags = parsed.tags
        kind = UID(parsed.sop_class).name
        if format := contour_format(parsed):
            self._found.contours.append(ContourFile.of(path, format, parsed))
        elif _SCOUTS.intersection(tags.text("ImageType").upper().split("\\")):
            self._skip(path, "a localizer")
        elif tags.text("Modality") in ("RTDOSE", "RTIMAGE"):
            self._skip(path, f"not a scan ({tags.text('Modality')})")
        elif (
            parsed.pixels is None and "Image Storage" not in kind and (kind or not parsed.cut_short)
        ):
            self._skip(path, f"not an image ({kind})" if " " in kind else "not an image")
        elif tags.number("SamplesPerPixel") > 1 or "COLOR" in tags.text(
            "PhotometricInterpretation"
        ):
            self._skip(path, "a colour picture")
        else:
            self._add_image(path, parsed)

    def _add_image(self, path: Path, parsed: Parsed) -> None:
        tags = parsed.tags
        try:
            if parsed.cut_short or parsed.pixels is None:
                raise damaged(path)
            pixels = Pixels.of(tags, parsed.pixels)
            if problem := pixels.problem:
                raise DataError(problem)
            if "MOSAIC" in tags.text("ImageType"):
                raise DataError(f"{path} is a mosaic of slices. Convert it to NIfTI with dcm2niix.")
            self._slices += slices_of(tags, parsed.sop_class, pixels)
            return
        except Unplaced as error:
            capture = "Secondary Capture" in UID(parsed.sop_class).name
            if capture or tags.text("Modality") not in _VOLUMETRIC:
                return self._skip(path, f"a picture that {error}")
            message = f"{path} {error}. Export the series again."
        except DataError as error:
            message = str(error)
        series = series_of(tags)
        known = series.uid or "Rows" in tags
        self._faults.append(
            _Fault(path, message, series if known else None, tags.text("SOPInstanceUID"))
        )

    def findings(self) -> DicomFindings:
        stacks = stacks_of(self._slices, self._skip)
        blamed, orphans = self._blame(stacks)
        names: Counter[str] = Counter()

        def unique(name: str) -> str:
            names[name] += 1
            return name if names[name] == 1 else f"{name}-{names[name]}"

        for stack in sorted(stacks, key=_listing_order):
            self._found.scans.append(
                _scan(
                    stack, unique(_name(stack.first.series, stack.fingerprint)), blamed.get(stack)
                )
            )
        for faults in orphans:
            self._found.scans.append(_failed_scan(faults, unique(_orphan_name(faults[0]))))
        self._found.skipped[:] = dict.fromkeys(self._found.skipped)
        return self._found

    def _blame(self, stacks: list[Stack]) -> tuple[dict[Stack, str], list[list[_Fault]]]:
        """The stacks that faulty files may belong to, and the faults that belong to none.

        A file that ends before it names its series is matched by its folder and its name.
        """
        if not self._faults and not self._stubs:
            return {}, []
        owners: dict[Hashable, set[Stack]] = defaultdict(set)
        for stack in stacks:
            for each in stack:
                folder = each.path.parent
                for key in (series_key(each.series, folder), _name_pattern(each.path), folder):
                    owners[key].add(stack)
        sound = Counter(each.sop_instance for each in self._slices if not each.frame)
        stubs = [path for path in self._stubs if _name_pattern(path) in owners]
        blamed: dict[Stack, str] = {}
        orphans: dict[Hashable, list[_Fault]] = defaultdict(list)
        for fault in self._faults + [_Fault(path, str(damaged(path))) for path in stubs]:
            folder = fault.path.parent
            if fault.instance and sound[fault.instance] == 1:
                self._skip(fault.path, "a damaged copy of a sound file")
                continue
            key = series_key(fault.series, folder) if fault.series else _name_pattern(fault.path)
            suspects = owners.get(key) or (None if fault.series else owners.get(folder))
            if suspects:
                blamed.update({stack: fault.message for stack in suspects if stack not in blamed})
            else:
                orphans[key].append(fault)
        return blamed, list(orphans.values())


def _name_pattern(path: Path) -> Hashable:
    return path.parent, re.sub(r"\d+", "0", path.name)


def _listing_order(stack: Stack) -> tuple[object, ...]:
    first = stack.first
    return str(first.path.parent), first.series.number or 0, first.contrast, str(first.path)


def _name(series: Series, fingerprint: str) -> str:
    """Such as `mr-s401-3fa92c1e`. Free text is left out, since it may name the patient."""
    modality = series.modality.lower() if re.fullmatch("[A-Z]{1,8}", series.modality) else "dicom"
    number = "" if series.number is None else f"-s{abs(series.number)}"
    return f"{modality}{number}-{fingerprint[:8]}"


def _orphan_name(fault: _Fault) -> str:
    series = fault.series or Series("", "", "", "", "", None, "")
    return _name(series, short_hash(series.uid or fault.path.name))


def _place(files: tuple[Path, ...], series: Series | None) -> str:
    if len(files) == 1:
        return str(files[0])
    try:
        folder = os.path.commonpath({path.parent for path in files}) or "."
    except ValueError:
        folder = str(files[0].parent)
    return (
        folder if series is None or series.number is None else f"{folder} (series {series.number})"
    )


def _patient(series: Series | None, fallback: str) -> str:
    if series is None:
        return fallback
    return series.patient or short_hash(series.study or series.frame_of_reference or fallback)


def _scan(stack: Stack, name: str, fault: str | None) -> Scan:
    first, geometry = stack.first, stack.geometry
    files = tuple(dict.fromkeys(each.path for each in stack))
    fault = fault or stack.problem
    try:
        check_size((*geometry.shape, stack.frames))
    except DataError as error:
        fault = str(error)
    problem = fault or (stack.unevenness and f"{stack.unevenness}. {_RESAMPLE}")

    def load(uneven_slices: UnevenSlices) -> Volume:
        if fault or (problem and uneven_slices != "resample"):
            raise DataError(problem)
        return read_stack(stack)

    x, y, z = map(float, geometry.spacing)
    return Scan(
        name=name,
        files=files,
        source=_place(files, first.series),
        patient=_patient(first.series, name),
        format="dicom",
        load=load,
        modality=first.series.modality or None,
        description=first.series.description,
        image_type=tuple(filter(None, first.contrast.image_type.split("\\"))),
        orientation=orientation_of(first.plane.normal),
        echo_time=first.contrast.echo_time or None,
        number=first.series.number,
        shape=(*geometry.shape[:2], len(stack.places)),
        spacing=(x, y, z),
        frames=stack.frames,
        problem=problem,
        details=stack,
    )


def _failed_scan(faults: list[_Fault], name: str) -> Scan:
    """A series of which no file can be used. It is listed, so that it fails instead of vanishing."""
    series, problem = faults[0].series, faults[0].message
    files = tuple(fault.path for fault in faults)

    def load(uneven_slices: UnevenSlices) -> Volume:
        raise DataError(problem)

    return Scan(
        name=name,
        files=files,
        source=_place(files, series),
        patient=_patient(series, name),
        format="dicom",
        load=load,
        modality=(series.modality or None) if series else None,
        description=series.description if series else "",
        number=series.number if series else None,
        problem=problem,
    )
