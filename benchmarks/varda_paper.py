"""The experiments of the VarDA paper, at equal steps, without randomisation or pseudo-labels.

    python benchmarks/varda_paper.py DATA table4 table5 --steps 1500

A run that several experiments share is trained once, and a stopped command goes on where it was.
"""

import argparse
import hashlib
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import harness
import torch
import varda_figures
from harness import OWN_TERMS, Outcome
from varda_tables import CARDIAC, TABLE_4, TABLE_5, publish, scores_table

from modalshift.core.run import Plans
from modalshift.core.study import load_study
from modalshift.methods.registry import settings_for
from modalshift.study.cases import find_cases
from modalshift.study.phantoms import write_phantom_study
from modalshift.study.study_file import write_study


class Bench(harness.Experiment):
    def varda(self, preset: str | None = None, *changes: Mapping[str, Any], **how: Any) -> dict:
        return self.run("varda", preset, *changes, **how)

    def folder(self, preset: str | None = None, study: Path | None = None) -> Path:
        return self.options.work / self.varda(preset, study=study)["run"]


def mean_dice(result: dict) -> float:
    return round(fmean(scores["dice"] for scores in result["domains"].values()), 1)


def table4(bench: Bench) -> Outcome:
    """No adaptation, the same network without VarDA's terms, CFDnet's distance, and VarDA."""
    presets = {"NoAdapt": "no-adapt", "Baseline": "baseline", "CFDnet": "cfd", "VarDA": None}
    results = {name: bench.varda(preset) for name, preset in presets.items()}
    return results, scores_table(results, TABLE_4, CARDIAC)


def table5(bench: Bench) -> Outcome:
    """The decoder's depth, and the weak decoder."""
    results = {preset: bench.varda(preset) for preset in TABLE_5}
    return results, scores_table(results, TABLE_5, CARDIAC)


def adversarial(bench: Bench) -> Outcome:
    """Section 4.4: discriminators in place of the distance."""
    presets = {"DAVAE-Adv": "adv", "DAVAE-AdvJoint": "adv-joint", "VarDA": None}
    results = {name: bench.varda(preset) for name, preset in presets.items()}
    return results, scores_table(results, {"VarDA": TABLE_4["VarDA"]}, CARDIAC)


def weights(bench: Bench) -> Outcome:
    """Alpha 2 and alpha 3 at a tenth, once and ten times the default, on the tuning cases."""
    defaults = settings_for("varda", None, {}).model_dump()
    alphas2, alphas3 = (
        [round(default * factor, 8) for factor in (0.1, 1, 10)]
        for default in (defaults["target_weight"], defaults["alignment"]["weight"])
    )
    results = {
        a2: {
            a3: bench.varda(
                None, OWN_TERMS | {"target_weight": a2, "alignment.weight": a3}, tuning=True
            )
            for a3 in alphas3
        }
        for a2 in alphas2
    }
    header = ["Mean Dice", *(f"alignment.weight={a3:g}" for a3 in alphas3)]
    rows = [[f"target_weight={a2:g}", *map(mean_dice, by.values())] for a2, by in results.items()]
    return results, harness.table(header, rows)


def cases(bench: Bench) -> Outcome:
    """Fig. 7: fewer cases of one domain, with all those of the others."""
    study, results = load_study(bench.study), {}
    for name, domain in study.domains.items():
        every = len(find_cases(domain, study.structures))
        results[name] = {
            count: bench.varda(study=_first_cases(bench, name, count) if count < every else None)
            for count in sorted({min(each, every) for each in bench.options.cases} | {every})
        }
    curves = {name: {n: mean_dice(r) for n, r in runs.items()} for name, runs in results.items()}
    rows = [[name, *point] for name, curve in curves.items() for point in curve.items()]
    picture = varda_figures.dice_by_cases(curves)
    return results, f"{harness.table(['Domain', 'Cases', 'Mean Dice'], rows)}\n\n{picture}"


def _first_cases(bench: Bench, name: str, count: int) -> Path:
    """The study with only the first cases of one domain. Its tests stay the same."""
    study = load_study(bench.study)
    key = hashlib.sha256(str(study.path.resolve()).encode()).hexdigest()[:10]
    folder = bench.options.work / f"varda-{key}-{name}-{count}"
    tables = {
        part: {n: d.model_dump(exclude={"name"}, exclude_defaults=True) for n, d in some.items()}
        for part, some in (("domains", study.domains), ("tests", study.tests))
    }
    for case in find_cases(study.domains[name], study.structures)[:count]:
        for kind, found in (("images", case.scan), ("labels", case.labels)):
            for file in found.files if found else ():
                (folder / kind).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, folder / kind / file.name)
                tables["domains"][name][kind] = folder / kind
    structures = {each.name: each.value for each in study.structures}
    write_study(folder / "study.toml", {"structures": structures, **tables})
    return folder / "study.toml"


def figures(bench: Bench) -> Outcome:
    """Figs. 3, 6 and 8. The reconstructions are of phantoms, so the pictures can be shared."""
    phantoms = bench.options.work / "varda-phantoms" / "study.toml"
    if not phantoms.exists():
        write_phantom_study(phantoms.parent, contrasts=("t1", "t2"), size=96)
    adapted = bench.folder()
    depths = {f"{n} layers": bench.folder(f"decoder-{n}", phantoms) for n in (3, 7, 11)}
    scatter, told_apart = varda_figures.embedding(
        {"No adaptation": bench.folder("no-adapt"), "VarDA": adapted}
    )
    pictures = [varda_figures.losses(adapted), varda_figures.reconstructions(depths), scatter]
    header = ["Latents", "Slices whose nearest neighbour is of their own domain"]
    rows = [[name, f"{share:.0%}"] for name, share in told_apart.items()]
    return told_apart, "\n\n".join([*pictures, harness.table(header, rows)])


def terms(bench: Bench) -> Outcome:
    """What VarDA's own terms are worth: with them, and the same network without."""
    results = {"Baseline": bench.varda("baseline"), "Own terms": bench.varda()}
    return results, scores_table(results)


def default(bench: Bench) -> Outcome:
    """With randomisation and pseudo-labels, from the shipped weights and from noise."""
    starts = {"Default": {}, "From noise": {"trained_start": False}}
    results = {name: bench.varda(None, changes) for name, changes in starts.items()}
    return results, scores_table(results)


def variants(bench: Bench) -> Outcome:
    """The other choices that the paper leaves open."""
    presets = "mse", "separate-encoders", "by-position", "joint"
    results = {preset: bench.varda(preset) for preset in presets}
    return results, scores_table(results)


def paper(bench: Bench) -> Outcome:
    """The published network after a ninth, a third and all of the steps, on one grid."""
    options, results = bench.options, {}
    folder = options.work / f"varda-paper-{options.task}-{options.side}-{options.device}"
    plan = bench.plan_file(1, options.side)
    flags = "--method=varda", "--preset=paper", "--no-report", f"--device={options.device}"
    for steps in (max(options.steps // part, 1) for part in (9, 3, 1)):
        results[f"{steps} steps"] = harness.train_and_score(
            bench.study, folder / str(steps), *flags, "--plan", plan, "--steps", steps
        )
    spacing = Plans.read(plan).stages[-1].spacing
    return results, f"{scores_table(results)} {options.side} pixels of {spacing} mm."


EXPERIMENTS: dict[str, Callable[[Bench], Outcome]] = {
    each.__name__: each
    for each in (
        terms,
        default,
        paper,
        table4,
        table5,
        adversarial,
        variants,
        weights,
        cases,
        figures,
    )
}


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(f"{name:12} {each.__doc__}" for name, each in EXPERIMENTS.items())
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS, metavar="EXPERIMENT")
    parser.add_argument("--task", default="cardiac", help="the study's folder in DATA")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--steps", type=int, default=1500, help="per run; 1500 by default")
    budget.add_argument("--minutes", type=float, help="per run, in place of equal steps")
    parser.add_argument("--side", type=int, default=192, help="for paper: pixels along a slice")
    parser.add_argument("--cases", type=int, nargs="+", default=[5, 15], help="for cases")
    options = parser.parse_args(arguments)
    bench = Bench(options)
    where = options.device
    if where == "cpu":
        where = f"{torch.get_num_threads()} of the processor's cores"
    budget_text = "{:g} {} on {}".format(*bench.budget, where)
    for name in options.experiments:
        publish(f"{options.task}_{name}", budget_text, *EXPERIMENTS[name](bench))


if __name__ == "__main__":
    main()
