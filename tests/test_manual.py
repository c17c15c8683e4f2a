"""The manual's examples run, and its tables tell the truth."""

import re
import shlex
from functools import reduce
from pathlib import Path

import pytest

from modalshift.methods.registry import settings_for

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_tutorial_and_the_array_example_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("index.md", "sh")).splitlines():
        words = shlex.split(line.replace("--minutes 1", "--steps 10"))[1:]
        status, _, err = cli(*words, *(["--steps", "10"] if words[0] == "demo" else []))
        assert status == 0, f"{line}\n{err}"
    names = {}
    exec(*blocks("commands.md", "python"), names)
    assert names["mask"].array.shape == names["scan"].shape


@pytest.mark.parametrize("method", ["self-training", "disentangler"])
def test_the_listed_defaults_are_the_real_ones(method):
    page = (DOCS / f"{method}.md").read_text("utf-8")
    listed = re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", page, re.MULTILINE)
    settings = settings_for(method, None, {})
    assert len(listed) >= 5
    for key, default in listed:
        assert str(reduce(getattr, key.split("."), settings)).lower() == default, key
