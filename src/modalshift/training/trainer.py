"""A method with its optimisers and averaged weights: all that one step changes."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from modalshift.core.errors import ModalshiftError
from modalshift.methods.base import Method, Step
from modalshift.training.averaging import Averages
from modalshift.training.optimisers import build_optimisers


class DivergedError(ModalshiftError):
    """A loss term stopped being a number."""


class Trainer:
    def __init__(self, method: Method, fabric: Fabric, seed: int) -> None:
        self.method = method.to(fabric.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.fabric, self.seed = fabric, seed
        self.steps_taken = 0
        self.averages = Averages(method.segmenters())
        self._updates = method.updates()
        self._parameters = {
            name: list(nn.ModuleList(update.networks).parameters())
            for name, update in self._updates.items()
        }
        self._optimisers = {
            name: build_optimisers(self._parameters[name], update.optimiser)
            for name, update in self._updates.items()
        }

    def step_at(self, progress: float) -> Step:
        fabric = self.fabric
        return Step(
            self.steps_taken,
            progress,
            self.seed,
            fabric.device,
            self.averages.by_domain,
            self._gather,
            fabric.global_rank,
            fabric.world_size,
        )

    def take_step(self, progress: float) -> dict[str, float]:
        """Make each update that the method yields, and return every term as `update/term`."""
        fabric, step = self.fabric, self.step_at(progress)
        values: dict[str, float] = {}
        losses = self.method.losses(step)
        while True:
            with fabric.autocast():
                name, terms = next(losses, ("", {}))
            if not name:
                break
            stacked = torch.stack([term.float() for term in terms.values()])
            # Only this update's networks get gradients, whichever others the terms passed through.
            stacked.sum().backward(inputs=self._parameters[name])
            for term, value in zip(terms, stacked.tolist(), strict=True):
                if not math.isfinite(value):
                    raise DivergedError(
                        f"the loss term '{name}/{term}' became {value} at step {step.number}. The "
                        "last good checkpoint is kept. Try a lower --set optimiser.rate"
                    )
                values[f"{name}/{term}"] = value
            self._update(name, step)
        self.averages.update(self.steps_taken)
        self.steps_taken += 1
        return values

    def _update(self, name: str, step: Step) -> None:
        update = self._updates[name]
        for optimiser in self._optimisers[name]:
            for group in optimiser.param_groups:
                group["lr"] = update.optimiser.rate * update.schedule(step)
            optimiser.step()
            optimiser.zero_grad()

    def _gather(self, samples: Tensor) -> Tensor:
        if self.fabric.world_size == 1:
            return samples
        gathered = self.fabric.all_gather(samples, sync_grads=True)
        assert isinstance(gathered, Tensor)
        return gathered.transpose(0, 1).flatten(0, 1)

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps_taken": self.steps_taken,
            "method": self.method.state_dict(),
            "averages": self.averages.state_dict(),
            "optimisers": {
                name: [each.state_dict() for each in optimisers]
                for name, optimisers in self._optimisers.items()
            },
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps_taken = state["steps_taken"]
        self.method.load_state_dict(state["method"])
        self.averages.load_state_dict(state["averages"])
        for name, optimisers in self._optimisers.items():
            for optimiser, saved in zip(optimisers, state["optimisers"][name], strict=True):
                optimiser.load_state_dict(saved)
