"""The VarDA paper's figures. Each is saved in `results/` and linked in Markdown."""

import csv
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import harness
import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors
from torch.nn import functional as F

from modalshift.core.run import Run
from modalshift.methods.base import Step
from modalshift.methods.varda.method import VarDA
from modalshift.methods.varda.settings import VarDASettings
from modalshift.preparation.store import Store

CPU = torch.device("cpu")
STEP = Step(number=0, progress=1, seed=0, device=CPU, averaged={})
# By the first word of a term's name.
CURVES = {
    "segmentation": "Source segmentation",
    "source": "Rest of the source VAE",
    "target": "Target VAE",
    "distance": "Distance",
}


def losses(run: Path) -> str:
    """Fig. 3."""
    curves: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    with (run / "losses.csv").open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            group = row["term"].split("/")[1].split("_")[0]
            curves[group][int(row["step"])] += float(row["value"])
    figure = Figure((6, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Step", ylabel="Weighted loss", yscale="log")
    for group, label in CURVES.items():
        axes.plot(curves[group].keys(), curves[group].values(), label=label)
    figure.legend(loc="outside upper center", ncols=2)
    return _save(figure, "losses", "The loss terms during training")


def reconstructions(runs: Mapping[str, Path]) -> str:
    """Fig. 6: three slices of each domain, and under them what each run's decoders make."""
    rows = {}
    for name, run in runs.items():
        grids = _trained(run).previews(STEP).values()
        rows["Slice"], rows[name] = torch.cat([grid[:, :3] for grid in grids], dim=1)
    figure = Figure((1.4 * len(rows["Slice"]), 1.25 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows["Slice"]), subplot_kw={"xticks": [], "yticks": []})
    for line, (name, pictures) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(name)
        for axes, picture in zip(line, pictures, strict=True):
            axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
    return _save(figure, "reconstructions", "Source and target slices with their reconstructions")


def dice_by_cases(curves: Mapping[str, Mapping[int, float]]) -> str:
    """Fig. 7."""
    figure = Figure((5, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="Cases of that domain", ylabel="Mean Dice")
    for name, curve in curves.items():
        axes.plot(curve.keys(), curve.values(), "o-", label=name)
    axes.legend()
    return _save(figure, "cases", "Dice by the number of cases")


def embedding(runs: Mapping[str, Path], slices: int = 200) -> tuple[str, dict[str, float]]:
    """Fig. 8: t-SNE of slices' latents, averaged to 4 x 4 at each scale.

    Also the share of slices whose nearest neighbour is of their own domain, which unlike the
    picture can be compared between runs. Slices of one scan are alike, so it stays above a half.
    """
    figure, told_apart = Figure((4 * len(runs), 4), layout="constrained"), {}
    for axes, (name, run) in zip(figure.subplots(1, len(runs)), runs.items(), strict=True):
        method, features = _trained(run), {}
        for domain in method.store.domains:
            images, means = method.inspect(domain, slices, STEP)
            _, distinct = np.unique(images.flatten(1), axis=0, return_index=True)
            pooled = [F.adaptive_avg_pool2d(mean, 4).flatten(1) for mean in means]
            features[domain] = torch.cat(pooled, dim=1).numpy()[distinct]
        domains = np.repeat(list(features), [len(each) for each in features.values()])
        joined = np.concatenate(list(features.values()))
        nearest = NearestNeighbors(n_neighbors=1).fit(joined).kneighbors()[1][:, 0]
        told_apart[name] = round(float((domains[nearest] == domains).mean()), 3)
        points = TSNE(perplexity=min(30, len(joined) / 4), random_state=0).fit_transform(joined)
        for domain in features:
            axes.scatter(*points[domains == domain].T, s=8, label=domain)
        axes.set(title=name, xticks=[], yticks=[])
        axes.legend()
    return _save(figure, "tsne", "t-SNE of each domain's latents"), told_apart


def _trained(run: Path) -> VarDA:
    settings = VarDASettings.model_validate(Run(run).record.request.settings)
    method = VarDA(settings, Store(run / "store"))
    checkpoint = torch.load(run / "checkpoint.pt", map_location=CPU, weights_only=True)
    method.load_state_dict(checkpoint["trainer"]["method"])
    return method.eval()


def _save(figure: Figure, name: str, description: str) -> str:
    path = harness.HERE / "results" / f"varda_{name}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    return f"![{description}]({path.name})"
