"""Dice against wall time, over several seeds, through the command line.

    python benchmarks/accuracy.py DATA cardiac:6 abdomen:12

Run it on a quiet machine. Finished runs are kept, so it can be stopped and started again.
"""

import argparse
from pathlib import Path
from statistics import fmean

import harness


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = harness.parser(description)
    parser.add_argument("--method", default="self-training")
    return parser


def trained(
    options: argparse.Namespace, task: str, minutes: str, seed: int = 0
) -> tuple[Path, dict]:
    """A run's folder and its figures. Every benchmark that needs this run finds it here."""
    run = options.work / f"{task}-{options.method}-{minutes}min-seed{seed}"
    choices = "--method", options.method, "--minutes", minutes, "--seed", seed
    study = options.data / task / "study.toml"
    return run, harness.train_and_score(study, run, *choices, "--device", options.device)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("budgets", nargs="+", metavar="TASK:MINUTES")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    rows = []
    for task, minutes in (budget.split(":") for budget in options.budgets):
        runs = [trained(options, task, minutes, seed)[1] for seed in range(options.seeds)]
        harness.record(f"{task}-{options.method}-{minutes}min", runs)
        for domain in runs[0]["domains"]:
            dice = [run["domains"][domain]["dice"] for run in runs]
            seeds = ", ".join(f"{each:.1f}" for each in dice)
            worst = (max(run[key] for run in runs) for key in ("seconds_to_model", "peak_mb"))
            rows.append([task, domain, minutes, f"{fmean(dice):.1f}", seeds, *worst])
    header = ["Study", "Target", "Minutes", "Dice", "By seed", "Seconds to model", "Peak MB"]
    print(harness.table(header, rows))


if __name__ == "__main__":
    main()
