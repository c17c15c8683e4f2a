"""How near a training step comes to the machine's matrix-multiply peak, and where its time goes.

    python benchmarks/speed_step.py DATA cardiac:1 abdomen:12
    python benchmarks/speed_step.py DATA abdomen:12 --structures 4 120
    python benchmarks/speed_step.py DATA --device cuda --capture --steps 1000 --side 8192

The budget chooses the plan. A step is all of it, optimiser included, from the part of a run that
has pseudo-labels. Only its convolutions count as work. The peak is in float32. The variants of one
budget take turns, so that they meet the same load.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import harness
import numpy as np
import torch
from scipy.ndimage import uniform_filter
from scipy.spatial import KDTree
from torch.utils.flop_counter import FlopCounterMode

from modalshift.core.study import load_study
from modalshift.methods.registry import settings_for
from modalshift.preparation.store import Prepared, Store
from modalshift.study.data import StudyData
from modalshift.training.devices import choose_device, without_denormals
from modalshift.training.fitting.loop import make_trainer
from modalshift.training.fitting.trainer import Trainer

_METHOD, _PROGRESS, _WARM_UP, _AT_ONCE = "self-training", 0.5, 5, 10
_TISSUE = 30  # of 255


def seconds_for(work: Callable, device: torch.device, times: int) -> float:
    """The mean of calls in a row, with no wait between them: a GPU runs behind its host."""
    wait = partial(torch.accelerator.synchronize, device) if device.type != "cpu" else lambda: None
    wait()
    started = time.perf_counter()
    for _ in range(times):
        work()
    wait()
    return (time.perf_counter() - started) / times


def peak_gflops(device: torch.device, side: int) -> float:
    one, other, product = torch.rand(3, side, side, device=device)
    work = partial(torch.mm, one, other, out=product)
    return 2 * side**3 / min(seconds_for(work, device, 1) for _ in range(10)) / 1e9


def with_structures(store: Store, count: int, folder: Path) -> Store:
    """A scan of each domain, the source's whole body cut into `count` random cells."""

    def scans() -> Iterator[Prepared]:
        for scan in {each.domain: each for each in store.scans}.values():
            image, labels = store.images[scan.slices], None
            if scan.is_source:
                tissue, cells = np.argwhere(image > _TISSUE), np.zeros_like(image)
                centres = np.random.default_rng(0).choice(tissue, count, replace=False)
                cells[*tissue.T] = 1 + KDTree(centres).query(tissue)[1]
                shares = [uniform_filter((cells == n + 1) * np.uint8(255), 2) for n in range(count)]
                labels = np.stack(shares, axis=1), np.ones((len(image), count), bool)
            yield Prepared(scan.domain, scan.case, scan.is_source, scan.slice_step, image, labels)

    plan = store.plan.model_copy(update={"pieces": (1,) * count, "enclosing": ()})
    return Store.write(folder / str(count), "", plan, scans())


def gflop_of(trainer: Trainer) -> float:
    with FlopCounterMode(display=False) as counter:
        trainer.take_step(_PROGRESS)
    counts = counter.get_flop_counts()["Global"]
    return sum(count for name, count in counts.items() if "convolution" in str(name)) / 1e9


def augmented_batch(trainer: Trainer) -> None:
    method = trainer.method
    method.drawn(trainer.step_at(_PROGRESS)).augmented(method.settings, method.store)


def profile(options: argparse.Namespace, task: str, minutes: str, folder: Path) -> dict:
    device = choose_device(options.device)
    data = StudyData(load_study(options.data / task / "study.toml"))
    own = data.store(folder / "store", data.plans(float(minutes))[-1])
    changes = {
        "precision": "bf16" if options.bf16 else "float32",
        "strength": 1,
        "clean_up": "none",
        "guard": False,
        **({"batch": options.batch} if options.batch else {}),
    }
    trainers = {
        f"{store.plan.classes - 1}{', captured' * capture}": make_trainer(
            _METHOD, settings_for(_METHOD, None, changes | {"capture": capture}), store, 0, device
        )
        for store in [with_structures(own, n, folder) for n in options.structures] or [own]
        for capture in sorted({False, options.capture})
    }
    gflop, turns = {}, {name: [] for name in trainers}
    with without_denormals():
        for name, trainer in trainers.items():
            trainer.method.drawn(trainer.step_at(_PROGRESS))  # makes the pseudo-labels
            gflop[name] = gflop_of(trainer)  # before any capture, which would hide the work
            seconds_for(partial(trainer.take_step, _PROGRESS), device, _WARM_UP)
        for _ in range(max(options.steps // _AT_ONCE, 1)):
            for name, trainer in trainers.items():
                step = seconds_for(partial(trainer.take_step, _PROGRESS), device, _AT_ONCE)
                turns[name].append(
                    (step, seconds_for(partial(augmented_batch, trainer), device, 1))
                )
        peak = peak_gflops(device, options.side)
    times = {name: [*map(median, zip(*each, strict=True))] for name, each in turns.items()}
    first, _ = next(iter(times.values()))
    return {
        name: {
            "Patch": " x ".join(map(str, own.plan.trained_on)),
            "Step, ms": round(1000 * step, 2),
            "Times the first": round(step / first, 2),
            "GFLOP": round(gflop[name], 2),
            "Peak, GFLOP/s": round(peak),
            "Of the peak, %": round(100 * gflop[name] / step / peak, 1),
            "A batch alone, ms": round(1000 * batch, 2),
        }
        for name, (step, batch) in times.items()
    }


def main() -> None:
    parser = harness.parser(__doc__)
    usual = ["cardiac:1", "cardiac:12", "abdomen:4", "abdomen:12"]
    parser.add_argument("budgets", nargs="*", metavar="TASK:MINUTES", default=usual)
    parser.add_argument("--steps", type=int, default=100, help="how many to time")
    parser.add_argument("--side", type=int, default=2048, help="of the matrices for the peak")
    parser.add_argument("--batch", type=int, help="slices in a step, in place of the default")
    parser.add_argument("--bf16", action="store_true", help="run the network in bfloat16")
    parser.add_argument("--structures", type=int, nargs="+", default=[], help="made-up ones")
    parser.add_argument("--capture", action="store_true", help="also time CUDA graphs")
    options = parser.parse_args()
    if options.capture and choose_device(options.device).type != "cuda":
        parser.error("--capture needs --device cuda")

    words = [options.device, *["bf16"] * options.bf16, *["captured"] * options.capture]
    words += [f"batch{options.batch}"] if options.batch else []
    name, figures = "-".join(["speed-step", *words, *map(str, options.structures)]), {}
    for budget in options.budgets:
        task, minutes = budget.split(":")
        work = partial(profile, options, task, minutes)
        figures[budget] = harness.kept(options.work / name / f"{task}-{minutes}min", work)
    harness.record(name, figures)
    rows = [
        {"Study and minutes": budget, "Structures": variant, **each}
        for budget, variants in figures.items()
        for variant, each in variants.items()
    ]
    print(harness.table(list(rows[0]), [list(row.values()) for row in rows]))


if __name__ == "__main__":
    main()
