"""`demo`: the whole job on phantoms, with no download."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from modalshift.core.errors import DataError, UsageError
from modalshift.core.study import Study, load_study
from modalshift.inference.model import load
from modalshift.io.cases import find_cases
from modalshift.metrics.evaluation import Evaluation
from modalshift.metrics.statistics import case_means, median_case
from modalshift.reporting.overlays import save_figure
from modalshift.reporting.side_by_side import Panel, classes_of, side_by_side
from modalshift.workflows.evaluate import evaluate
from modalshift.workflows.ledger import Ledger
from modalshift.workflows.phantoms import write_phantom_study
from modalshift.workflows.predict import predict
from modalshift.workflows.train import DEFAULT_METHOD, train

log = logging.getLogger(__name__)

DEFAULT_STEPS = 500
_BASELINE = "source-only"
_SOURCE, _TARGET = "ct", "t2"
_PLACES = ("phantoms", "run", "masks", _BASELINE, "demo.png")


@dataclass(frozen=True)
class Demo:
    """What `demo` left behind. `scores` are by method, on phantoms that no training saw."""

    folder: Path
    scores: dict[str, Evaluation]

    @property
    def masks(self) -> Path:
        return self.folder / "masks"

    @property
    def picture(self) -> Path:
        return self.folder / "demo.png"


def demo(output: str | os.PathLike[str] = "demo", *, steps: int = DEFAULT_STEPS) -> Demo:
    """Train on labelled CT and unlabelled T2 phantoms, with and without adaptation, and score both.

    It replaces an earlier demo in `output`, and no file that it did not write.

    Args:
        steps: The budget of each of the two models.

    Example:
        modalshift.demo("demo").scores["self-training"].mean_dice
    """
    folder = Path(output).expanduser()
    if steps < 1:
        raise UsageError("--steps must be 1 or more")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; give a folder for the demo")
    ledger = Ledger(folder, "demo", _PLACES)
    ledger.clear(shared=["masks"])
    with ledger.recording():
        log.info("Making phantoms: CT with labels, and T2-weighted MR without")
        study = load_study(write_phantom_study(folder / "phantoms", contrasts=(_SOURCE, _TARGET)))
        homes = {_BASELINE: folder / _BASELINE, DEFAULT_METHOD: folder}
        scores = {method: _try(method, study, home, steps) for method, home in homes.items()}
        result = Demo(folder, scores)
        save_figure(side_by_side(_panels(study, homes, scores), study.structures), result.picture)
    return result


def _try(method: str, study: Study, home: Path, steps: int) -> Evaluation:
    test = study.tests[_TARGET]
    assert test.labels
    run = train(study.path, home / "run", method=method, steps=steps)
    masks = predict(run, test.images, home / "masks")
    if masks.failures:
        raise DataError(f"not every mask could be written to {masks.folder}")
    return evaluate(masks.folder, test.labels, study=study.path)


def _panels(study: Study, homes: dict[str, Path], scores: dict[str, Evaluation]) -> list[Panel]:
    """A source case, and the test case on which the adapted model is middling."""
    dice = {method: case_means(each.rows) for method, each in scores.items()}
    name = median_case(dice[DEFAULT_METHOD])
    ((source, drawn),) = find_cases(study.domains[_SOURCE], study.structures)[0].read()
    cases = find_cases(study.tests[_TARGET], study.structures)
    ((target, truth),) = next(case for case in cases if case.name == name).read()
    assert drawn and truth

    def predicted(title: str, method: str) -> Panel:
        mask = load(homes[method] / "run").predict(target)
        classes = classes_of(mask.array, study.structures)
        return Panel(f"{title}\nDice {dice[method][name]:.2f}", target, "MR", classes)

    return [
        Panel("Source\nCT with labels", source, "CT", drawn.classes),
        Panel("Target\nMR without labels", target, "MR"),
        predicted("Not adapted", _BASELINE),
        predicted("Adapted", DEFAULT_METHOD),
        Panel("Truth\nhidden from training", target, "MR", truth.classes),
    ]
