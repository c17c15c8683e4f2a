"""What a method is, and what the loop hands it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from modalshift.core.records import Record
from modalshift.networks.translators import Translator
from modalshift.preparation.store import Store
from modalshift.sampling.appearance import Appearance
from modalshift.sampling.draw import Draw
from modalshift.sampling.warp import Warp

Terms = dict[str, Tensor]


class Optimiser(Record):
    """`muon` orthogonalises the updates of convolutions, and leaves the rest to AdamW."""

    kind: Literal["muon", "adamw"] = "muon"
    rate: PositiveFloat = 5e-3
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = Field(default=0.03, ge=0)


class Settings(Record):
    """What every method takes.

    Attributes:
        randomise: Randomise the appearance of the slices that the segmenter learns from.
        strength: How far, from 0 to 1. If None, training finds what the shift needs.
        pseudo_labels: Also learn from the model's own cleaned masks of the targets.
        pseudo_start: The share of the budget that passes before the first pseudo-labels.
        pseudo_rounds: How many times they are made.
        pseudo_share: The share of each batch that they fill.
        clean_up: Which steps of clean-up pseudo-labels and masks go through: for each structure
            those that were `tested` on the source and did no harm, or `all`, or `none`.
        guard: Go back if pseudo-labels make things worse.
        trained_start: Start the U-Net from the weights that ship with modalshift, not from noise.
        batch: Slices per step, over all processes.
        precision: Of the networks' arithmetic. `auto` is float32, but a single process on a
            budget in minutes takes bf16 if that proves quicker.
        capture: On one CUDA GPU, replay each step as a CUDA graph. This has not yet run on a GPU.
    """

    randomise: bool = True
    strength: float | None = Field(default=None, ge=0, le=1)
    pseudo_labels: bool = True
    pseudo_start: float = Field(default=0.35, ge=0, lt=1)
    pseudo_rounds: int = Field(default=5, ge=1)
    pseudo_share: float = Field(default=0.5, gt=0, lt=1)
    clean_up: Literal["tested", "all", "none"] = "tested"
    guard: bool = True
    trained_start: bool = True
    batch: int = Field(default=8, ge=2)
    precision: Literal["auto", "float32", "bf16"] = "auto"
    capture: bool = False
    optimiser: Optimiser = Optimiser()
    warp: Warp = Warp()
    appearance: Appearance = Appearance()


@dataclass(frozen=True)
class Step:
    """One step of the loop.

    Attributes:
        number: Steps taken before this one.
        progress: From 0 to 1, by steps or by the first process's clock.
        averaged: The running average of each of the method's `segmenters`, in evaluation mode.
        gather: Joins all processes' samples along the first axis, keeping gradients. A loss that
            compares samples with each other needs it.
        live: The method's `segmenters` themselves.
        timed: Progress is by the clock, so any other work takes the place of steps.
    """

    number: int
    progress: float
    seed: int
    device: torch.device
    averaged: Mapping[str, nn.Module]
    gather: Callable[[Tensor], Tensor] = torch.clone
    rank: int = 0
    world: int = 1
    live: Mapping[str, nn.Module] = field(default_factory=dict)
    timed: bool = False

    def draw(self, purpose: str, total: int) -> Draw:
        """Random numbers for this process's share of `total` samples, rounded up to be equal."""
        total += -total % self.world
        return Draw(self.seed, self.number, purpose, total, self.device, self.rank, self.world)


def warm_then_fall(step: Step) -> float:
    """A short rise, a plateau, and a straight fall to nothing."""
    return min(1.0, 0.05 + step.progress / 0.03, (1 - step.progress) / 0.6)


@dataclass(frozen=True)
class Update:
    """Networks that one optimiser moves. `schedule` scales its rate."""

    networks: Sequence[nn.Module]
    optimiser: Optimiser
    schedule: Callable[[Step], float] = warm_then_fall

    def rate_at(self, step: Step) -> float:
        return self.optimiser.rate * self.schedule(step)


class Method(nn.Module, ABC):
    """A way to train. It names updates and yields their losses; the loop does the rest.

    Whatever it keeps between steps belongs in its `state_dict`, which is the checkpoint.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def __init__(self, settings: Settings, store: Store) -> None:
        super().__init__()
        self.store = store

    @abstractmethod
    def updates(self) -> dict[str, Update]: ...

    @abstractmethod
    def losses(self, step: Step) -> Iterator[tuple[str, Terms]]:
        """Yield an update's name and its weighted terms; the update is made before the next.

        Never yield inside `no_grad`, and detach what crosses a yield.
        """

    @abstractmethod
    def segmenters(self) -> dict[str, nn.Module]:
        """For each domain, the network from slices to logits. Domains may share one."""

    def translator(self) -> Translator | None:
        """The network that `translate` uses, if the method has one."""
        return None

    def previews(self, step: Step) -> dict[str, Tensor]:
        """By title, grids of pictures for the report, from 0 to 1.

        Each is (rows, columns, height, width), with a last axis of 3 if it is in colour.
        """
        return {}

    def concerns(self, step: Step) -> list[str]:
        """What the user should be warned of when training ends."""
        return []
