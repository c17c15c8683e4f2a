"""`disentangler`: one translator between all domains, trained together with the segmenters."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from modalshift.losses.adversarial import confusion_loss, critic_loss, domain_loss, fooling_loss
from modalshift.losses.translation import absolute_error, foreground, mode_seeking, style_kl
from modalshift.methods.base import Step, Terms
from modalshift.methods.disentangler.examples import Examples
from modalshift.methods.disentangler.fitting import first_palette
from modalshift.methods.disentangler.settings import PRESETS, DisentanglerSettings
from modalshift.methods.translating.base import Translating, noise_for
from modalshift.networks.discriminators import PatchGAN
from modalshift.networks.translator_parts import signed
from modalshift.networks.translators import Disentangler
from modalshift.preparation.store import Store
from modalshift.sampling.batch import Batch
from modalshift.sampling.draw import Draw

_MASK_GAIN = 4  # so that one mask weighs as much as the many channels of its slice


class Routes(NamedTuple):
    """For each translation, the places of its input and of a real slice of its new domain."""

    starts: Tensor
    ends: Tensor


class DisentanglerMethod(Translating):
    """Each group's labelled slice goes to every partner, and each partner's to one other domain."""

    settings_class = DisentanglerSettings
    presets = PRESETS

    def __init__(self, settings: DisentanglerSettings, store: Store) -> None:
        super().__init__(settings, store)
        self.settings, sizes, domains = settings, settings.sizes, len(store.domains)
        palette = first_palette(store, sizes.style) if settings.palette else None
        self.network = Disentangler(sizes, domains, palette, settings.curves)
        self.examples = Examples(settings, store)
        self.content_critic = PatchGAN(sizes.width, sizes.critic, layers=2, outputs=domains)
        self.image_critic = self.new_critic(domains=domains)
        maps = store.plan.classes - 1 if settings.each_structure else 1
        self.structure_critic = self.new_critic(maps, domains)

    def translator(self) -> Disentangler:
        return self.network

    def critics(self) -> Sequence[nn.Module]:
        return self.content_critic, self.image_critic, self.structure_critic

    def losses(self, step: Step) -> Iterator[tuple[str, Terms]]:
        self.examples.refresh(step, self.network.palette)
        yield from super().losses(step)

    def translation_losses(self, step: Step) -> Iterator[tuple[str, Terms]]:
        network, weights = self.network, self.settings.weights
        draw = step.draw("groups", self.settings.groups)
        labelled, *partners = self._groups(draw)
        batch, routes = Batch.join([labelled, *partners]), self._routes(draw)
        real, code = batch.images, self.code(batch.domains)
        target = code[routes.ends]

        def noise(like: Tensor) -> Tensor:
            return noise_for(like, draw, network.style_size)

        mean, log_variance = network.style_encoder(real)
        encoded = network.encode(real, batch.labels, code, mean)
        style = mean + noise(real) * (log_variance / 2).exp()
        inputs, prior = encoded.pick(routes.starts), noise(target)
        styled = network.decode(inputs, target, style.index_select(0, routes.ends))
        sampled = network.decode(inputs, target, prior)
        fakes = self.shown(torch.cat([styled, sampled]), inputs.slices.repeat(2, 1, 1, 1), draw)
        fake_code = target.repeat(2, 1)

        terms = {
            "kl": style_kl(mean, log_variance),
            "adversarial": fooling_loss(self.image_critic(fakes, fake_code)),
        }
        if weights.reconstruction:
            again = network.decode(encoded, code, style)
            terms["reconstruction"] = absolute_error(signed(again), signed(real))
        if weights.content_adversarial:
            terms["content_adversarial"] = confusion_loss(self.content_critic(encoded.content))
        if weights.content:
            there = network.encode(styled, inputs.masks, target, mean[routes.ends])
            terms["content"] = absolute_error(there.content, inputs.content)
        read = network.style_of(sampled)
        if weights.cycle:
            there = network.encode(sampled, inputs.masks, target, read)
            back = network.decode(there, inputs.source, style.index_select(0, routes.starts))
            error = absolute_error(signed(back), signed(inputs.slices))
            terms["cycle"] = self.cycle_share(step) * error
        if weights.latent:
            terms["latent"] = absolute_error(read, prior)
        if weights.mode_seeking:
            other = noise(target)
            again = network.decode(inputs, target, other)
            terms["mode_seeking"] = mode_seeking(signed(sampled), signed(again), prior, other)

        # The labelled slices come first among the translations, partner by partner.
        taught, truth = sampled[: len(real) - draw.count], Batch.join([labelled] * len(partners))
        partner_code, each_structure = code[draw.count :], self.settings.each_structure
        if weights.segmentation or (weights.structure and not each_structure):
            logits = self._logits(step, taught)
            terms["segmentation"] = self.label_error(logits, truth)
        if weights.structure:
            maps = _MASK_GAIN * truth.labels if each_structure else foreground(logits)
            fake_joint = torch.cat([fakes[len(styled) :][: len(taught)], maps], dim=1)
            terms["structure"] = fooling_loss(self.structure_critic(fake_joint, partner_code))
        weighted = {name: weight * terms[name] for name, weight in weights if weight}
        yield "translator", weighted | self.curve_terms(sampled, inputs.slices, real[routes.ends])

        reals = self.shown(real, real, draw)
        scores = self.image_critic(torch.cat([reals, fakes.detach()]), torch.cat([code, fake_code]))
        terms = {"image": critic_loss(scores[routes.ends], scores[len(real) :])}
        if weights.content_adversarial:
            terms["content"] = domain_loss(self.content_critic(encoded.content.detach()), code)
        if weights.structure:
            logits = self._logits(step, real[draw.count :])
            maps = _as_masks(logits) if each_structure else foreground(logits)
            real_joint = torch.cat([reals[draw.count :], maps], dim=1)
            joints = torch.cat([real_joint, fake_joint.detach()])
            scores = self.structure_critic(joints, partner_code.repeat(2, 1))
            terms["structure"] = critic_loss(*scores.chunk(2))
        yield "critics", terms

    def new_translations(self, domain: str, draw: Draw) -> Batch:
        """Some go unpainted, so that the segmenter's own masks never decide all that it sees."""
        labelled = self.sampler.labelled.draw(draw)
        masks = labelled.labels * draw.chance(self.settings.painted_share, 1, 1, 1)
        made = self.translate(replace(labelled, labels=masks), domain, draw)
        return replace(made, labels=labelled.labels)

    def _groups(self, draw: Draw) -> list[Batch]:
        """Labelled slices, then as many real slices of each partner, chosen to show the same."""
        labelled = self.sampler.labelled.draw(draw)
        partners = [self.examples.like(labelled, domain, draw) for domain in self.partners]
        return [self.warped(batch, draw) for batch in (labelled, *partners)]

    def _routes(self, draw: Draw) -> Routes:
        """Over many steps, every ordered pair of domains."""
        others = len(self.partners)
        partners = torch.arange(1, others + 1, device=draw.device)[:, None].expand(-1, draw.count)
        onward = 1 + draw.uniform(0, others, others).T.long().clamp(max=others - 1)
        starts = torch.cat([torch.zeros_like(partners), partners])
        ends = torch.cat([partners, (partners + onward) % (others + 1)])
        group = torch.arange(draw.count, device=draw.device)
        return Routes(*((rows * draw.count + group).flatten() for rows in (starts, ends)))

    def _logits(self, step: Step, slices: Tensor) -> Tensor:
        """For slices that come partner by partner, each from that partner's segmenter."""
        if len(self.unets) == 1:
            return step.averaged[self.partners[0]](slices)
        parts = zip(self.partners, slices.chunk(len(self.partners)), strict=True)
        return torch.cat([step.averaged[domain](part) for domain, part in parts])


def _as_masks(logits: Tensor) -> Tensor:
    """Sharpened, or their softness alone would tell them from true labels."""
    return _MASK_GAIN * (3 * logits.float()).softmax(1)[:, 1:]
