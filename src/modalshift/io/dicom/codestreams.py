"""Checks on a compressed frame before a decoder written in C sees it.

A decoder sets memory aside by the size that the frame itself declares, and GDCM's ends the whole
process on a malformed JPEG header. Each check raises ValueError.
"""

import re
import struct

_START, _END = b"\xff\xd8", b"\xff\xd9"
_LOSSLESS, _HUFFMAN_TABLES, _SCAN, _JPEG_LS = 0xC3, 0xC4, 0xDA, 0xF7
_FRAME_HEADERS = (0xC0, 0xC1, _LOSSLESS, _JPEG_LS)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("malformed compressed frame")


def check_jpeg_2000(frame: bytes, rows: int, columns: int) -> None:
    """One component of the stated size (ISO 15444-1, A.5.1), and an end mark."""
    start = frame.index(b"\xff\x4f\xff\x51")
    right, bottom, left, top = struct.unpack_from(">4L", frame, start + 8)
    (components,) = struct.unpack_from(">H", frame, start + 40)
    _require((bottom - top, right - left, components) == (rows, columns, 1))
    _require(_END in frame[-16:])


def check_jpeg(frame: bytes, rows: int, columns: int, bits: int) -> None:
    """Sound marker segments (ITU-T T.81, B.2, and T.87), and an end mark."""
    _require(frame.startswith(_START))
