"""A saved model, ready to predict."""

import logging
import os
from collections.abc import Iterator
from functools import partial, reduce
from pathlib import Path
from typing import Self

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from modalshift.core.errors import DataError, UsageError, suggestion
from modalshift.core.files import user_path
from modalshift.core.series import standard_modality
from modalshift.core.structures import Structures
from modalshift.core.threads import in_order, one_blas_thread
from modalshift.core.volume import Volume
from modalshift.inference.description import FILE_NAME, Description, DomainModel, Stage
from modalshift.inference.quality.assessment import Assessment
from modalshift.inference.quality.borders import border_misfit
from modalshift.inference.quality.flips import doubt_about, flipped, parse_flip, promising_flips
from modalshift.inference.quality.score import QualityScore, score_quality
from modalshift.inference.quality.shapes import Shapes
from modalshift.inference.quality.wrong_input import examine
from modalshift.inference.runtime import open_session
from modalshift.inference.views import ViewEnsemble
from modalshift.postprocessing.cleaning import clean, dice_by_structure
from modalshift.postprocessing.probabilities import Probabilities
from modalshift.postprocessing.refining import only_for, refine
from modalshift.preparation.intensity import Box, mended
from modalshift.preparation.window import Floats, Window, check_field_of_view, with_neighbours

log = logging.getLogger(__name__)

_SLICES_AT_ONCE = 8
_VALUES_AT_ONCE = 2**18  # pixels of all classes, so that a slab stays in a core's cache
_BLANK = bytes(4096)  # a disk block
_REMEDY = "copy the model again, or have train --resume write it again from its run"


def load(run: str | os.PathLike[str]) -> Model:
    """Open the model of a run, or a `model` folder that was shared alone."""
    return Model.open(run)


def tidied(found: Probabilities, image: NDArray[np.uint8], stage: Stage) -> Probabilities:
    """Refined and cleaned, as the stage's trials chose."""
    if any(stage.refined):
        refined = refine(found, image, background=stage.choices.background_weight)
        found = only_for(stage.refined, found, refined)
    return clean(found, stage.pieces)


class Model:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.description = Description.read(folder)
        self.structures = Structures(self.description.structures)
        self._sessions: dict[str, onnxruntime.InferenceSession] = {}
        stages = [stage for domain in self.description.domains.values() for stage in domain.stages]
        self._members = {member for stage in stages for member in stage.members}
        for name in sorted(self.description.files):
            # Prediction needs no weights, so a model may be shared without them.
            if name.endswith(".onnx") or (folder / name).exists():
                self.read(name)
        if self.description.format_version == 1:
            self._check_unhashed_graphs()

    def _check_unhashed_graphs(self) -> None:
        """Format 1 has no hash of a segmenter's graph, so each is held against its weights.

        The graph holds the last convolution unchanged, and no blank stretch that the weights lack.
        """
        import safetensors.numpy

        for member in self._members:
            if (self.folder / member.weights).exists():
                graph, weights = self.read(member.graph), self.read(member.weights)
                kernels = [w for w in safetensors.numpy.load(weights).values() if w.ndim == 4]
                is_own = any(each.tobytes() in graph for each in sorted(kernels, key=np.size))
                if not is_own or (_BLANK in graph and _BLANK not in weights):
                    raise self._damaged(member.graph)

    def _damaged(self, name: str) -> DataError:
        return DataError(f"{self.folder / name} is damaged, or is another model's; {_REMEDY}")

    @classmethod
    def open(cls, run: str | os.PathLike[str]) -> Self:
        folders = [user_path(run) / "model", user_path(run)]
        if not (folder := next((each for each in folders if (each / FILE_NAME).is_file()), None)):
            raise DataError(
                f"{run} holds no model. Give the folder that train wrote; if training was cut "
                "short or the model was lost, go on with train --resume"
            )
        model = cls(folder)
        if not model.description.finished:
            log.warning(
                "training of %s did not finish, so its masks may be poor. "
                "Finish it with train --resume",
                run,
            )
        return model

    def read(self, name: str) -> bytes:
        """One of the model's files, checked against its hash."""
        path = self.folder / name
        if not path.is_file():
            raise DataError(f"{path} is missing; {_REMEDY}")
        if not self.description.matches(name, content := path.read_bytes()):
            raise self._damaged(name)
        return content

    def domain_name(self, name: str) -> str:
        """The model's spelling of a domain's name."""
        known = self.description.domains
        matches = [each for each in known if each.casefold() == name.casefold()]
        if not matches:
            raise UsageError(f"the model has no domain '{name}'. {suggestion(name, known)}")
        return name if name in known else matches[0]

    def domain_for(self, name: str | None) -> DomainModel:
        """The domain of that name; without one, the targets' if they are all treated alike."""
        domains = self.description.domains
        if name is not None:
            return domains[self.domain_name(name)]
        targets = {key: domains[key] for key in self.description.targets} or domains
        first, *others = targets.values()
        if any(other.series != first.series for other in others):
            first, *others = (each.model_copy(update={"series": None}) for each in targets.values())
        if any(other != first for other in others):
            raise UsageError(
                f"this model treats its domains differently; say which with --domain: "
                f"{', '.join(targets)}"
            )
        return first

    def domain_like(self, name: str) -> str:
        """That name, or for a new domain the first target's."""
        domains = self.description.domains
        return name if name in domains else [*self.description.targets, *domains][0]

    def domain_of(self, modality: str) -> str | None:
        """A domain of that modality, targets first. None if there is none, or all targets are."""
        alike = {k: d for k, d in self.description.domains.items() if d.modality == modality}
        targets = [self.description.domains[name] for name in self.description.targets]
        if targets and all(each.modality == modality for each in targets):
            return None
        return min(alike, key=lambda name: alike[name].is_source, default=None)

    def predict(self, volume: Volume, **options: str | None) -> Volume:
        """The mask on the volume's own grid, in the study's label values. Doubts are logged.

        The options are those of `assess`.
        """
        assessment = self.assess(volume, **options)
        if assessment.doubts:
            log.warning("check this mask: %s", "; ".join(assessment.doubts))
        return assessment.mask

    def assess(
        self,
        volume: Volume,
        *,
        domain: str | None = None,
        modality: str | None = None,
        flip: str | None = None,
    ) -> Assessment:
        """The mask, with an estimate of its Dice and any doubts. 4D goes frame by frame.

        Args:
            modality: What the scan is, whatever its header and the domain say.
            flip: The directions that its header has swapped, such as "left-right".

        Example:
            assessment = modalshift.load("run").assess(volume)
            print(assessment.quality, assessment.doubts)
        """
        declared = modality and standard_modality(modality)
        chosen = self.domain_for(domain or (self.domain_of(declared) if declared else None))
        applied = parse_flip(flip)
        scan = flipped(volume, applied)
        check_field_of_view(scan.geometry, *(stage.plan for stage in chosen.stages))
        modality, misfits = examine(volume, chosen.modality, declared)
        with one_blas_thread():
            first, *others = scan.frames()
            frames = [self.segment(first := mended(first, modality), modality, chosen)]
            frames += [self.segment(mended(each, modality), modality, chosen) for each in others]
            score, stage = frames[0][1], chosen.stages[0]
            glance = stage.plan, partial(self._run, stage), self.context(stage)
            tried = {
                other: self.segment(flipped(first, other), modality, chosen)[1].fit
                for other in promising_flips(first, modality, score, *glance)
            }
            misfits += doubt_about(tried, applied, score.fit)
        return Assessment.of(volume, frames, misfits, self.structures)

    def locate(self, volume: Volume, modality: str, stages: tuple[Stage, ...]) -> Box | None:
        """Where `stages`, one after another, find the structures; None if they find none."""
        around = None
        for stage in stages:
            window = Window(volume, stage.plan, modality, around=around, grow=True)
            around = window.locate(self.probabilities(window.image(), stage))
        return around

    def segment(
        self, volume: Volume, modality: str, domain: DomainModel
    ) -> tuple[NDArray[np.uint8], QualityScore]:
        """The class of each voxel of a 3D scan, and how far to trust them."""
        last, plan = domain.stages[-1], domain.stages[-1].plan
        around = self.locate(volume, modality, domain.stages[:-1])
        window = Window(volume, plan, modality, around=around, grow=True)
        image, ensemble = window.image(), ViewEnsemble(plan.classes)
        probabilities = self.probabilities(image, last, ensemble)
        stack = probabilities.likeliest()
        score = score_quality(
            ensemble.certainty,
            border_misfit(image, stack, plan.classes),
            Shapes.of(stack, plan.classes, plan.spacing, window.slice_step, window.ends),
            self.structures.classes,
            self.description.reference,
            self._witnessed(image, stack, last),
        )
        return window.restore(probabilities), score

    def _witnessed(
        self, image: NDArray[np.uint8], stack: NDArray[np.uint8], stage: Stage
    ) -> NDArray[np.float64] | float:
        """Per structure, the Dice between `stack` and what the stage's witness finds."""
        if not stage.witness:
            return 1
        found = self.probabilities(image, stage.model_copy(update={"members": (stage.witness,)}))
        return np.nan_to_num(dice_by_structure(stack, found.likeliest(), stage.plan.classes))

    def probabilities(
        self, image: NDArray[np.uint8], stage: Stage, ensemble: ViewEnsemble | None = None
    ) -> Probabilities:
        """Of a window's image, refined and cleaned. With `ensemble`, the mean of several views."""

        def slab(first: int) -> tuple[Floats, ViewEnsemble]:
            seen = with_neighbours(image, context, first, first + at_once)
            slices, own = np.divide(seen, 255, dtype=np.float32), ViewEnsemble(stage.plan.classes)
            return own.gather(network, slices, whole) if ensemble else network(slices), own

        def slabs() -> Iterator[Floats]:
            for future in in_order(slab, range(0, len(image), at_once)):
                found, tally = future.result()
                if ensemble:
                    ensemble.absorb(tally)
                yield found

        context, network = self.context(stage), partial(self._run, stage)
        whole = any(member.whole_scan for member in stage.members)
        fitting = _VALUES_AT_ONCE // (stage.plan.classes * image[0].size)
        at_once = len(image) if whole else min(max(fitting, 1), _SLICES_AT_ONCE)
        return tidied(Probabilities(image.shape, slabs()), image, stage)

    def _run(self, stage: Stage, slices: Floats) -> Floats:
        """The mean of a stage's networks."""
        found = [
            self.session(each.graph).run(None, {"slices": slices})[0] for each in stage.members
        ]
        return found[0] if len(found) == 1 else reduce(np.add, found) / len(found)

    def context(self, stage: Stage) -> int:
        """How many neighbours on each side of a slice the stage's networks take."""
        return self.session(stage.members[0].graph).get_inputs()[0].shape[1] // 2

    def session(self, graph: str) -> onnxruntime.InferenceSession:
        if graph not in self._sessions:
            content = self.read(graph)
            # Slabs on a thread each keep the cores busy between the network's runs, too.
            in_slabs = any(each.graph == graph and not each.whole_scan for each in self._members)
            try:
                self._sessions[graph] = open_session(content, 1 if in_slabs else None)
            except Exception as error:  # ONNX Runtime's errors share no other base
                raise self._damaged(graph) from error
        return self._sessions[graph]
