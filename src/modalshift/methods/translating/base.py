"""A method that translates labelled slices into each target, and learns to segment from them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from modalshift.core.errors import UsageError
from modalshift.losses.segmentation import cross_entropy, merge_unknown, segmentation_terms
from modalshift.methods.base import Method, Step, Terms, Update, warm_then_fall
from modalshift.methods.batch_sampler import BatchSampler
from modalshift.methods.translating.bank import Bank
from modalshift.methods.translating.inspection import faults, with_contours
from modalshift.methods.translating.places import depth_in_body, place_error, with_places
from modalshift.methods.translating.settings import TranslatingSettings
from modalshift.networks.curves import RAMPS, Curves, Ramps
from modalshift.networks.discriminators import PatchGAN, QuickPatchGAN
from modalshift.networks.start import load_start
from modalshift.networks.translator_parts import signed
from modalshift.networks.translators import Translator
from modalshift.networks.unet import UNet
from modalshift.preparation.store import Store
from modalshift.sampling.batch import Batch, Pool
from modalshift.sampling.draw import Draw
from modalshift.sampling.warp import warp

_REFILL = 4  # slices that a bank gains at a time
_INSPECTED = 8  # slices that the translator is judged on
_PREVIEW_STYLES = 3
_UNBENT = 0.2  # of the translator's time: curves are first not bent, and for as long again, less
_VEIL = 0.025  # noise that hides from a critic the scanner's own, which no curve can draw


def halves(progress: float) -> float:
    """A constant rate for the first half, then a straight fall to nothing."""
    return min(1.0, 2 * (1 - progress))


def noise_for(samples: Tensor, draw: Draw, *shape: int) -> Tensor:
    """Normal numbers of that shape for each of `samples`, which are several batches joined."""
    return draw.normal(len(samples) // draw.count, *shape).transpose(0, 1).flatten(0, 1)


class Translating(Method):
    """Three updates in turn: the translator, its critics and the segmenters.

    Attributes:
        partners: The domains that labelled slices are translated into: the targets, and the
            sources too where there are several.
    """

    def __init__(self, settings: TranslatingSettings, store: Store) -> None:
        super().__init__(settings, store)
        if len(store.domains) < 2:
            raise UsageError(
                "this method translates between domains, and the study has only one. "
                "Add a target, or use --method augment"
            )
        self._settings, plan = settings, store.plan
        several_sources = len(store.domains) - len(store.targets) > 1
        self.partners = store.domains if several_sources else store.targets
        self.pools = {domain: Pool.of_domain(store, domain) for domain in store.domains}
        self._target_segmenters = store.targets or store.domains
        self.banks = nn.ModuleList(Bank(settings.bank, plan) for _ in self._target_segmenters)
        own = 0 if settings.shared_segmenter else len(store.targets)
        self.unets = nn.ModuleList(UNet.planned(plan) for _ in range(1 + own))
        plain = not (settings.randomise or settings.pseudo_labels)
        self._share = settings.translated_share or (3 / 4 if plain else 3 / 8)
        self._translated = max(1, round(settings.batch * self._share))
        rest = max(2, settings.batch - self._translated)
        pseudo_share = min(settings.pseudo_share * settings.batch / rest, 0.99)
        of_sampler = settings.model_copy(update={"batch": rest, "pseudo_share": pseudo_share})
        self.sampler = BatchSampler(of_sampler, store)
        for unet in self.unets:
            assert isinstance(unet, UNet)
            if settings.trained_start:
                load_start(unet)
            unet.expect(self.sampler.class_shares())
        self.critics_ramps = Ramps(power=1.3)

    @abstractmethod
    def translator(self) -> Translator: ...

    @abstractmethod
    def critics(self) -> Sequence[nn.Module]: ...

    @abstractmethod
    def translation_losses(self, step: Step) -> Iterator[tuple[str, Terms]]:
        """The terms of the update "translator", then those of "critics"."""

    def updates(self) -> dict[str, Update]:
        settings = self._settings

        def translating(step: Step) -> float:
            return halves(self.maturity(step))

        def segmenting(step: Step) -> float:
            progress = (step.progress - settings.segmenter_from) / (1 - settings.segmenter_from)
            if settings.schedule == "halves":
                return halves(progress)
            return warm_then_fall(replace(step, progress=progress))

        return {
            "translator": Update([self.translator()], settings.translator_optimiser, translating),
            "critics": Update(self.critics(), settings.translator_optimiser, translating),
            "segmenter": Update([self.unets], settings.optimiser, segmenting),
        }

    def losses(self, step: Step) -> Iterator[tuple[str, Terms]]:
        settings = self._settings
        if self.maturity(step) < 1 and not step.number % settings.translator_every:
            for curves in self._curves():
                curves.freedom.fill_(min(max(self.maturity(step) / _UNBENT - 1, 0), 1))
            yield from self.translation_losses(step)
        if step.progress >= settings.segmenter_from:
            yield "segmenter", self._segmenter_terms(step)

    def segmenters(self) -> dict[str, nn.Module]:
        own = dict(zip(self.store.targets, self.unets[1:], strict=False))
        return {domain: own.get(domain, self.unets[0]) for domain in self.store.domains}

    def code(self, domains: Tensor) -> Tensor:
        """One-hot (samples, domains), from places in the store's list."""
        return F.one_hot(domains, len(self.store.domains)).float()

    def warped(self, batch: Batch, draw: Draw) -> Batch:
        return warp(batch, draw, self._settings.warp, self.store.plan)

    def maturity(self, step: Step) -> float:
        """From 0 to 1, over the time in which the translator learns."""
        until, most = self._settings.translator_until, self._settings.translator_steps
        return max(step.progress / until, step.number / most if most else 0)

    def cycle_share(self, step: Step) -> float:
        """Of the cycle's weight. At first it would hold curves in whatever order they fell into."""
        return min(1, 2 * self.maturity(step)) ** 2 if self._settings.curves else 1

    def new_critic(self, maps: int = 0, domains: int = 0) -> nn.Module:
        """For what `shown` gives, and that many further `maps`."""
        width = self._settings.sizes.critic
        if self._settings.curves:
            return QuickPatchGAN(RAMPS + 3 + maps, width, domains)
        return PatchGAN(1 + maps, width, domains=domains)

    def shown(self, slices: Tensor, inputs: Tensor, draw: Draw) -> Tensor:
        """Slices as a critic sees them. Translations keep the outline of their `inputs`."""
        if not self._settings.curves:
            return signed(slices)
        veiled = slices + _VEIL * noise_for(slices, draw, *slices.shape[1:])
        return with_places(signed(self.critics_ramps(veiled)), depth_in_body(inputs))

    def curve_terms(self, made: Tensor, inputs: Tensor, real: Tensor) -> Terms:
        """None without `curves`. `real` has a slice of each translation's new domain."""
        settings = self._settings
        if not settings.curves:
            return {}
        roughness = torch.stack([each.roughness() for each in self._curves()]).mean()
        return {
            "place": settings.place * place_error(made, inputs, real),
            "roughness": settings.roughness * roughness,
        }

    def _curves(self) -> list[Curves]:
        return [each for each in self.translator().modules() if isinstance(each, Curves)]

    def label_error(self, logits: Tensor, labelled: Batch) -> Tensor:
        """Eq. 7, as it reaches the translator."""
        return cross_entropy(
            *merge_unknown(logits, labelled.labels, labelled.known, self.store.plan.enclosing)
        )

    @torch.no_grad()
    def translate(self, batch: Batch, domain: str, draw: Draw) -> Batch:
        """Each sample in a random style."""
        translator = self.translator()
        domains = torch.full_like(batch.domains, self.store.domains.index(domain))
        told = self.code(batch.domains), self.code(domains), draw.normal(translator.style_size)
        made = translator(batch.images, batch.labels, *told)
        at_home = (batch.domains == domains)[:, None, None, None]
        images = torch.where(at_home, batch.images, made)
        return replace(batch, images=images, domains=domains)

    def new_translations(self, domain: str, draw: Draw) -> Batch:
        """Labelled slices, translated for the segmenter to learn from."""
        return self.translate(self.sampler.labelled.draw(draw), domain, draw)

    def _partly_bent(self, domain: str, draw: Draw) -> Batch:
        """Each with a random share of any bends, or the segmenter would rely on their shading."""
        freedoms = {curves: curves.freedom for curves in self._curves()}
        for curves, freedom in freedoms.items():
            curves.freedom = freedom * draw.uniform(0, 1, 1, 1, 1)
        batch = self.new_translations(domain, draw)
        for curves, freedom in freedoms.items():
            curves.freedom = freedom
        return batch

    def _segmenter_terms(self, step: Step) -> Terms:
        labelled, segmenters = self.sampler.batch(step), len(self._target_segmenters)
        if len(self.unets) == 1:
            # Where the slices do not share out evenly, the targets take turns.
            turns = [(step.number + n) % segmenters for n in range(self._translated)]
            translated = [self._translations(n, turns.count(n), step) for n in sorted(set(turns))]
            batches = [Batch.join([labelled, *translated])]
        else:
            beside = [labelled] if self._share < 1 else []
            translated = [self._translations(n, self._translated, step) for n in range(segmenters)]
            batches = [labelled, *(Batch.join([*beside, each]) for each in translated)]
        terms = [
            segmentation_terms(
                unet(batch.images),
                batch.labels,
                batch.known,
                step.gather,
                self.store.plan.enclosing,
            )
            for unet, batch in zip(self.unets, batches, strict=True)
        ]
        names = [name for name in terms[0] if self._settings.dice or name != "dice"]
        return {name: torch.stack([each[name] for each in terms]).sum() for name in names}

    def _translations(self, target: int, count: int, step: Step) -> Batch:
        """Warped, labelled slices that look like one target's."""
        settings, bank, domain = self._settings, self.banks[target], self._target_segmenters[target]
        draw = step.draw(f"translated {domain}", count)
        if not settings.bank:
            batch = self._partly_bent(domain, draw)
        else:
            assert isinstance(bank, Bank)
            if (
                not len(bank)
                or step.number % settings.refill_every == target % settings.refill_every
            ):
                refill = step.draw(f"refill {domain}", _REFILL)
                bank.add(self._partly_bent(domain, refill), step)
            batch = bank.draw(draw)
        return self.warped(batch, draw)

    @torch.no_grad()
    def previews(self, step: Step) -> dict[str, Tensor]:
        """The paper's Fig. 2, and one slice in several styles, under the input's contours."""
        step, domains = replace(step, rank=0, world=1), self.store.domains
        slices = Batch.join([self._fullest(domain, step) for domain in domains])

        def row(batch: Batch, into: Sequence[str]) -> Tensor:
            draw = step.draw("preview", len(batch.images))
            columns = [batch, *(self.translate(batch, domain, draw) for domain in into)]
            return with_contours(torch.cat([c.images for c in columns], 1), batch.labels)

        names = ", ".join(domains)
        grids = {f"Rows: from {names}. Columns: the input, then as {names}": row(slices, domains)}
        if self.translator().style_size:
            source = self._fullest(next(s.domain for s in self.store.scans if s.is_source), step)
            targets = ", ".join(self._target_segmenters)
            title = f"Rows: as {targets}. Columns: the input, then random styles"
            grids[title] = torch.cat(
                [row(source, [d] * _PREVIEW_STYLES) for d in self._target_segmenters]
            )
        return grids

    @torch.no_grad()
    def concerns(self, step: Step) -> list[str]:
        draw = replace(step, rank=0, world=1).draw("inspection", _INSPECTED)
        labelled = self.sampler.labelled.draw(draw)
        found = []
        for domain in self.store.targets:
            made = self.translate(labelled, domain, draw)
            found += [
                f"translation to {domain} {fault}" for fault in faults(labelled.images, made.images)
            ]
        return found

    def _fullest(self, domain: str, step: Step) -> Batch:
        """Of a few slices, the one that shows most, with its labels or else the segmenter's."""
        draw = step.draw(f"fullest {domain}", 2 * _INSPECTED)
        scans = [s for s in self.store.scans if s.domain == domain and s.is_source]
        labels = [self.store.labels[scan.label_slices] for scan in scans]
        if scans:
            batch = Pool(self.store, scans, labels).draw(draw)
        else:
            batch = _segmented(self.pools[domain].draw(draw), step.averaged[domain])
        return batch.pick(batch.labels.sum(dim=(2, 3)).pow(0.25).sum(1).argmax()[None])


def _segmented(batch: Batch, segmenter: nn.Module) -> Batch:
    """With the segmenter's masks as labels."""
    logits = segmenter(batch.images)
    structures = torch.arange(1, logits.shape[1], device=logits.device)[:, None, None]
    return replace(batch, labels=(logits.max(1, keepdim=True).indices == structures).float())
