"""`modalshift train`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from modalshift.cli.importing import lasting
from modalshift.cli.options import (
    DeviceOption,
    NewRunOption,
    ReportOption,
    ResumeOption,
    SeedOption,
    StepsOption,
)
from modalshift.core.errors import UsageError, counted

if TYPE_CHECKING:
    from modalshift.core.run import Run


def train(
    study: Annotated[Path, Argument(help="The study file; modalshift init writes one.")],
    output: NewRunOption,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="self-training (the default): random contrasts, then the model's own masks of "
            "the targets. augment: random contrasts only. source-only: no adaptation. "
            "From papers: varda, disentangler (which can also translate), cyclegan, synseg. "
            "Your own: package.module:Class, or the name under which it is installed.",
        ),
    ] = None,
    preset: Annotated[
        str | None,
        Option(metavar="NAME", help="A variant of varda or disentangler, such as paper."),
    ] = None,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting, as in randomise=false."),
    ] = None,
    seed: SeedOption = None,
    minutes: Annotated[
        float | None,
        Option(metavar="N", help="Time up to the saved model; 10 by default. Fractions work."),
    ] = None,
    steps: StepsOption = None,
    device: DeviceOption = "auto",
    devices: Annotated[
        int | None,
        Option(metavar="N", help="GPUs, or CPU processes, that share each batch; 1 by default."),
    ] = None,
    resume: ResumeOption = False,
    plan: Annotated[
        Path | None, Option(metavar="FILE", help="An edited copy of a run's plan.json to use.")
    ] = None,
    start_from: Annotated[
        Path | None,
        Option(
            "--from",
            metavar="RUN",
            help="Go on from that run's model, as after adding corrections to the study. "
            "With a study that has no source, this adapts the model.",
        ),
    ] = None,
    approved: Annotated[
        list[str] | None,
        Option(
            "--approve",
            metavar="CASE",
            help="Learn from this case's labels though they are a model's own; DOMAIN/* for all.",
        ),
    ] = None,
    report: ReportOption = True,
) -> None:
    """Train a model on labelled sources and unlabelled targets.

    Slicing, spacing, patch and network size are worked out from the data and the budget.
    Ctrl-C stops cleanly, and --resume goes on from there.

    \b
    Example:
      modalshift train study.toml -o run --minutes 6
      modalshift predict run scans/ -o masks
    """
    started = time.monotonic()
    settings = dict(map(parse_change, changes or ()))
    with lasting():
        from modalshift.commands.train import train
        from modalshift.training.distributed.launching import is_first_process

    run = train(
        study,
        output,
        method=method,
        preset=preset,
        settings=settings,
        seed=seed,
        minutes=minutes,
        steps=steps,
        device=device,
        devices=devices,
        resume=resume,
        plan=plan,
        start_from=start_from,
        approved=approved or (),
        report=False,
        started=started,
    )
    if is_first_process():
        summarise(run, report)


def summarise(run: Run, report: bool) -> None:
    from modalshift.commands.report import report_if_possible

    record = run.record
    steps = counted(sum(record.steps_taken), "step")
    print(f"Trained {steps} in {record.seconds:.0f} s. Model: {run.model}")
    if report and (written := report_if_possible(run)):
        print(written)


def parse_change(text: str) -> tuple[str, Any]:
    """`key=value`. The value is read as in a TOML file, or else left as text."""
    import tomllib  # which `--help` would wait for

    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise UsageError(f"--set takes key=value, such as randomise=false; not '{text}'")
    key = key.lower().replace("-", "_")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
