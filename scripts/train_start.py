"""Train the starting weights that ship with modalshift, on random anatomies alone.

    python scripts/train_start.py -o src/modalshift/networks/start.safetensors

The network learns a dozen anatomies at a time, each through a head of its own, and the oldest gives
way to a new one every few hundred steps. So it comes to hold what any anatomy needs.
"""

import argparse
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import safetensors.torch
import torch
from random_anatomy import SHAPE, STRUCTURES, Anatomy
from torch import nn
from torch.nn import functional as F

from modalshift.core.files import write_bytes
from modalshift.losses.segmentation import segmentation_terms
from modalshift.methods.base import Optimiser
from modalshift.networks.unet import UNet
from modalshift.sampling.appearance import Appearance, randomise
from modalshift.sampling.batch import Batch
from modalshift.sampling.draw import Draw
from modalshift.sampling.warp import Warp, warp
from modalshift.training.devices import keep_freed_memory, without_denormals
from modalshift.training.distributed.group import ProcessGroup
from modalshift.training.fitting.optimisers import build_optimisers
from modalshift.training.fitting.pace import has_bf16

WIDTHS = (32, 48, 64, 96)
_AT_ONCE, _NEW_EVERY = 12, 250
_BATCH, _CPU = 8, torch.device("cpu")
_OPTIMISER = Optimiser(rate=3e-3, weight_decay=0.05)
_WARP, _PLAN = (
    Warp(zoom=0.3),
    SimpleNamespace(crop=(80, 80), rotate_freely=False, mirror=False),
)


class Task:
    """An anatomy, with the head that segments it."""

    def __init__(self, seed: int) -> None:
        self.anatomy = Anatomy.of(seed)
        network = UNet(STRUCTURES + 1, WIDTHS)
        network.expect(self.anatomy.classes.flatten().bincount() / self.anatomy.classes.numel())
        self.head = network.head
        (self.optimiser,) = build_optimisers(list(self.head.parameters()), _OPTIMISER)

    def batch(self, draw: Draw) -> Batch:
        """Slices with neighbours that lie at any distance, as thin and thick slices have."""
        images, classes = self.anatomy.images, self.anatomy.classes
        patients, middles, gaps = (draw.uniform(0, n, 1).long() for n in (len(images), SHAPE[0], 3))
        slices = (middles + gaps * torch.arange(-1, 2)).clamp(0, SHAPE[0] - 1)
        labels = classes[patients, middles] == torch.arange(1, STRUCTURES + 1)[:, None, None]
        known = torch.ones(labels.shape[:2], dtype=torch.bool)
        batch = Batch(images[patients, slices], labels.float(), known, patients[:, 0])
        return randomise(
            warp(batch, draw, _WARP, _PLAN), draw, Appearance().at(self.anatomy.strength)
        )


def train(steps: int, seed: int) -> UNet:
    torch.manual_seed(seed)
    network = UNet(STRUCTURES + 1, WIDTHS, context=1, standardised=False)
    network.head = nn.Identity()
    network.to(memory_format=torch.channels_last)
    optimisers = build_optimisers(list(network.parameters()), _OPTIMISER)
    seeds = iter(range(seed * 10**6, (seed + 1) * 10**6))
    tasks = deque((Task(next(seeds)) for _ in range(_AT_ONCE)), _AT_ONCE)
    total, group = 0.0, ProcessGroup(_CPU, bf16=has_bf16(_CPU))
    for step in range(1, steps + 1):
        task = tasks[step % _AT_ONCE]
        batch = task.batch(Draw(seed, step, "start", _BATCH, _CPU))
        with group.autocast():
            logits = F.pixel_shuffle(task.head(network.features(batch.images)[0]).contiguous(), 2)
        loss = sum(segmentation_terms(logits, batch.labels, batch.known, torch.clone).values())
        loss.backward()
        for optimiser in optimisers:
            optimiser.step(_OPTIMISER.rate * min(1, step / 200, 0.05 + (1 - step / steps) / 0.4))
        task.optimiser.step(5 * _OPTIMISER.rate)
        total += loss.item()
        if not step % _NEW_EVERY:
            tasks.append(Task(next(seeds)))
            print(f"step {step}: loss {total / _NEW_EVERY:.3f}", flush=True)
            total = 0.0
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=36_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    keep_freed_memory()
    with without_denormals():
        network = train(options.steps, options.seed)
    weights = {name: each.detach().half().contiguous() for name, each in network.named_parameters()}
    write_bytes(options.output, safetensors.torch.save(weights))


if __name__ == "__main__":
    main()
