"""Dice against wall time, beside nnU-Net trained once on the source and scored at the same times.

    python benchmarks/speed_accuracy.py DATA

modalshift trains anew for each budget, which covers its whole command. nnU-Net's planning and
preprocessing are listed apart, and come on top of its seconds.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import accuracy
import harness
import nnunet_rival


def main() -> None:
    parser = nnunet_rival.make_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", default=["cardiac", "abdomen"])
    options = parser.parse_args()

    figures, rows = {}, []
    for task in options.tasks:
        ours = {each: accuracy.trained(options, task, each)[1] for each in options.minutes}
        rival = nnunet_rival.Rival(options, task)
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # scoring is not timed
            scored = pool.map(rival.figures_at, options.minutes)
        theirs = dict(zip(options.minutes, scored, strict=True))
        nnunet = {**rival.training, "preparation": rival.preparation, "marks": theirs}
        figures[task] = {"modalshift": ours, "nnunet": nnunet}
        harness.record("speed-accuracy", figures)
        for target in rival.study.tests:
            for minutes in options.minutes:
                one, other = ours[minutes], theirs[minutes]
                dice = [f"{each['domains'][target]['dice']:.1f}" for each in (one, other)]
                rows.append(
                    [
                        *(task, target, f"{60 * float(minutes):.0f}"),
                        *(dice[0], f"{one['seconds_to_model']:.0f}"),
                        *(dice[1], f"{other['seconds']:.0f}", other["steps"]),
                        f"{rival.preparation['seconds']:.0f}",
                    ]
                )
    header = ["Study", "Target", "Budget, s", "Dice", "Seconds", "nnU-Net: Dice", "Seconds"]
    print(harness.table([*header, "Steps", "Preparation on top, s"], rows))


if __name__ == "__main__":
    main()
