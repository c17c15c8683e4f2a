"""The stages of a run whose study has no source: a received model gains domains, and loses none."""

import logging
from operator import or_
from typing import NamedTuple

import numpy as np
from torch import nn

from modalshift import __version__
from modalshift.core.errors import UsageError
from modalshift.core.files import write_bytes
from modalshift.core.thinning import spread
from modalshift.inference.description import Description, Stage
from modalshift.inference.model import Model, tidied
from modalshift.inference.quality.borders import border_misfit
from modalshift.inference.quality.plausibility import mean_oddity
from modalshift.methods.base import Settings
from modalshift.methods.source_free import SourceFree
from modalshift.methods.teacher import predict_stored, with_statistics
from modalshift.postprocessing.probabilities import Probabilities
from modalshift.preparation.store import Store
from modalshift.sampling.batch import Pool
from modalshift.training.export import export_segmenters
from modalshift.training.fitting.budget import Budget
from modalshift.training.fitting.loop import start_trainer
from modalshift.training.fitting.trainer import Trainer
from modalshift.training.rebuilding import rebuild_segmenter
from modalshift.training.stages import Stages

log = logging.getLogger(__name__)

_COMPARED_SCANS = 6
_FEWEST_SCANS = 3
_CLEARLY_ODDER = 0.05
_PLAUSIBLE = 0.1  # the most oddity at which edges count: the wrong organ has as good an edge
_IMPLAUSIBLE = "its masks are still unlike the sizes and shapes that the model knows"
_CLEARLY_CLOSER = 0.004  # as a share of a structure; learning from itself alone moves it less


class Evidence(NamedTuple):
    """About a network's masks. Its confidence is none: self-training raises that in any case.

    Attributes:
        misfit: Beyond the median of the source's labels. True outlines stray that far too, so a
            mask that comes closer to the edges need not be truer.
    """

    oddity: float
    misfit: float

    def objection(self, before: Evidence, scans: int) -> str:
        """Why these masks do not count as better; empty if they do."""
        if self.oddity > before.oddity + _CLEARLY_ODDER:
            return "its masks strayed from the sizes and shapes that the model knows"
        if self.oddity < before.oddity - _CLEARLY_ODDER:
            return ""
        if self.oddity > _PLAUSIBLE:
            return _IMPLAUSIBLE
        if scans < _FEWEST_SCANS:
            return f"with fewer than {_FEWEST_SCANS} scans it would forget how others look"
        if self.misfit > before.misfit - _CLEARLY_CLOSER:
            return "its outlines lie no better on the scans' edges"
        return ""


_FLAWLESS = Evidence(oddity=0, misfit=0)


class AdaptingStages(Stages):
    @property
    def _received(self) -> Model:
        assert self._parent is not None
        return self._parent

    @property
    def _origin(self) -> str:
        """The received domain that the new ones start from."""
        model, wanted = self._received, self._record.request.start_domain
        return model.domain_name(wanted) if wanted else model.domain_like(self._study.targets[0])

    def _stage(self, number: int) -> Stage:
        return self._received.description.domains[self._origin].stages[number]

    def _trainer(self, number: int, store: Store) -> tuple[Trainer, Settings]:
        if self._group.size > 1:
            raise UsageError("a study without sources trains on one device; leave out --devices")
        method, settings = self._method(number)
        device, seed = self._group.device, self._record.request.seed
        received = rebuild_segmenter(self._received, self._origin, number, method).to(device)
        self._before = self._evidence(received, store, number)
        # The scans' own statistics mend a network that saw one contrast, and harm one that saw all.
        refitted = with_statistics(received, Pool(store, store.scans), seed, 0, device)
        is_worse = self._evidence(refitted, store, number).objection(self._before, len(store.scans))
        stage = self._stage(number)
        # A model of format 1 tried neither, but refines only structures that are solid.
        clean_up = {"air": stage.refined, "pieces": (True,) * len(stage.refined)}
        clean_up |= stage.choices.clean_up
        # Here it mends pseudo-labels, for which the trial of the veto allows for a shift.
        vetoed = clean_up.get("veto", stage.refined)
        clean_up["refine"] = tuple(map(or_, stage.refined, vetoed, strict=True))
        for name in self._received.description.files:
            write_bytes(self._run.model / name, self._received.read(name))
        adapter = SourceFree(settings, store, received if is_worse else refitted, clean_up)
        return start_trainer(adapter, settings, seed, self._group, {"method": "adapting"}), settings

    def _budget(self, share: float, store: Store) -> Budget:
        """Next to none, where even flawless masks would not be taken."""
        if not len(store.labels) and _FLAWLESS.objection(self._before, len(store.scans)):
            return Budget(1, 0)
        return super()._budget(share, store)

    def _describe(
        self, trainer: Trainer, settings: Settings, number: int, stage_finished: bool
    ) -> Description:
        received, store = self._received.description, trainer.method.store
        stage = self._stage(number)
        if stage_finished and (why := self._why_not(trainer, number)):
            log.warning("adapting did not help: %s. The received weights are kept", why)
            members = dict.fromkeys(store.domains, stage.members[0])
            choices = stage.choices.model_copy(update={"went_back": True})
            witness = stage.witness
        else:
            members = export_segmenters(trainer.averages.by_domain, stage.plan, self._run.model)
            choices = stage.choices.model_copy(update={"went_back": False})
            witness = None if len(store.labels) else stage.witness or stage.members[0]
        added = self._domains(number, members, choices, witness)
        return Description(
            made_by=f"modalshift {__version__}",
            method=received.method,
            finished=stage_finished and number == len(self._plans) - 1,
            structures=received.structures,
            domains=received.domains | added,
            reference=received.reference,
            translator=received.translator,
            training=self._training(trainer),
            adapted=tuple(added),
        )

    def _why_not(self, trainer: Trainer, number: int) -> str:
        """What speaks against the adapted weights. Corrections are better evidence than this."""
        store = trainer.method.store
        if len(store.labels):
            return ""
        after = self._evidence(trainer.averages[0], store, number)
        if after.oddity > _PLAUSIBLE:  # however much less so: it has only grown sure of wrong masks
            return _IMPLAUSIBLE
        return after.objection(self._before, len(store.scans))

    def _evidence(self, network: nn.Module, store: Store, number: int) -> Evidence:
        model, stage, masks, misfits = self._received, self._stage(number), {}, []
        for scan in spread(store.scans, _COMPARED_SCANS):
            image = store.images[scan.slices]
            found = Probabilities.of(predict_stored(network, image, self._group.device))
            found = tidied(found, image, stage)
            masks[scan] = (255 * found.whole()[:, 1:]).astype(np.uint8)
            misfits.append(border_misfit(image, found.likeliest(), store.plan.classes))
        names, reference = model.structures.classes.names, model.description.reference
        beyond = np.subtract(misfits, reference.median_misfits(names, unrecorded=0)).clip(0).mean()
        return Evidence(mean_oddity(masks, store.plan, names, reference), float(beyond))
