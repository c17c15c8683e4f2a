"""The one training loop: a budget, a progress bar, checkpoints and a clean stop."""

import io
import time
from collections.abc import Callable
from pathlib import Path
from pickle import UnpicklingError

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from modalshift.core.errors import DataError, InterruptedRunError
from modalshift.core.files import write_bytes
from modalshift.methods.base import Settings
from modalshift.methods.registry import METHODS
from modalshift.preparation.store import Store
from modalshift.training.budget import Budget
from modalshift.training.devices import make_fabric
from modalshift.training.history import History
from modalshift.training.interruption import stop_requests
from modalshift.training.trainer import Trainer

CHECKPOINT_SECONDS = 30.0


def make_trainer(
    method: str, settings: Settings, store: Store, seed: int, device: torch.device
) -> Trainer:
    """A fresh trainer whose first weights depend on `seed` alone."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Trainer(METHODS[method][0](settings, store), make_fabric(device), seed)


def fit(
    trainer: Trainer, budget: Budget, folder: Path, publish: Callable[[bool], None], title: str
) -> None:
    """Train until the budget is spent, going on from the checkpoint in `folder` if there is one.

    `publish` is called after each checkpoint, and told whether training has finished.
    """
    history = History()
    checkpoint = folder / "checkpoint.pt"
    if checkpoint.exists():
        budget = _resume(trainer, history, budget, checkpoint)

    def save(finished: bool) -> None:
        state = {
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
    saved_at = time.monotonic()
    torch.set_flush_denormal(True)  # tiny numbers otherwise slow a CPU several times over
    try:
        with stop_requests() as stop, bar:
            task = bar.add_task(title, total=1.0)
            progress = budget.progress(trainer.steps_taken)
            while progress < 1:
                if stop.is_set():
                    save(False)
                    raise InterruptedRunError(
                        f"stopped at {progress:.0%}. Run the same command with --resume to go on"
                    )
                values = trainer.take_step(progress)
                progress = budget.progress(trainer.steps_taken)
                history.add(values, trainer.steps_taken, progress, budget.spent)
                bar.update(
                    task, completed=progress, description=f"{title}, step {trainer.steps_taken}"
                )
                if time.monotonic() - saved_at > CHECKPOINT_SECONDS and progress < 1:
                    save(False)
                    saved_at = time.monotonic()
            save(True)
    finally:
        torch.set_flush_denormal(False)


def _resume(trainer: Trainer, history: History, budget: Budget, checkpoint: Path) -> Budget:
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (RuntimeError, UnpicklingError, EOFError):
        raise DataError(f"{checkpoint} is damaged; delete it to train this stage again") from None
    trainer.load_state_dict(state["trainer"])
    history.rows = state["history"]
    return Budget(budget.steps, state["seconds"], spent_earlier=state["spent"])
