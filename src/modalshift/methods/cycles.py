"""`cyclegan` (Zhu et al., 2017) and `synseg` (Huo et al., 2018): two generators per target."""

from collections.abc import Iterator, Sequence
from types import MappingProxyType

import torch
from pydantic import Field
from torch import nn

from modalshift.core.errors import UsageError
from modalshift.losses.adversarial import critic_loss, fooling_loss
from modalshift.losses.translation import absolute_error
from modalshift.methods.base import Step, Terms
from modalshift.methods.translating.base import Translating
from modalshift.methods.translating.settings import CURVES, TranslatingSettings
from modalshift.networks.translator_parts import signed
from modalshift.networks.translators import Cycles
from modalshift.preparation.store import Store


class CycleSettings(TranslatingSettings):
    """Weights beside the adversarial term's 1.

    Attributes:
        cycle: Of the error after translating there and back.
        segmentation: Of the segmenter's error on translations, as it reaches the generator.
    """

    cycle: float = Field(10, ge=0)
    segmentation: float = Field(0, ge=0)


_RIVAL = CURVES | {"cycle": 1}
CYCLEGAN = _RIVAL | {"segmenter_from": 0.4}
SYNSEG = _RIVAL | {"segmentation": 1}
_PAPER = {
    "trained_start": False,
    "curves": False,
    "cycle": 10,
    "sizes.width": 256,
    "sizes.critic": 64,
    "sizes.encoder_blocks": 0,
    "sizes.blocks": 9,
    "translator_optimiser.kind": "adamw",
    "translator_optimiser.rate": 2e-4,
}


class CycleMethod(Translating):
    """CycleGAN translates first and segments afterwards; SynSeg does both at once."""

    settings_class = CycleSettings
    presets = MappingProxyType({"paper": _PAPER})

    def __init__(self, settings: CycleSettings, store: Store) -> None:
        super().__init__(settings, store)
        if not store.targets:
            raise UsageError("this method needs a target. Add one, or use --method augment")
        self.settings = settings
        targets = [store.domains.index(domain) for domain in store.targets]
        self.cycles = Cycles(settings.sizes, targets, settings.curves)
        self.source_critics, self.target_critics = (
            nn.ModuleList(self.new_critic() for _ in store.targets) for _ in range(2)
        )

    def translator(self) -> Cycles:
        return self.cycles

    def critics(self) -> Sequence[nn.Module]:
        return self.source_critics, self.target_critics

    def translation_losses(self, step: Step) -> Iterator[tuple[str, Terms]]:
        settings = self.settings
        draw = step.draw("groups", settings.groups)
        labelled = self.warped(self.sampler.labelled.draw(draw), draw)
        source = labelled.images
        cycle, segmentation, trials, hops = [], [], [], []
        for n, domain in enumerate(self.store.targets):
            there, back = self.cycles.there[n], self.cycles.back[n]
            target = self.warped(self.pools[domain].draw(draw), draw).images
            as_target, as_source = there(source), back(target)
            cycle.append(absolute_error(signed(back(as_target)), signed(source)))
            cycle.append(absolute_error(signed(there(as_source)), signed(target)))
            for critics, made, inputs, real in (
                (self.target_critics, as_target, source, target),
                (self.source_critics, as_source, target, source),
            ):
                hops.append((made, inputs, real))
                seen = self.shown(real, real, draw), self.shown(made, inputs, draw)
                trials.append((critics[n], *seen))
            if settings.segmentation:
                segmentation.append(self.label_error(step.averaged[domain](as_target), labelled))

        fooling = [fooling_loss(critic(fake)) for critic, _, fake in trials]
        terms = {
            "adversarial": torch.stack(fooling).sum(),
            "cycle": settings.cycle * self.cycle_share(step) * torch.stack(cycle).sum(),
        }
        means = self.curve_terms(*map(torch.cat, zip(*hops, strict=True)))
        terms |= {name: len(hops) * mean for name, mean in means.items()}
        if segmentation:
            terms["segmentation"] = settings.segmentation * torch.stack(segmentation).sum()
        yield "translator", terms

        judged = [
            critic_loss(*critic(torch.cat([real, fake.detach()])).chunk(2))
            for critic, real, fake in trials
        ]
        yield "critics", {"image": torch.stack(judged).sum()}
