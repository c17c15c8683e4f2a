"""Fixtures that every test may use."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from modalshift.cli.main import main

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("repeatable")


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture(scope="session")
def real_data():
    """The folder of public scans. A test that takes it is skipped where the folder is absent."""
    beside_checkout = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("MODALSHIFT_DATA") or beside_checkout)
    if not folder.is_dir():
        pytest.skip("no real scans: set MODALSHIFT_DATA to their folder")
    return folder


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: `status, out, err = cli("check", study)`."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    yield run
    logging.getLogger("modalshift").handlers.clear()
