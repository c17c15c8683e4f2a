"""The figures published for VarDA (Wu and Zhuang, IEEE TMI 2021), and tables beside them."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import harness

from modalshift.core.files import write_text

Published = Mapping[str, tuple[Sequence[float], Sequence[float] | None]]  # Dice, ASSD in mm

CARDIAC = ("myocardium", "left_ventricle", "right_ventricle")
TABLE_4: Published = {
    "NoAdapt": ((14.50, 34.51, 31.10), (21.6, 11.3, 14.5)),
    "PnP-AdaNet": ((64.64, 78.43, 72.66), (4.64, 13.8, 5.30)),
    "CFDnet": ((69.1, 86.4, 76.0), (2.46, 3.07, 4.50)),
    "SIFA": ((70.66, 84.62, 83.99), (2.40, 2.68, 2.05)),
    "VarDA": ((73.03, 88.06, 78.47), (1.73, 2.55, 3.51)),
}
TABLE_5: Published = {
    "decoder-0": ((70.70, 86.62, 77.87), (1.92, 2.63, 4.81)),
    "decoder-3": ((70.73, 86.61, 77.38), (1.86, 2.60, 4.21)),
    "decoder-7": TABLE_4["VarDA"],
    "decoder-11": ((72.86, 87.26, 78.27), (1.89, 2.72, 3.90)),
    "weak-3": ((70.15, 86.55, 74.93), (2.04, 3.10, 5.12)),
    "weak-7": ((71.80, 86.75, 78.11), (2.00, 2.93, 3.80)),
    "weak-11": ((72.16, 87.18, 79.08), (1.99, 2.71, 3.43)),
}

WHOLE_HEART = ("myocardium", "left_atrium", "left_ventricle", "right_atrium", "right_ventricle")
TABLE_2: Published = {
    "NoAdapt": ((0.122, 4.33, 0.980, 0.488, 20.2), None),
    "PnP-AdaNet": ((25.3, 46.3, 48.7, 51.2, 46.6), (11.3, 27.9, 7.75, 21.2, 17.0)),
    "SIFA": ((31.5, 54.4, 64.3, 44.1, 26.7), (11.4, 14.7, 15.5, 16.2, 21.3)),
    "VarDA": ((39.9, 54.8, 60.9, 65.5, 57.0), (5.95, 11.0, 8.54, 7.10, 9.02)),
}
TABLE_3: Published = {
    "NoAdapt": ((0.0811, 3.08, 0.0, 0.742, 23.9), None),
    "PnP-AdaNet": ((32.7, 49.7, 48.4, 62.4, 44.2), (6.89, 22.6, 9.56, 20.7, 20.0)),
    "SIFA": ((37.1, 65.7, 61.2, 51.9, 18.5), (11.8, 5.47, 16.0, 14.7, 21.6)),
    "VarDA": ((47.0, 63.1, 73.8, 71.1, 73.4), (4.73, 5.33, 4.30, 6.97, 4.56)),
}


def scores_table(
    measured: Mapping[str, dict], published: Published | None = None, order: Sequence[str] = ()
) -> str:
    """A row for each variant and target, then for each variant that is only quoted.

    Args:
        measured: By variant, as `harness.train_and_score` returns them.
        order: The structures as the published figures list them. Other studies get none of those.
    """
    targets = next(iter(measured.values()))["domains"]
    structures = list(next(iter(targets.values()))["structures"])
    quoted = published if published and set(structures) == set(order) else {}
    structures = list(order) if quoted else structures

    def beside(name: str) -> list[str]:
        return _cells(*quoted[name]) if name in quoted else [""] * (3 if quoted else 0)

    rows: list[list[object]] = []
    for name, result in measured.items():
        for domain, scores in result["domains"].items():
            dice, assd = (
                [scores["structures"][each][key] for each in structures]
                for key in ("dice", "assd_mm")
            )
            label = f"{name}, {domain}" if len(targets) > 1 else name
            rows.append([label, *_cells(dice, assd), *beside(name)])
    rows += [[name, "not run", "", "", *beside(name)] for name in quoted if name not in measured]
    header = ["Variant", "Mean Dice", "Dice", "ASSD, mm"]
    header += ["Published mean", "Published Dice", "Published ASSD"] if quoted else []
    listed = ", ".join(each.replace("_", " ") for each in structures)
    return f"{harness.table(header, rows)}\n\nIn order: {listed}."


def _cells(dice: Sequence[float], assd: Sequence[float] | None) -> list[str]:
    distances = ", ".join(f"{each:.2f}" for each in assd) if assd else "undefined"
    return [f"{fmean(dice):.1f}", ", ".join(f"{each:.1f}" for each in dice), distances]


def publish(name: str, budget: str, figures: object, text: str) -> None:
    """Write `results/varda_NAME.json` and `.md`, and print the latter."""
    harness.record(f"varda_{name}", {"budget": budget, "runs": figures})
    text = f"{text}\n\nEach run: {budget}.\n"
    write_text(harness.HERE / "results" / f"varda_{name}.md", text)
    print(text)
