"""What the benchmarks share: run a command as a user would, score a run, and record figures."""

import argparse
import compileall
import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile, gettempdir
from typing import Any

from filelock import FileLock

import modalshift
from modalshift.core.files import write_text
from modalshift.core.run import Plans, Run
from modalshift.core.study import load_study
from modalshift.methods.registry import settings_for
from modalshift.metrics.evaluation import Evaluation
from modalshift.study.data import StudyData

HERE = Path(__file__).parent
OWN_TERMS = {"randomise": False, "pseudo_labels": False}
Outcome = tuple[object, str]  # an experiment's figures, and Markdown


def parser(description: str, *, data: bool = True) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--work", type=Path, default=HERE / "runs", help="where runs are kept")
    if data:
        options.add_argument("data", type=Path, help="a folder with TASK/study.toml for each task")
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

    def plan_file(self, effort: float, side: int | None = None) -> Path:
        """One plan for all runs, since `train` gives a quicker device or a longer run finer pixels.

        With a `side`, the last stage has whole, square slices of that many pixels.
        """
        name = f"{self.options.task}-plan-{effort:g}{f'-{side}' if side else ''}.json"
        if not (file := self.options.work / name).exists():
            *coarse, plan = StudyData(load_study(self.study)).plans(effort)
            if side:
                spacing = round(plan.spacing * max(plan.patch) / side, 3)
                grid = {"spacing": spacing, "patch": (side, side), "crop": None}
                plan = plan.model_copy(update=grid)
            write_text(file, Plans(stages=(*coarse, plan)).model_dump_json())
        return file

    def run(
        self,
        method: str,
        preset: str | None = None,
        changes: Mapping[str, Any] = OWN_TERMS,
        *,
        study: Path | None = None,
        seed: int = 0,
        tuning: bool = False,
    ) -> dict:
        """Train and score one variant, in a folder named by all that decides it."""
        study, (amount, unit), device = study or self.study, self.budget, self.options.device
        asked = settings_for(method, preset, changes), str(study.resolve()), seed, self.budget
        name = f"{method}-{hashlib.sha256(repr((asked, device)).encode()).hexdigest()[:10]}"
        flags = ["--method", method, "--seed", seed, f"--{unit}", amount, "--device", device]
        flags += ["--no-report", *(["--preset", preset] if preset else [])]
        flags += [f"--set={key}={json.dumps(value)}" for key, value in changes.items()]
        figures = train_and_score(study, self.options.work / name, *flags, tuning=tuning)
        return {"run": name, **figures}


@dataclass(frozen=True)
class Cost:
    """Of a whole process. `unmapped_mb` is its peak without mapped files, and 0 except on Linux."""

    seconds: float
    peak_mb: float
    cpu_seconds: float = 0
    unmapped_mb: float = 0


def measure(*arguments: object, environment: Mapping[str, object] | None = None) -> Cost:
    """Run a program and measure it. Its output joins standard error, away from the tables."""
    _compile_package()
    words = [*map(str, arguments)]
    variables = os.environ | {name: str(value) for name, value in (environment or {}).items()}
    with NamedTemporaryFile() as file:
        timed = [sys.executable, Path(__file__).with_name("speed_stopwatch.py"), file.name, *words]
        if subprocess.run(timed, env=variables, stdout=2).returncode:
            raise SystemExit(f"failed: {shlex.join(words)}")
        return Cost(**json.load(file))


@cache
def _compile_package() -> None:
    """As installing a wheel does, so that a checkout is not timed compiling its source."""
    compileall.compile_dir(Path(modalshift.__file__).parent, quiet=2)


def command(*arguments: object) -> Cost:
    """Run `modalshift` in a process of its own, and measure the whole process."""
    return measure(sys.executable, "-m", "modalshift", *arguments)


def kept(folder: Path, work: Callable[[Path], Any]) -> Any:
    """What `work` returned for `folder`. Unless it once finished, it runs in an emptied one."""
    file = folder / "figures.json"
    if not file.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write_text(file, json.dumps(work(folder)))
    return json.loads(file.read_text())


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


def summary(scores: Mapping[str, Evaluation]) -> dict:
    """By target, the mean Dice and each structure's figures. Dice is in points of 100."""
    return {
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
        for name, result in scores.items()
    }


def train_and_score(study: Path, run: Path, *options: object, tuning: bool = False) -> dict:
    """Train through the command line, unless that was done before, and score the result."""
    cost_file = run / "cost.json"
    if not cost_file.exists():
        cost = command("train", study, "-o", run, "--resume", *options)
        write_text(cost_file, json.dumps(vars(cost)))
    domains = summary(score(run, study, tuning=tuning))
    trained = Run(run).record
    taken = {"seconds_to_model": trained.seconds, "steps": sum(trained.steps_taken)}
    return {**json.loads(cost_file.read_text()), **taken, "domains": domains}


def record(name: str, figures: object) -> None:
    """Save figures as `results/NAME.json`, with the processor and the cores that gave them."""
    processor = platform.processor()
    if Path("/proc/cpuinfo").exists():
        named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        processor = named[1] if named else processor
    cores = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count())
    content = {"processor": processor, "cores": cores, "figures": figures}
    write_text(HERE / "results" / f"{name}.json", json.dumps(content, indent=1) + "\n")


def recorded(name: str) -> dict:
    file = HERE / "results" / f"{name}.json"
    return json.loads(file.read_text())["figures"] if file.exists() else {}


def record_part(name: str, key: str, figure: object) -> None:
    """Put one figure in `results/NAME.json`, to which other processes may be adding."""
    with FileLock(Path(gettempdir(), f"modalshift-{name}.lock")):
        record(name, dict(sorted((recorded(name) | {key: figure}).items())))


def record_once(name: str, key: str, measure: Callable[[], object]) -> None:
    """Add a figure unless it is there, so that work can be shared."""
    if key not in recorded(name):
        record_part(name, key, measure())


def quickest_precision(device: str) -> str:
    """The option for a budget in steps, which otherwise trains in float32."""
    from modalshift.training.devices import choose_device  # which imports torch
    from modalshift.training.fitting.pace import has_bf16

    return f"--set=precision={'bf16' if has_bf16(choose_device(device)) else 'float32'}"


def table(header: list[str], rows: list[list[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def put_table(page: Path, marker: str, table: str) -> None:
    """Replace the table after `<!-- marker -->` and an empty line in a page of the manual."""
    pattern = rf"(<!-- {marker} -->\n\n)(\|.*\n)*"
    write_text(page, re.sub(pattern, lambda found: f"{found[1]}{table}\n", page.read_text()))
