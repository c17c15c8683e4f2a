"""SEG and RTSTRUCT files: their regions' names, and the scan that they were drawn on."""

from dataclasses import dataclass, field
from pathlib import Path

from modalshift.core.errors import DataError
from modalshift.core.volume import Volume
from modalshift.io.dicom.parsing import Parsed, Tags, guarded, parse_whole
from modalshift.io.dicom.stack import Stack
from modalshift.io.scan import Regions, Scan

_FORMATS = {
    "1.2.840.10008.5.1.4.1.1.66.4": "SEG",
    "1.2.840.10008.5.1.4.1.1.66.7": "SEG",  # stored as a label map
    "1.2.840.10008.5.1.4.1.1.481.3": "RTSTRUCT",
}


def _format(parsed: Parsed) -> str:
    return _FORMATS.get(parsed.sop_class) or parsed.tags.text("Modality")


def is_contour_file(parsed: Parsed) -> bool:
    return _format(parsed) in ("SEG", "RTSTRUCT")


@dataclass(frozen=True, kw_only=True)
class ContourFile:
    path: Path
    names: tuple[str, ...] = ()

    @classmethod
    def open(cls, path: Path) -> "ContourFile":
        return cls(path=path)
