"""What a method leaves besides its segmenters: a translator, previews and warnings."""

import hashlib
import logging
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from modalshift.core.files import atomic, write_bytes
from modalshift.core.run import Run
from modalshift.inference.description import TranslatorModel
from modalshift.networks.translators import Translator
from modalshift.preparation.store import Store
from modalshift.training.export import to_onnx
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


class _Style(nn.Module):
    def __init__(self, translator: Translator) -> None:
        super().__init__()
        self.translator = translator

    def forward(self, slices: Tensor) -> Tensor:
        return self.translator.style_of(slices)[..., None, None]


def export_translator(translator: Translator, store: Store, folder: Path) -> TranslatorModel:
    def save(kind: str, graph: bytes) -> str:
        name = f"{kind}-{hashlib.sha256(graph).hexdigest()[:12]}.onnx"
        write_bytes(folder / name, graph)
        return name

    translator, size = deepcopy(translator).cpu(), translator.style_size
    slices = {"slices": torch.zeros(1, 1, 32, 32)}
    codes = {name: torch.zeros(1, len(store.domains)) for name in ("source", "target")}
    masks = torch.zeros(1, store.plan.classes - 1, 32, 32)
    examples = {**slices, "masks": masks, **codes, "style": torch.zeros(1, size)}
    graph = to_onnx(translator, examples, "translated")
    return TranslatorModel(
        graph=save("translator", graph),
        style_graph=save("style", to_onnx(_Style(translator), slices, "style")) if size else None,
        style_size=size,
        domains=tuple(store.domains),
    )
