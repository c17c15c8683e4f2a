"""Choosing where to train, and setting up a CPU for it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from modalshift.core.errors import UsageError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(asked: str) -> torch.device:
    """The device named, or for "auto" a CUDA or Apple GPU where there is one."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if asked == "auto":
        return torch.device(next(kind for kind, found in present.items() if found))
    kind, _, index = asked.lower().partition(":")
    if kind not in present or (index and not index.isdecimal()):
        raise UsageError(f"--device takes auto, cpu, mps, cuda or cuda:N, not '{asked}'")
    if not present[kind] or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise UsageError(f"torch finds no device '{asked}' here; try --device cpu")
    return torch.device(asked.lower())


@contextmanager
def without_denormals() -> Iterator[None]:
    """Tiny numbers otherwise slow a CPU several times over."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def keep_freed_memory() -> None:
    """Stop glibc from giving each step's buffers back, only to fault them in again at the next.

    That took a fifth of a step. The change lasts as long as the process.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
