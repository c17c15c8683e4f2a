"""Dice against wall time, over several seeds, through the command line.

    python benchmarks/accuracy.py DATA cardiac:6 abdomen:12

Run it on a quiet machine. Finished runs are kept, so it can be stopped and started again.
"""

from statistics import fmean

import harness


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("budgets", nargs="+", metavar="TASK:MINUTES")
    parser.add_argument("--method", default="self-training")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    rows = []
    for task, minutes in (budget.split(":") for budget in options.budgets):
        name = f"{task}-{options.method}-{minutes}min"
        runs = [
            harness.train_and_score(
                options.data / task / "study.toml",
                options.work / f"{name}-seed{seed}",
                *("--method", options.method, "--minutes", minutes, "--seed", seed),
                *("--device", options.device),
            )
            for seed in range(options.seeds)
        ]
        harness.record(name, runs)
        for domain in runs[0]["domains"]:
            dice = [run["domains"][domain]["dice"] for run in runs]
            seeds = ", ".join(f"{each:.1f}" for each in dice)
            worst = (max(run[key] for run in runs) for key in ("seconds_to_model", "peak_mb"))
            rows.append([task, domain, minutes, f"{fmean(dice):.1f}", seeds, *worst])
    header = ["Study", "Target", "Minutes", "Dice", "By seed", "Seconds to model", "Peak MB"]
    print(harness.table(header, rows))


if __name__ == "__main__":
    main()
