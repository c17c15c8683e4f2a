"""A process that `train --devices N` starts beside its own."""

import sys
from contextlib import suppress
from pathlib import Path

from modalshift.training.following import follow
from modalshift.training.joining import join_locally
from modalshift.training.team import LostProcessError
from modalshift.training.trainer import DivergedError

if __name__ == "__main__":
    kind, rank, size, meeting = sys.argv[1:]
    print("ready", flush=True)
    # The first process meets both of these too, and reports them.
    with (
        suppress(LostProcessError, DivergedError),
        join_locally(kind, int(rank), int(size), Path(meeting)) as team,
    ):
        follow(team)
