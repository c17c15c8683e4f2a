"""A saved model, ready to predict."""

import logging
import os
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from modalshift.core.errors import DataError, UsageError, suggestion
from modalshift.core.structures import Structures
from modalshift.core.volume import Volume
from modalshift.inference.assessment import Assessment
from modalshift.inference.description import FILE_NAME, Description, DomainModel, Stage
from modalshift.preparation.cleaning import clean
from modalshift.preparation.intensity import Box, check_intensities
from modalshift.preparation.window import Window, with_neighbours

log = logging.getLogger(__name__)

_SLICES_AT_ONCE = 8


def load(run: str | os.PathLike[str]) -> "Model":
    """Open the model of a run, or a `model` folder that was shared alone.

    Example:
        mask = modalshift.load("run").predict(modalshift.Volume(array, affine))
    """
    for folder in (Path(run) / "model", Path(run)):
        if (folder / FILE_NAME).is_file():
            model = Model(folder)
            if not model.description.finished:
                log.warning(
                    "training of %s did not finish, so its masks may be poor. "
                    "Finish it with train --resume",
                    run,
                )
            return model
    raise DataError(
        f"{run} holds no model. Give the folder that train wrote; "
        "if training was cut short, finish it with train --resume"
    )


class Model:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.description = Description.read(folder)
        self.structures = Structures(self.description.structures)
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}

    def domain_for(self, name: str | None) -> DomainModel:
        """The domain of that name; without one, the targets' if they are all treated alike."""
        domains = self.description.domains
        if name is not None:
            for known, domain in sorted(domains.items(), key=lambda item: item[0] != name):
                if known.casefold() == name.casefold():
                    return domain
            raise UsageError(f"the model has no domain '{name}'. {suggestion(name, domains)}")
        targets = {key: each for key, each in domains.items() if not each.is_source} or domains
        first, *others = targets.values()
        if any(other != first for other in others):
            raise UsageError(
                f"this model treats its domains differently; say which with --domain: "
                f"{', '.join(targets)}"
            )
        return first

    def predict(self, volume: Volume, *, domain: str | None = None) -> Volume:
        """The mask on the volume's own grid, in the study's label values. 4D goes frame by frame."""
        chosen = self.domain_for(domain)
        if volume.modality and (volume.modality == "CT") != (chosen.modality == "CT"):
            raise DataError(
                f"the scan is {volume.modality}, but the model's domain is {chosen.modality}; "
                "choose another with --domain"
            )
        check_intensities(volume.array, chosen.modality)
        masks = [self.structures.to_values(self._classes(f, chosen)) for f in volume.frames()]
        return volume.with_array(masks[0] if volume.array.ndim == 3 else np.stack(masks, axis=-1))

    def assess(self, volume: Volume, *, domain: str | None = None) -> Assessment:
        """The mask that `predict` gives, with an estimate of its Dice and any doubts."""
        mask, chosen = self.predict(volume, domain=domain), self.domain_for(domain)
        scores = []
        for frame in volume.frames():
            around = self.locate(frame, chosen.modality, chosen.stages[:-1])
            last = chosen.stages[-1]
            window = Window(frame, last.plan, chosen.modality, around=around, grow=True)
            soft = self._probabilities(window, last)
            hard = soft.argmax(1)[:, None] == np.arange(soft.shape[1])[:, None, None]
            both, each = (soft * hard).sum((0, 2, 3)), (soft + hard).sum((0, 2, 3))
            scores.append((2 * both / np.maximum(each, 1))[1:])
        quality = dict(zip(self.structures.names, np.mean(scores, 0).tolist(), strict=True))
        voxel_ml = mask.geometry.voxel_ml / len(scores)
        volumes = {s.name: int((mask.array == s.value).sum()) * voxel_ml for s in self.structures}
        doubts = [f"no {name} was found" for name, ml in volumes.items() if not ml]
        return Assessment(mask, float(np.mean(scores)), quality, volumes, doubts)

    def locate(self, volume: Volume, modality: str, stages: tuple[Stage, ...]) -> Box | None:
        """Where `stages`, one after another, find the structures; None if they find none."""
        around = None
        for stage in stages:
            window = Window(volume, stage.plan, modality, around=around, grow=True)
            around = window.locate(self._probabilities(window, stage))
        return around

    def _classes(self, volume: Volume, domain: DomainModel) -> NDArray[np.uint8]:
        last = domain.stages[-1]
        around = self.locate(volume, domain.modality, domain.stages[:-1])
        window = Window(volume, last.plan, domain.modality, around=around, grow=True)
        return window.restore(self._probabilities(window, last))

    def _probabilities(self, window: Window, stage: Stage) -> NDArray[np.float32]:
        """(slices, classes, rows, columns), averaged over the members and cleaned."""
        image = window.image()
        seen = with_neighbours(len(image), window.slice_step, stage.plan)
        total = np.zeros((len(image), stage.plan.classes, *image.shape[1:]), np.float32)
        for first in range(0, len(image), _SLICES_AT_ONCE):
            some = slice(first, first + _SLICES_AT_ONCE)
            inputs = {"slices": image[seen[some]] / np.float32(255)}
            for member in stage.members:
                total[some] += self.session(member.graph).run(None, inputs)[0]
        total /= len(stage.members)
        clean(total, stage.plan.pieces)
        return total

    def session(self, graph: str) -> onnxruntime.InferenceSession:
        if graph not in self._sessions:
            options = onnxruntime.SessionOptions()
            # Idle threads would otherwise spin on the cores that resampling needs next.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            content = (self.folder / graph).read_bytes()
            try:
                self._sessions[graph] = onnxruntime.InferenceSession(
                    content, options, providers=["CPUExecutionProvider"]
                )
            except Exception as error:  # ONNX Runtime's errors share no other base
                raise DataError(
                    f"{self.folder / graph} is damaged; copy the model again"
                ) from error
        return self._sessions[graph]
