"""The experiments of the disentangler's paper, with one seed.

    python benchmarks/disentangler_paper.py DATA VARIANT... --steps 1500

Each variant joins those already in `results/disentangler_TASK.json`, and a stopped command goes on
where it was. Pictures show patients, so they stay in the runs' folders.
"""

from statistics import fmean

import harness
from disentangler_measures import Measures

from modalshift.core.run import Plans

_OWN_TERMS = "--set=randomise=false --set=pseudo_labels=false"
_NETWORKS = "--method=disentangler --preset=networks-only"
# Options of `train`, and the mean Dice on T1 and T2 in Jiang and Veeraraghavan's Table 2.
VARIANTS = {
    "default": ("--method=disentangler", None),
    "palette": (f"--method=disentangler {_OWN_TERMS}", None),
    "networks-only": (_NETWORKS, (85, 90)),
    "no-structure-discriminator": (f"{_NETWORKS}-no-structure-discriminator", (79, 88)),
    "no-mode-seeking": (f"{_NETWORKS}-no-mode-seeking", None),
    "cyclegan": ("--method=cyclegan", (72, 84)),
    "synseg": ("--method=synseg", (79, 85)),
    "paper": ("--method=disentangler --preset=paper", (85, 90)),
    "cyclegan-paper": ("--method=cyclegan --preset=paper", (72, 84)),
    "synseg-paper": ("--method=synseg --preset=paper", (79, 85)),
}


def figures_of(variant: str, bench: harness.Experiment) -> dict:
    """Train and score one variant, and measure its translations."""
    options, (amount, unit) = bench.options, bench.budget
    flags = [*VARIANTS[variant][0].split(), f"--{unit}={amount}", f"--device={options.device}"]
    flags += [f"--set={change}" for change in options.set]
    plan = bench.plan_file(options.effort, options.side)
    run = options.work / "-".join([plan.stem, variant, f"{amount:g}{unit}", *options.set])
    figures = harness.train_and_score(
        bench.study, run, *flags, "--no-report", "--plan", plan, tuning=options.tuning
    )
    patch = Plans.read(plan).stages[-1].patch
    figures |= {"variant": variant, "device": options.device, "patch": patch}
    if options.dice_only:
        return figures
    measures = Measures(run, bench.study)
    measures.draw_grid(run / "grid.png")
    return figures | {
        "cyclic_errors": measures.cyclic_errors(),
        "styles": measures.styles(),
        "clusters": measures.cluster_distances(run / "organs.png"),
    }


def tables(runs: dict[str, dict]) -> str:
    domains = list(next(iter(runs.values()))["domains"])
    dice, translation = [], []
    for name, run in runs.items():
        scores = [f"{run['domains'][domain]['dice']:.1f}" for domain in domains]
        published = VARIANTS[run["variant"]][1] if domains == ["t1", "t2"] else None
        dice.append([name, run["steps"], *scores, ", ".join(map(str, published or ()))])
        if "styles" not in run:
            continue
        errors = [
            [each["mean"] for route, each in run["cyclic_errors"].items() if route.count(">") == n]
            for n in (2, 3)
        ]
        styles = run["styles"].values()
        translation.append(
            [
                name,
                *(f"{fmean(each):.1f}" if each else "" for each in errors),
                ", ".join(f"{each['explained']:.2f}" for each in styles),
                ", ".join(f"{each['usual_gap']:.1f} to {each['own_gap']:.1f}" for each in styles),
                ", ".join(f"{each['intensity_gap']:.1f}" for each in run["clusters"].values()),
            ]
        )
    measures = (
        "Cyclic error, %",
        "By two targets",
        "Style explained",
        "Style gap, %",
        "Organ gap, %",
    )
    return "\n\n".join(
        [
            harness.table(["Run", "Steps", *domains, "Published"], dice),
            harness.table(["Run", *measures], translation),
        ]
    )


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__.splitlines()[0])
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--task", default="abdomen")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--minutes", type=float, help="a budget in minutes instead")
    parser.add_argument("--effort", type=float, default=2.5, help="minutes that the plan is for")
    parser.add_argument("--side", type=int, help="pixels along a slice, in place of the plan's")
    parser.add_argument("--set", action="append", default=[], help="as for train")
    parser.add_argument("--tuning", action="store_true", help="score on the tuning labels")
    parser.add_argument("--dice-only", action="store_true", help="do not measure translations")
    bench = harness.Experiment(options := parser.parse_args(arguments))
    stem = f"disentangler_{options.task}{'_tuning' * options.tuning}"
    for variant in options.variants:
        name = ", ".join([variant, "{:g} {}".format(*bench.budget), *options.set])
        harness.record_part(stem, name, figures_of(variant, bench))
    print(tables(harness.recorded(stem)))


if __name__ == "__main__":
    main()
