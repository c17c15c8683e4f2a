"""Prediction beside nnU-Net's on the same scans, and beside starting Python with torch.

    python benchmarks/speed_predict.py DATA

The models are those of `speed_accuracy.py`, and are trained if missing. nnU-Net predicts as fast
after one step as after many, so `--minutes 0.1` saves time when this runs alone.
Warm is from a scan's file to its mask's, in a process that has already done one.
"""

import argparse
import json
import sys
from pathlib import Path
from statistics import median

import accuracy
import harness
import nnunet_files
import nnunet_rival

_WARM = """
import json, pathlib, sys, time, modalshift
run, folder, *jobs = sys.argv[1:]
seconds = []
for target, scan in zip(jobs[::2], jobs[1::2]):
    started = time.monotonic()
    modalshift.predict(run, scan, folder, domain=target, overwrite=True)
    seconds.append(time.monotonic() - started)
pathlib.Path(folder, "seconds.json").write_text(json.dumps(seconds))
"""


def compare(options: argparse.Namespace, run: Path, folder: Path) -> dict:
    rival = nnunet_rival.Rival(options, options.task)
    jobs = [
        (target, scan)
        for target in rival.study.tests
        for scan in nnunet_files.write_tests(rival.study, target, folder / target)[: options.scans]
    ]
    # In turns, so that a busy moment slows all alike.
    rounds = [
        {
            "import torch": harness.measure(sys.executable, "-c", "import torch"),
            "modalshift, whole process": harness.command(
                "predict", run, scan, "-o", folder / f"ours-{n}", "--domain", target
            ),
            "nnU-Net, whole process": rival.predict_whole(scan, folder / f"theirs-{n}"),
        }
        for n, (target, scan) in enumerate(jobs)
    ]
    figures = {
        name: summed_up(
            [each[name].seconds for each in rounds], max(each[name].peak_mb for each in rounds)
        )
        for name in rounds[0]
    }

    jobs.insert(0, jobs[0])
    words = [word for job in jobs for word in job]
    cost = harness.measure(sys.executable, "-c", _WARM, run, folder / "ours", *words)
    seconds = json.loads((folder / "ours" / "seconds.json").read_text())
    figures["modalshift, warm"] = summed_up(seconds[1:], cost.peak_mb)
    seconds, cost = rival.predict_warm([scan for _, scan in jobs], folder / "theirs")
    figures["nnU-Net, warm"] = summed_up(seconds[1:], cost.peak_mb)
    return figures


def summed_up(seconds: list[float], peak_mb: float) -> dict:
    by_scan = [round(each, 2) for each in seconds]
    return {"seconds": round(median(seconds), 3), "by_scan": by_scan, "peak_mb": peak_mb}


def main() -> None:
    parser = nnunet_rival.make_parser(__doc__)
    parser.add_argument("--task", default="abdomen")
    parser.add_argument("--budget", default="12", help="the minutes of modalshift's model")
    parser.add_argument("--scans", type=int, default=2, help="of each target")
    options = parser.parse_args()

    run, _ = accuracy.trained(options, options.task, options.budget)
    folder = options.work / f"speed-predict-{run.name}-{options.scans}"
    figures = harness.kept(folder, lambda folder: compare(options, run, folder))
    harness.record("speed-predict", figures)
    rows = []
    for name, each in figures.items():
        ours = figures["modalshift, warm" if "warm" in name else "modalshift, whole process"]
        ratio = each["seconds"] / ours["seconds"]
        rows.append([name, f"{each['seconds']:.2f}", f"{ratio:.1f}", each["peak_mb"]])
    print(harness.table(["One scan", "Median seconds", "Times modalshift's", "Peak MB"], rows))


if __name__ == "__main__":
    main()
