"""nnU-Net's 2D configuration, installed in an environment of its own and trained on a source.

Its clock starts with its training process. Planning and preprocessing come before that: they are
timed and listed, but not charged to its budget, whereas modalshift's budget covers everything.
Its planned batch is made for a GPU and leaves a CPU only a few steps, so the batch is 2.
"""

import argparse
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import accuracy
import harness
import nnunet_files

import modalshift
from modalshift.core.study import load_study

RELEASE = "nnunetv2==2.8.1"
_DATASET = "Dataset001_Source"


def make_parser(description: str) -> argparse.ArgumentParser:
    """Options that the benchmarks beside nnU-Net share, so that they share its training too."""
    parser = accuracy.make_parser(description)
    parser.add_argument("--minutes", nargs="+", default=["0.3333", "1", "4", "12"])
    parser.add_argument("--nnunet", type=Path, help="its environment; WORK/nnunet by default")
    parser.add_argument("--nnunet-batch", type=int, default=2, help="0 is the planned one")
    return parser


def install(environment: Path) -> None:
    """Make the environment, with the build of torch that modalshift has."""
    if (environment / "bin" / "nnUNetv2_predict").exists():
        return
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    pip = [environment / "bin" / "python", "-m", "pip", "install", "--quiet"]
    torch = f"torch=={version('torch')}"
    if subprocess.run([*pip, "--no-deps", torch], capture_output=True).returncode:
        index = f"https://download.pytorch.org/whl/{torch.partition('+')[2]}"
        subprocess.run([*pip, "--no-deps", "--index-url", index, torch], check=True)
    subprocess.run([*pip, RELEASE, torch], check=True)


class Rival:
    """nnU-Net on one task. Making one installs, prepares and trains, unless that was done."""

    def __init__(self, options: argparse.Namespace, task: str) -> None:
        self.study = load_study(options.data / task / "study.toml")
        self._options, work = options, options.work.resolve()
        environment = (options.nnunet or work / "nnunet").resolve()
        install(environment)
        self._bin = environment / "bin"
        self._prepared = work / f"{task}-nnunet"
        budgets = "-".join(options.minutes)
        self.folder = work / f"{task}-nnunet-{budgets}min-batch{options.nnunet_batch}"
        self.preparation = harness.kept(self._prepared, self._prepare)
        self.training = harness.kept(self.folder, self._train)

    def _run(self, program: str, *arguments: object, **variables: object) -> harness.Cost:
        folders = {
            "nnUNet_raw": self._prepared / "raw",
            "nnUNet_preprocessed": self._prepared / "preprocessed",
            "nnUNet_results": self.folder,
        }
        return harness.measure(self._bin / program, *arguments, environment=folders | variables)

    def _inside(
        self, job: str, *arguments: object, **variables: object
    ) -> tuple[Any, harness.Cost]:
        script = Path(__file__).with_name("nnunet_inside.py")
        with NamedTemporaryFile() as file:
            cost = self._run(
                "python", script, job, file.name, self._options.device, *arguments, **variables
            )
            return json.load(file), cost

    def _prepare(self, folder: Path) -> dict:
        nnunet_files.write_sources(self.study, folder / "raw" / _DATASET)
        cores = os.environ.get("OMP_NUM_THREADS", os.cpu_count())
        choices = "-d", 1, "-c", "2d", "-np", cores, "-npfp", cores
        return vars(self._run("nnUNetv2_plan_and_preprocess", *choices))

    def _train(self, _: Path) -> dict:
        figures, cost = self._inside("train", self._options.nnunet_batch, *self._options.minutes)
        return {"release": RELEASE, **figures, "peak_mb": cost.peak_mb}

    def predict_warm(
        self,
        scans: list[Path],
        output: Path,
        checkpoint: str = "checkpoint_final.pth",
        **variables: object,
    ) -> tuple[list[float], harness.Cost]:
        """The seconds for each scan within one process, and that process's cost."""
        model = self.folder / _DATASET / "nnUNetTrainer__nnUNetPlans__2d"
        output.mkdir(parents=True, exist_ok=True)
        return self._inside("predict", model, checkpoint, output, *scans, **variables)

    def predict_whole(self, scan: Path, output: Path) -> harness.Cost:
        """Its own command, without the worker processes that would only slow a single scan."""
        return self._run(
            *("nnUNetv2_predict", "-i", scan.parent, "-o", output, "-d", 1, "-c", "2d"),
            *("-f", "all", "--disable_tta", "-npp", 0, "-nps", 0, "--disable_progress_bar"),
            *("-device", self._options.device),
        )

    def figures_at(self, minutes: str) -> dict:
        """The checkpoint at that time, scored on the study's tests with one thread."""
        mark, study = self.training["marks"][minutes], self.study

        def score(folder: Path) -> dict:
            scores = {}
            for target, test in study.tests.items():
                predicted, masks = folder / target / "classes", folder / target / "masks"
                scans = nnunet_files.write_tests(study, target, folder / target / "scans")
                self.predict_warm(scans, predicted, mark["checkpoint"], OMP_NUM_THREADS=1)
                nnunet_files.restore_masks(study, target, predicted, masks)
                scores[target] = modalshift.evaluate(masks, test.labels, study=study.path)
            return harness.summary(scores)

        return {**mark, "domains": harness.kept(self.folder / f"scores-{mark['steps']}", score)}
