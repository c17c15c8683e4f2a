"""Running modalshift in a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

MAIN = "from modalshift.cli.main import main; main()"


@contextmanager
def python(code, *arguments, **variables):
    """A Python process with piped text streams, which never outlives the block."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    root = Path(__file__).parents[1]
    with subprocess.Popen(command, text=True, env=environment, cwd=root, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(code, *arguments):
    with python(code, *arguments) as process:
        out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return out
