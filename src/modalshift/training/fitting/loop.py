"""The one training loop: a budget, a progress bar, checkpoints and a clean stop."""

import io
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from modalshift.core.errors import DataError, InterruptedRunError, UsageError
from modalshift.core.files import write_bytes
from modalshift.methods.base import Method, Settings
from modalshift.methods.registry import METHODS
from modalshift.preparation.store import Store
from modalshift.training.devices import keep_freed_memory, without_denormals
from modalshift.training.distributed.group import ProcessGroup
from modalshift.training.fitting.budget import Budget
from modalshift.training.fitting.history import History
from modalshift.training.fitting.interruption import stop_requests
from modalshift.training.fitting.pace import tuners
from modalshift.training.fitting.trainer import Trainer

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30.0


def make_trainer(
    method: str, settings: Settings, store: Store, seed: int, where: torch.device | ProcessGroup
) -> Trainer:
    """A fresh trainer whose first weights depend on `seed` alone."""
    group = where if isinstance(where, ProcessGroup) else ProcessGroup(where)
    recipe = {
        "method": method,
        "settings": settings.model_dump_json(),
        "store": str(store.folder.resolve()),
        "seed": seed,
    }
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return start_trainer(METHODS[method][0](settings, store), settings, seed, group, recipe)


def start_trainer(
    method: Method, settings: Settings, seed: int, group: ProcessGroup, recipe: Mapping[str, Any]
) -> Trainer:
    keep_freed_memory()
    group.bf16 = settings.precision == "bf16"
    trainer = Trainer(method, group, seed, recipe)
    if settings.capture and not trainer.capture() and not group.rank:
        log.warning(
            "steps are not captured: that takes one process on a CUDA GPU, and a method that "
            "trains one segmenter alone, as the default does"
        )
    return trainer


def fit(
    trainer: Trainer,
    budget: Budget,
    folder: Path,
    publish: Callable[[bool], None],
    title: str,
    *,
    is_last: bool = True,
    try_bf16: bool = False,
) -> None:
    """Train until the budget is spent, going on from the checkpoint in `folder` if there is one.

    `publish` is called after each checkpoint, and told whether training has finished.
    Only a group's first process runs this; the others are in `run_worker`.
    """
    history, group = History(), trainer.group
    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        budget = _resume(trainer, history, budget, checkpoint)

    def save(finished: bool) -> None:
        trainer.check_weights()
        state = {
            "plan": trainer.method.store.plan.model_dump_json(),
            "trainer": trainer.state_dict(),
            "history": history.rows,
            "seconds": budget.seconds,
            "spent": budget.spent,
        }
        # Through memory, since torch reports a full disk as an obscure RuntimeError.
        torch.save(state, buffer := io.BytesIO())
        write_bytes(checkpoint, buffer.getvalue())
        history.write(folder / "losses.csv")
        publish(finished)

    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False)
    # A group may lose a process at any time, so its first checkpoint follows its first step.
    due = time.monotonic() + (CHECKPOINT_SECONDS if group.size == 1 else 0)
    # A budget in steps promises the same weights each time, so no clock may decide anything.
    trainer.timed = is_free = budget.steps is None and group.size == 1
    with (
        without_denormals(),
        stop_requests() as stop,
        tuners(group, threads=is_free, precision=is_free and try_bf16) as tuning,
        bar,
    ):
        group.broadcast({**trainer.recipe, "state": trainer.state_dict()})
        task = bar.add_task(title, total=1.0)
        progress, stopping = group.sync(budget.progress(trainer.steps_taken), stop.is_set())
        while progress < 1 and not stopping:
            values = trainer.take_step(progress)
            for tuner in tuning:
                tuner.lap()
            progress, stopping = group.sync(budget.progress(trainer.steps_taken), stop.is_set())
            history.add(values, trainer.steps_taken, progress, budget.spent)
            bar.update(task, completed=progress, description=f"{title}, step {trainer.steps_taken}")
            if time.monotonic() >= due and progress < 1 and not stopping:
                save(False)
                due = time.monotonic() + CHECKPOINT_SECONDS
        save(progress >= 1)
    if progress < 1 or ((stopping or stop.is_set()) and not is_last):
        raise InterruptedRunError(
            f"stopped after step {trainer.steps_taken}. Run the same command with --resume to go on"
        )


def _resume(trainer: Trainer, history: History, budget: Budget, checkpoint: Path) -> Budget:
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except RuntimeError, UnpicklingError, EOFError:
        raise DataError(f"{checkpoint} is damaged; delete it to train this stage again") from None
    if state["plan"] != trainer.method.store.plan.model_dump_json():
        raise UsageError(
            "plan.json was edited after training began. Undo that to resume, or train into a "
            "new folder with --plan"
        )
    trainer.load_state_dict(state["trainer"])
    history.rows = state["history"]
    return Budget(budget.steps, state["seconds"], spent_earlier=state["spent"])
