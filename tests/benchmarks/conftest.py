"""What the tests of the benchmark scripts share."""

from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def script(monkeypatch, tmp_path, cli):
    """Imports a script, which then trains in this process and writes under `tmp_path`."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    harness = import_module("harness")

    def command(*arguments):
        outcome = cli(*arguments)
        assert outcome.status == 0, outcome.stderr
        return harness.Cost(0, 0)

    monkeypatch.setattr(harness, "HERE", tmp_path)
    monkeypatch.setattr(harness, "command", command)
    return import_module
