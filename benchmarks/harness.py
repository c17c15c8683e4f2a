"""What the benchmarks share: run a command as a user would, score a run, and record figures."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import modalshift
from modalshift.core.files import write_text
from modalshift.core.run import Run
from modalshift.core.study import load_study
from modalshift.metrics.evaluation import Evaluation

HERE = Path(__file__).parent


def parser(description: str) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("data", type=Path, help="a folder with TASK/study.toml for each task")
    options.add_argument("--work", type=Path, default=HERE / "runs", help="where runs are kept")
    options.add_argument("--device", default="cpu")
    return options


@dataclass(frozen=True)
class Experiment:
    """Parsed options that name a task, and a budget in `--minutes` or else `--steps`."""

    options: argparse.Namespace

    @property
    def study(self) -> Path:
        return self.options.data / self.options.task / "study.toml"

    @property
    def budget(self) -> tuple[float, str]:
        minutes = self.options.minutes
        return (minutes, "minutes") if minutes else (self.options.steps, "steps")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float


def command(*arguments: object) -> Cost:
    """Run `modalshift` in a process of its own, and measure the whole process."""
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "modalshift", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"modalshift {arguments[0]} failed")
    per_mb = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    return Cost(round(time.monotonic() - started, 2), round(usage.ru_maxrss / per_mb))


def score(run: Path, study: Path, *, tuning: bool = False) -> dict[str, Evaluation]:
    """Each target's scores on the study's tests, or with `tuning` on `truth/DOMAIN-tune`."""
    loaded, scores = load_study(study), {}
    for name, test in loaded.tests.items():
        images, truth = test.images, test.labels
        if tuning:
            images, truth = loaded.domains[name].images, study.parent / "truth" / f"{name}-tune"
        masks = run / "masks" / (f"{name}-tune" if tuning else name)
        modalshift.predict(run, images, masks, domain=name)
        scores[name] = modalshift.evaluate(masks, truth, study=study)
    return scores


def train_and_score(study: Path, run: Path, *options: object, tuning: bool = False) -> dict:
    """Train through the command line, unless that was done before, and score the result."""
    cost_file = run / "cost.json"
    if not cost_file.exists():
        cost = command("train", study, "-o", run, "--resume", *options)
        write_text(cost_file, json.dumps(vars(cost)))
    domains = {
        name: {
            "dice": round(100 * result.mean_dice, 2),
            "structures": {
                structure: {
                    "dice": round(100 * each.dice.mean, 2),
                    "assd_mm": round(each.assd_mm.mean, 2),
                }
                for structure, each in result.summaries.items()
            },
        }
        for name, result in score(run, study, tuning=tuning).items()
    }
    trained = Run(run).record
    taken = {"seconds_to_model": trained.seconds, "steps": sum(trained.steps_taken)}
    return {**json.loads(cost_file.read_text()), **taken, "domains": domains}


def record(name: str, figures: object) -> None:
    """Save figures as `results/NAME.json`, with the machine that gave them."""
    processor = platform.processor()
    if Path("/proc/cpuinfo").exists():
        named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        processor = named[1] if named else processor
    content = {"processor": processor, "cores": os.cpu_count(), "figures": figures}
    write_text(HERE / "results" / f"{name}.json", json.dumps(content, indent=1) + "\n")


def table(header: list[str], rows: list[list[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
