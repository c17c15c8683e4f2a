"""Training a run's stages in turn, and keeping its record and its model up to date."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from modalshift import __version__
from modalshift.core.errors import DataError
from modalshift.core.files import atomic
from modalshift.core.plan import Plan
from modalshift.core.run import Run, RunRecord
from modalshift.core.study import Study
from modalshift.inference.description import (
    Choices,
    Description,
    DomainModel,
    Member,
    Stage,
    Training,
    TranslatorModel,
)
from modalshift.inference.model import Model
from modalshift.inference.quality.plausibility import measure_source
from modalshift.methods.base import Settings
from modalshift.methods.registry import DEFAULT_METHOD, METHODS, settings_for
from modalshift.preparation.planner import COARSE_SHARE
from modalshift.preparation.store import Store, StoredScan
from modalshift.training.choosing import choices_of, name_missed_structures, seconds_to_keep
from modalshift.training.distributed.group import ProcessGroup
from modalshift.training.export import check_segmenters, export_segmenters, export_translator
from modalshift.training.fitting.budget import Budget
from modalshift.training.fitting.loop import fit, make_trainer
from modalshift.training.fitting.trainer import Trainer
from modalshift.training.resuming import CHECKPOINT, migrate_checkpoint
from modalshift.training.warm_start import (
    load_weights,
    warm_changes,
    widened_reference,
    with_inherited_strength,
)

log = logging.getLogger(__name__)

# Gives the store in a folder under a plan. The model, if any, finds the structures in the targets.
StoreMaker = Callable[[Path, Plan, Model | None], Store]

_STEPS_TO_LEARN = 100
_SAVING_SECONDS = 0.5
_TRANSLATOR_SECONDS = 3.0  # to export it, inspect it and draw its previews


def coarse_settings(settings: Settings, is_warm: bool) -> Settings:
    """Finding the structures is no method's concern, so the default one, the quickest, does it."""
    shared = settings.model_dump(
        include={"randomise", "strength", "pseudo_labels", "precision", "guard", "trained_start"}
    )
    shared = warm_changes(settings_for(DEFAULT_METHOD, None, {}), shared) if is_warm else shared
    return settings_for(DEFAULT_METHOD, None, shared)


def existing_store(folder: Path, plan: Plan, locator: Model | None = None) -> Store:
    """The `StoreMaker` of a run whose scans are not at hand."""
    try:
        if (store := Store(folder)).plan == plan:
            return store
    except OSError, ValueError:
        pass
    raise DataError(
        f"the study's scans are not found, and {folder} has yet to be made from them. "
        "Resume where the scans are"
    )


def finish(trainer: Trainer, run: Run) -> TranslatorModel | None:
    """Warn, save the previews and export the translator, for a method that has them."""
    method, step = trainer.method, trainer.step_at(1)
    for concern in method.concerns(step):
        log.warning("%s. Train for longer, or use --method self-training for masks", concern)
    if previews := method.previews(step):
        grids = {title: grid.float().cpu().numpy() for title, grid in previews.items()}
        with atomic(run.previews_file) as draft:
            np.savez_compressed(draft, allow_pickle=False, **grids)
    translator = method.translator()
    return translator and export_translator(translator, method.store, run.model)


class Stages:
    """Only the `study`'s structures and the names and modalities of its domains are read."""

    def __init__(
        self,
        run: Run,
        record: RunRecord,
        study: Study,
        plans: Sequence[Plan],
        group: ProcessGroup,
        started: float,
    ) -> None:
        self._run, self._record, self._study, self._plans = run, record, study, plans
        self._group = group
        self._parent = Model(run.start) if record.request.start_from else None
        self._zero = started - record.seconds

    def train(self, make_store: StoreMaker) -> None:
        for number in range(len(self._record.steps_taken), len(self._plans)):
            folder = self._run.stage(number, len(self._plans))
            locator = Model(self._run.model) if number else None
            self._train_stage(number, make_store(folder / "store", self._plans[number], locator))

    def _train_stage(self, number: int, store: Store) -> None:
        run, plan = self._run, self._plans[number]
        is_last = number == len(self._plans) - 1
        folder = run.stage(number, len(self._plans))
        log.info(
            "%s: %d slices of %d x %d pixels at %.2f mm, on %s",
            *("Training" if is_last else "Learning to find the structures", len(store.images)),
            *(*plan.patch, plan.spacing, self._group),
        )
        trainer, settings = self._trainer(number, store)
        migrate_checkpoint(trainer, folder)

        def publish(stage_finished: bool) -> None:
            self._describe(trainer, settings, number, stage_finished).write(run.model)
            done = (trainer.steps_taken,) if stage_finished else ()
            self._record = self._record.model_copy(
                update={
                    "seconds": round(time.monotonic() - self._zero, 2),
                    "steps_taken": self._record.steps_taken + done,
                    "finished": stage_finished and is_last,
                }
            )
            run.write_record(self._record)

        budget = self._budget(1 if is_last else COARSE_SHARE, store)
        is_resumed = (folder / CHECKPOINT).exists()  # and so has a budget of its own
        if budget.steps is None and budget.seconds < 1 and not is_resumed:
            log.warning("preparing the data took the whole budget; give more --minutes")
        if is_last:
            budget.seconds -= seconds_to_keep(budget.seconds, store)
        if trainer.method.translator():
            budget.seconds -= _TRANSLATOR_SECONDS
        try_bf16 = settings.precision == "auto"
        title = trainer.recipe["method"]
        fit(trainer, budget, folder, publish, title, is_last=is_last, try_bf16=try_bf16)
        if is_last and budget.steps is None and trainer.steps_taken < _STEPS_TO_LEARN:
            training = budget.spent / max(trainer.steps_taken, 1) * _STEPS_TO_LEARN
            needed = (self._record.seconds - budget.spent + 2 * training) / 60
            log.warning(
                "only %d steps fitted into the budget, which is too few to learn from. This "
                "machine, as busy as it is now, needs --minutes %.2g or more",
                *(trainer.steps_taken, needed),
            )

    def _method(self, number: int) -> tuple[str, Settings]:
        request = self._record.request
        settings = settings_for(request.method, None, {}, request.settings)
        if number == len(self._plans) - 1:
            return request.method, settings
        return DEFAULT_METHOD, coarse_settings(settings, bool(request.start_from))

    def _trainer(self, number: int, store: Store) -> tuple[Trainer, Settings]:
        method, settings = self._method(number)
        if parent := self._parent:
            settings = with_inherited_strength(settings, parent, number, store.targets)
        trainer = make_trainer(method, settings, store, self._record.request.seed, self._group)
        if method not in METHODS:
            check_segmenters(trainer.averages.by_domain, store, method)
        names = self._study.structures.classes.names
        self._reference = measure_source(store, names)
        if parent:
            load_weights(trainer, parent, number)
            self._reference = widened_reference(self._reference, names, parent)
        return trainer, settings

    def _describe(
        self, trainer: Trainer, settings: Settings, number: int, stage_finished: bool
    ) -> Description:
        """The model as it stands, whose files this writes."""
        members = export_segmenters(
            trainer.averages.by_domain, self._plans[number], self._run.model
        )
        finished = stage_finished and number == len(self._plans) - 1
        choices = choices_of(trainer, settings) if stage_finished else Choices()
        if finished:
            name_missed_structures(trainer, self._study.structures.classes.names)
        return Description(
            made_by=f"modalshift {__version__}",
            method=self._record.request.method,
            finished=finished,
            structures=self._study.structures.members,
            domains=self._domains(number, members, choices),
            reference=self._reference,
            translator=finish(trainer, self._run) if finished else None,
            training=self._training(trainer),
        )

    def _budget(self, share: float, store: Store) -> Budget:
        """That share of what is left."""
        request = self._record.request
        if request.steps is not None:
            return Budget(max(1, round((request.steps - sum(self._record.steps_taken)) * share)), 0)
        return Budget(None, (self._deadline() - time.monotonic()) * share)

    def _deadline(self) -> float:
        minutes = self._record.request.minutes
        return self._zero + 60 * minutes - _SAVING_SECONDS if minutes else math.inf

    def _training(self, trainer: Trainer) -> Training:
        store = trainer.method.store

        def count(scans: Sequence[StoredScan]) -> dict[str, int]:
            return {d: len({s.case for s in scans if s.domain == d}) for d in store.domains}

        return Training(
            **self._record.request.model_dump(exclude={"method", "approved", "start_domain"}),
            steps_taken=(*self._record.steps_taken, trainer.steps_taken),
            cases=count(store.scans),
            labelled_cases=count([scan for scan in store.scans if scan.first_label is not None]),
        )

    def _domains(
        self,
        number: int,
        members: dict[str, Member],
        choices: Choices,
        witness: Member | None = None,
    ) -> dict[str, DomainModel]:
        earlier = Description.read(self._run.model).domains if number else {}
        return {
            name: DomainModel(
                modality=domain.modality,
                is_source=name in self._study.sources,
                series=domain.series,
                stages=(
                    *(earlier[name].stages[:number] if earlier else ()),
                    Stage(
                        plan=self._plans[number],
                        members=(members[name],),
                        choices=choices,
                        witness=witness,
                    ),
                ),
            )
            for name, domain in self._study.domains.items()
        }
