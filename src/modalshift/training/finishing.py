"""What a method leaves besides its segmenters: a translator, previews and warnings."""

import logging

import numpy as np

from modalshift.core.files import atomic
from modalshift.core.run import Run
from modalshift.inference.description import TranslatorModel
from modalshift.training.export import export_translator
from modalshift.training.trainer import Trainer

log = logging.getLogger(__name__)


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
