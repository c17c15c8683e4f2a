"""Training a run's stages in turn, and keeping its record and its model up to date."""

import logging
import time
from collections.abc import Sequence

from modalshift import __version__
from modalshift.core.plan import Plan
from modalshift.core.run import Run, RunRecord
from modalshift.inference.description import Description, DomainModel, Member, Stage
from modalshift.inference.model import Model
from modalshift.methods.registry import METHODS, settings_for
from modalshift.preparation.planner import COARSE_SHARE
from modalshift.training.budget import Budget
from modalshift.training.devices import Device
from modalshift.training.export import export_segmenters
from modalshift.training.loop import fit, make_trainer
from modalshift.workflows.prepare import StudyData

log = logging.getLogger(__name__)

_SAVING_SECONDS = 0.5


class Stages:
    def __init__(
        self,
        run: Run,
        record: RunRecord,
        data: StudyData,
        plans: Sequence[Plan],
        device: Device,
        started: float,
    ) -> None:
        self._run, self._record, self._data, self._plans = run, record, data, plans
        self._device = device
        self._zero = started - record.seconds

    def train(self) -> None:
        for number in range(len(self._record.steps_taken), len(self._plans)):
            self._train_stage(number)

    def _train_stage(self, number: int) -> None:
        run, plan, request = self._run, self._plans[number], self._record.request
        is_last = number == len(self._plans) - 1
        folder = run.stage(number, len(self._plans))
        store = self._data.store(folder / "store", plan, Model(run.model) if number else None)
        log.info(
            "%s: %d slices of %d x %d pixels at %.2f mm, on %s",
            *("Training" if is_last else "Learning to find the structures", len(store.images)),
            *(*plan.patch, plan.spacing, self._device),
        )
        method = request.method
        settings = METHODS[method][0].settings_class.model_validate(request.settings)
        if not is_last:
            # Finding the structures is no method's concern, so the quickest one does it.
            method = "self-training"
            shared = {"randomise": settings.randomise, "pseudo_labels": settings.pseudo_labels}
            settings = settings_for(method, None, shared)
        trainer = make_trainer(method, settings, store, request.seed, self._device)

        def publish(stage_finished: bool) -> None:
            members = export_segmenters(trainer.averages.by_domain, plan, run.model)
            self._describe(number, members, stage_finished and is_last).write(run.model)
            done = (trainer.steps_taken,) if stage_finished else ()
            self._record = self._record.model_copy(
                update={
                    "seconds": round(time.monotonic() - self._zero, 2),
                    "steps_taken": self._record.steps_taken + done,
                    "finished": stage_finished and is_last,
                }
            )
            run.write_record(self._record)

        fit(trainer, self._budget(1 if is_last else COARSE_SHARE), folder, publish, method)

    def _budget(self, share: float) -> Budget:
        """That share of what is left."""
        request = self._record.request
        if request.steps is not None:
            return Budget(max(1, round((request.steps - sum(self._record.steps_taken)) * share)), 0)
        left = 60 * (request.minutes or 0) - (time.monotonic() - self._zero) - _SAVING_SECONDS
        if left < 1:
            log.warning("preparing the data took the whole budget; give more --minutes")
        return Budget(None, left * share)

    def _describe(self, number: int, members: dict[str, Member], finished: bool) -> Description:
        study = self._data.study
        earlier = Description.read(self._run.model).domains if number else {}
        domains = {
            name: DomainModel(
                modality=domain.modality,
                is_source=name in study.sources,
                stages=(
                    *(earlier[name].stages[:number] if earlier else ()),
                    Stage(plan=self._plans[number], members=(members[name],)),
                ),
            )
            for name, domain in study.domains.items()
        }
        return Description(
            made_by=f"modalshift {__version__}",
            method=self._record.request.method,
            finished=finished,
            structures=study.structures.members,
            domains=domains,
        )
