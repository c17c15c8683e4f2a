"""What must not follow the networks into a lower precision."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def in_float32() -> Iterator[None]:
    """Suspend autocast, as a block or a decorator. bf16 would misplace a pixel by half of one."""
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield
