"""One DICOM file's header, read by content and within limits."""

import io
import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import Dataset
from pydicom.datadict import DicomDictionary, keyword_dict
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import read_dataset
from pydicom.tag import BaseTag
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian, ImplicitVRLittleEndian

from modalshift.core.errors import DataError

# A few deflated bytes can stand for gigabytes, so what they may unpack to is limited.
MAX_INFLATED_HEADER = 32 << 20
MAX_INFLATED_ITEMS = 500_000
# Real headers have a few hundred elements outside sequences; a run of zeros parses as millions.
MAX_ELEMENTS = 20_000

_PREAMBLE = 132
UNDEFINED_LENGTH = 0xFFFFFFFF
FLOAT_PIXELS = {0x7FE00008: "f4", 0x7FE00009: "f8"}
_PIXEL_TAGS = {*FLOAT_PIXELS, 0x7FE00010}
# GE tells magnitude, phase, real and imaginary images apart by a private tag alone.
_TAGS = keyword_dict | {"GEImageComponent": 0x0043102F}
_ITEM = b"\xfe\xff\x00\xe0"
_END_OF_ITEMS = b"\xfe\xff\xdd\xe0"


class Tags:
    """A dataset's values by keyword. One that is missing, blank or malformed counts as absent.

    A look-up through pydicom costs some 30 microseconds, which would be most of the time that
    listing a folder takes. Here numbers are split from their text and other values are cached.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._elements = {int(element.tag): element for element in dataset.values()}

    def __contains__(self, keyword: str) -> bool:
        return _TAGS[keyword] in self._elements

    def text(self, keyword: str) -> str:
        """Several values are joined by backslashes, as in the file."""
        tag = _TAGS[keyword]
        element = self._elements.get(tag)
        if element is None or element.value is None:
            return ""
        if not isinstance(element, RawDataElement):
            return _joined(element.value)
        if DicomDictionary.get(tag, "?")[0] in ("CS", "DS", "IS", "TM", "UI"):
            return element.value.decode("latin-1").strip("\0 ")
        known = self.dataset.original_character_set
        encodings = (known,) if isinstance(known, str) else tuple(known)
        return _decoded(tag, element.VR, element.value, element.is_little_endian, encodings)

    def numbers(self, keyword: str) -> tuple[float, ...]:
        text = self.text(keyword)
        try:
            values = tuple(map(float, text.replace(",", ".").split("\\"))) if text else ()
        except ValueError:
            return ()
        return values if all(map(math.isfinite, values)) else ()

    def number(self, keyword: str, default: float = 0) -> float:
        values = self.numbers(keyword)
        return values[0] if values else default

    def items(self, keyword: str) -> list["Tags"]:
        return [Tags(item) for item in self.dataset[keyword].value] if keyword in self else []

    def item(self, keyword: str) -> "Tags | None":
        """The first item of a sequence."""
        return next(iter(self.items(keyword)), None)


@lru_cache(maxsize=1024)
def _decoded(tag: int, vr: Any, value: bytes, little: bool, encodings: tuple[str, ...]) -> str:
    raw = RawDataElement(BaseTag(tag), vr, len(value), value, 0, vr is None, little)
    try:
        return _joined(convert_raw_data_element(raw, encoding=list(encodings)).value)
    except Exception:
        return ""


def _joined(value: Any) -> str:
    if isinstance(value, bytes):  # a 16-bit number whose sign the file does not state
        return str(int.from_bytes(value[:2], "little"))
    several = hasattr(value, "append")
    return "\\".join(map(str, value)) if several else str(value).strip("\0 ")


@dataclass(frozen=True, slots=True)
class PixelData:
    """Where a file keeps its pixels.

    Attributes:
        syntax: The transfer syntax UID.
        start: Bytes into the file or, in a deflated file, into the inflated stream.
        length: In bytes, or `UNDEFINED_LENGTH` for compressed frames.
        deflated_from: Where in the file a deflated stream begins.
    """

    path: Path
    syntax: str
    tag: int
    start: int
    length: int
    deflated_from: int | None

    @contextmanager
    def open(self, needed: int) -> Iterator[BinaryIO]:
        """A stream at the first pixel. No more than `needed` bytes of pixels are inflated."""
        with self.path.open("rb") as file:
            stream: BinaryIO = file
            if self.deflated_from is not None:
                file.seek(self.deflated_from)
                stream = io.BytesIO(_inflated(file, self.start + needed))
            stream.seek(self.start)
            yield stream


@dataclass(frozen=True)
class Parsed:
    """A header. `cut_short` is set where the file ends before what it declares."""

    tags: Tags
    sop_class: str
    pixels: PixelData | None
    cut_short: bool


@contextmanager
def guarded(path: Path) -> Iterator[None]:
    """Report whatever a damaged file makes pydicom raise as a `DataError`.

    Its warnings and messages quote header values, which may name the patient, so none is kept.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (DataError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise DataError(f"{path}: {error.strerror}") from None
        raise damaged(path) from None


def damaged(path: Path) -> DataError:
    return DataError(f"{path} is damaged or only half copied. Copy it again, or remove it.")


def parse(path: Path, keywords: tuple[str, ...] | None = None) -> Parsed | None:
    """The header, or only its `keywords`; None where the file is not DICOM. Use under `guarded`."""
    with path.open("rb") as file:
        start = _start_of_tags(file.read(_PREAMBLE))
        if start is None:
            return None
        file.seek(start)
        meta = _read_meta(file)
        syntax = meta.text("TransferSyntaxUID")
        stream: BinaryIO = file
        deflated_from = file.tell() if syntax == DeflatedExplicitVRLittleEndian else None
        if deflated_from is not None:
            stream = _inflated_header(file)
        tags, watch = _read_tags(stream, syntax, keywords)
        sop_class = tags.text("SOPClassUID") or meta.text("MediaStorageSOPClassUID")
        if not start and not sop_class.startswith("1.") and not tags.text("Modality").isalpha():
            return None
        if watch.tag not in _PIXEL_TAGS:
            if deflated_from is not None and watch.size >= MAX_INFLATED_HEADER:
                raise _bomb(path)
            return Parsed(tags, sop_class, None, watch.overrun or not watch.count)
        syntax = syntax or ImplicitVRLittleEndian
        pixels = PixelData(path, syntax, watch.tag, watch.start, watch.length, deflated_from)
        if watch.length == UNDEFINED_LENGTH:
            return Parsed(tags, sop_class, pixels, not _fragments_end(stream, watch.start))
        return Parsed(tags, sop_class, pixels, watch.overrun and watch.size != MAX_INFLATED_HEADER)


def parse_whole(path: Path) -> Parsed:
    """The whole header of a file that has been found to be DICOM. Use under `guarded`."""
    parsed = parse(path)
    if parsed is None or parsed.cut_short:
        raise damaged(path)
    return parsed


def _read_meta(file: BinaryIO) -> Tags:
    try:
        return Tags(read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2))
    except Exception:
        # Nothing after it can be trusted, so the file reads as one that ends here.
        file.seek(0, io.SEEK_END)
        return Tags(Dataset())


def _read_tags(
    stream: BinaryIO, syntax: str, keywords: tuple[str, ...] | None
) -> tuple[Tags, "_Watch"]:
    start = stream.tell()
    implicit, little = syntax in ("", ImplicitVRLittleEndian), syntax != ExplicitVRBigEndian
    wanted = _tag_numbers(keywords) if keywords else None

    def read(watch: _Watch) -> tuple[Tags, _Watch]:
        return Tags(
            read_dataset(stream, implicit, little, None, watch, specific_tags=wanted)
        ), watch

    watch = _Watch(stream, MAX_ELEMENTS)
    try:
        return read(watch)
    except Exception:
        # What comes before the damage tells which series the file belongs to.
        stream.seek(start)
        return read(_Watch(stream, watch.count - 1))


class _Watch:
    """Tells pydicom to stop at the pixels, or at an element that the file is too short for."""

    def __init__(self, stream: BinaryIO, most: int) -> None:
        self._tell, self._most = stream.tell, most
        here = stream.tell()
        self.size = stream.seek(0, io.SEEK_END)
        stream.seek(here)
        self.count = self.tag = self.start = self.length = 0
        self.overrun = False

    def __call__(self, tag: int, _vr: str | None, length: int) -> bool:
        self.count += 1
        self.tag, self.start, self.length = int(tag), self._tell(), length
        too_long = length != UNDEFINED_LENGTH and self.start + length > self.size
        self.overrun = too_long or self.count > self._most
        return self.overrun or self.tag in _PIXEL_TAGS


def _start_of_tags(head: bytes) -> int | None:
    if head[128:] == b"DICM":
        return _PREAMBLE
    if head[:4] == b"DICM":
        return 4
    # Without a preamble a file opens with one of the first few elements of group 2 or 8.
    bare = len(head) == _PREAMBLE and head[:2] in (b"\2\0", b"\x08\0") and head[3] == 0
    return 0 if bare else None


@cache
def _tag_numbers(keywords: tuple[str, ...]) -> list[Any]:
    return [_TAGS[keyword] for keyword in keywords]


def _fragments_end(stream: BinaryIO, start: int) -> bool:
    """Whether the chain of compressed fragments reaches its closing mark."""
    stream.seek(start)
    while len(item := stream.read(8)) == 8 and item[:4] == _ITEM:
        stream.seek(struct.unpack("<L", item[4:])[0], io.SEEK_CUR)
    return item[:4] == _END_OF_ITEMS


def _inflated(file: BinaryIO, limit: int) -> bytes:
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), limit)


def _inflated_header(file: BinaryIO) -> BinaryIO:
    data = _inflated(file, MAX_INFLATED_HEADER)
    if data.count(_ITEM) > MAX_INFLATED_ITEMS:
        raise _bomb(file.name)
    return io.BytesIO(data)


def _bomb(path: object) -> DataError:
    return DataError(
        f"{path}: its deflated header unpacks to more than the limit of "
        f"{MAX_INFLATED_HEADER >> 20} MB or {MAX_INFLATED_ITEMS:,} items"
    )
