"""A method with its optimisers and averaged weights: all that one step changes."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from modalshift.core.errors import ModalshiftError
from modalshift.methods.base import Method, Step, Terms
from modalshift.methods.batch_sampler import Drawn
from modalshift.methods.self_training import OneSegmenter
from modalshift.training.distributed.group import ProcessGroup
from modalshift.training.fitting import replay
from modalshift.training.fitting.averaging import Averages
from modalshift.training.fitting.optimisers import Rate, build_optimisers


class DivergedError(ModalshiftError):
    """A loss term or a weight stopped being a number."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}. The last good checkpoint, if there is one, is kept. Train into a new "
            "folder with a lower --set optimiser.rate"
        )


class Trainer:
    """`recipe` is what another process needs to build the same trainer."""

    def __init__(
        self, method: Method, group: ProcessGroup, seed: int, recipe: Mapping[str, Any]
    ) -> None:
        self.method = method.to(group.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.group, self.seed, self.recipe = group, seed, recipe
        self.steps_taken, self.timed = 0, False
        self._replay: replay.Replay | None = None
        self._unread: Terms = {}
        self._segmenters = method.segmenters()
        self.averages = Averages(self._segmenters)
        self._updates = method.updates()
        self._parameters = {
            name: list(nn.ModuleList(update.networks).parameters())
            for name, update in self._updates.items()
        }
        self._statistics = {
            name: [
                buffer
                for key, buffer in nn.ModuleList(update.networks).named_buffers()
                if key.endswith(("running_mean", "running_var"))
            ]
            for name, update in self._updates.items()
        }
        self._optimisers = {
            name: build_optimisers(self._parameters[name], update.optimiser)
            for name, update in self._updates.items()
        }

    def step_at(self, progress: float) -> Step:
        group = self.group
        return Step(
            self.steps_taken,
            progress,
            self.seed,
            group.device,
            self.averages.by_domain,
            group.gather,
            group.rank,
            group.size,
            self._segmenters,
            self.timed,
        )

    def capture(self) -> bool:
        """From now on, replay steps as a CUDA graph, if the method and the device allow it."""
        method, group = self.method, self.group
        if (
            not isinstance(method, OneSegmenter)
            or group.size > 1
            or group.device.type != replay.CAPTURED_ON
        ):
            return False
        (name,) = self._updates

        def work(drawn: Drawn, rate: Tensor) -> Terms:
            with group.autocast():
                terms = method.terms(drawn, group.gather)
            return self._learn(name, terms, rate)

        self._replay = replay.Replay(work, group.device)
        return True

    def take_step(self, progress: float) -> dict[str, float]:
        """Make each update that the method yields, and return every term as `update/term`.

        With capture, the terms are the previous step's: the host draws while the GPU still works.
        """
        step = self.step_at(progress)
        values = self._replayed(step) if self._replay else _read(self._made(step), step.number)
        self.averages.update(self.steps_taken)
        self.steps_taken += 1
        return values

    def _made(self, step: Step) -> Terms:
        made: Terms = {}
        losses = self.method.losses(step)
        while True:
            with self.group.autocast():
                name, terms = next(losses, ("", {}))
            if not name:
                return made
            made |= self._learn(name, terms, self._updates[name].rate_at(step))

    def _replayed(self, step: Step) -> dict[str, float]:
        assert self._replay and isinstance(self.method, OneSegmenter)
        with self.group.autocast():
            drawn = self.method.drawn(step)
        values = _read(self._unread, step.number - 1)
        (update,) = self._updates.values()
        self._unread = self._replay(drawn, update.rate_at(step), self.group.bf16)
        return values

    def _learn(self, name: str, terms: Terms, rate: Rate) -> Terms:
        stacked = torch.stack([term.float() for term in terms.values()])
        # Only this update's networks get gradients, whichever others the terms passed through.
        stacked.sum().backward(inputs=self._parameters[name])
        stacked = stacked.detach()
        self.group.average(self._parameters[name], [stacked, *self._statistics[name]])
        self._update(name, rate)
        return {f"{name}/{term}": value for term, value in zip(terms, stacked, strict=True)}

    def _update(self, name: str, rate: Rate) -> None:
        for optimiser in self._optimisers[name]:
            optimiser.step(rate)

    def check_weights(self) -> None:
        """A gradient that is not a number spoils the weights one step before any loss shows it."""
        if not all(each.isfinite().all() for each in self.method.parameters()):
            raise DivergedError(f"the weights became NaN or infinite by step {self.steps_taken}")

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


def _read(terms: Terms, step: int) -> dict[str, float]:
    """The one place where a step waits for the device."""
    numbers = torch.stack(list(terms.values())).tolist() if terms else []
    values = dict(zip(terms, numbers, strict=True))
    for term, value in values.items():
        if not math.isfinite(value):
            raise DivergedError(f"the loss term '{term}' became {value} at step {step}")
    return values
