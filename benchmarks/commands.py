"""How long whole commands take, beside starting Python with torch.

python benchmarks/commands.py RUN SCAN
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness

REPEATS = 5


def seconds(*arguments: object) -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("scan", type=Path)
    options = parser.parse_args()

    with TemporaryDirectory() as folder:
        predict = ("predict", options.run, options.scan, "-o", folder, "--overwrite")
        commands = {
            "import torch": ("-c", "import torch"),
            "--help": ("-m", "modalshift", "--help"),
            "predict": ("-m", "modalshift", *predict),
        }
        # In turns, so that a busy moment slows all alike.
        rounds = [{name: seconds(*each) for name, each in commands.items()} for _ in range(REPEATS)]
    figures = {name: round(median(each[name] for each in rounds), 2) for name in commands}
    rows = [[name, each, f"{each / figures['import torch']:.2f}"] for name, each in figures.items()]
    print(harness.table(["Command", "Seconds", "Against import torch"], rows))
    harness.record("commands", figures)


if __name__ == "__main__":
    main()
