"""`disentangler`: one translator between all domains, trained together with the segmenters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from modalshift.losses.adversarial import confusion_loss, critic_loss, domain_loss, fooling_loss
from modalshift.losses.intensities import intensity_distance, region_means, unevenness
from modalshift.losses.translation import absolute_error, foreground, mode_seeking, style_kl
from modalshift.methods.base import Step, Terms
from modalshift.methods.disentangler.anatomy import likeness, regions
from modalshift.methods.disentangler.first_curves import first_curves
from modalshift.methods.disentangler.settings import PRESETS, DisentanglerSettings
from modalshift.methods.translating.base import Translating, pick, segmented, whole_shares
from modalshift.networks.curves import IntensityCurves
from modalshift.networks.discriminators import PatchGAN
from modalshift.networks.translation import signed
from modalshift.networks.translators import Disentangler, Encoded
from modalshift.preparation.store import Store
from modalshift.sampling.batch import Batch, middle
from modalshift.sampling.draw import Draw

_DRIFT = 2  # holds a curve near its first fit, which saw whole domains and not two slices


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
        curves = IntensityCurves(*first_curves(store)) if settings.curves else None
        self.network = Disentangler(sizes, domains, curves)
        self.content_critic = PatchGAN(sizes.width, sizes.critic, layers=2, outputs=domains)
        self.image_critic = PatchGAN(1, sizes.critic, domains=domains)
        self.structure_critic = PatchGAN(2, sizes.critic, domains=domains)

    def translator(self) -> Disentangler:
        return self.network

    def critics(self) -> Sequence[nn.Module]:
        return self.content_critic, self.image_critic, self.structure_critic

    def contest(self, step: Step) -> Iterator[tuple[str, Terms]]:
        network, weights = self.network, self.settings.weights
        draw = step.draw("groups", whole_shares(self.settings.groups, step))
        labelled, *partners = self._groups(step, draw)
        batch, routes = Batch.join([labelled, *partners]), self._routes(draw)
        real, code = middle(batch.images), self.code(batch.domains)
        target = code[routes.ends]

        def noise(like: Tensor) -> Tensor:
            drawn = draw.normal(len(like) // draw.count, network.style_size)
            return drawn.transpose(0, 1).flatten(0, 1)

        encoded = network.encode(real, code)
        mean, log_variance = network.style_encoder(real)
        style = mean + noise(real) * (log_variance / 2).exp()
        inputs, prior = encoded.pick(routes.starts), noise(target)
        styled = network.decode(inputs, target, style.index_select(0, routes.ends))
        sampled = network.decode(inputs, target, prior)
        fakes, fake_code = torch.cat([styled, sampled]), target.repeat(2, 1)

        terms = {
            "kl": style_kl(mean, log_variance),
            "reconstruction": absolute_error(
                signed(network.decode(encoded, code, style)), signed(real)
            ),
            "content_adversarial": confusion_loss(self.content_critic(encoded.content)),
            "content": absolute_error(network.encode(styled, target).content, inputs.content),
            "adversarial": fooling_loss(self.image_critic(signed(fakes), fake_code)),
        }
        if weights.latent:
            terms["latent"] = self._latent_regression(inputs, target, prior)
        if weights.mode_seeking:
            other = noise(target)
            again = network.decode(inputs, target, other)
            terms["mode_seeking"] = mode_seeking(signed(sampled), signed(again), prior, other)
        if weights.means or weights.distribution or weights.evenness:
            terms |= self._intensity_terms(batch, routes, encoded, styled, sampled)

        # The labelled slices come first among the translations, partner by partner.
        taught = sampled[: len(real) - draw.count]
        partner_code = code[draw.count :]
        logits = self._logits(step, taught)
        terms["segmentation"] = self.label_error(logits, Batch.join([labelled] * len(partners)))
        fake_joint = torch.cat([signed(taught), foreground(logits)], dim=1)
        if weights.structure:
            terms["structure"] = fooling_loss(self.structure_critic(fake_joint, partner_code))
        yield "translator", {n: w * terms[n] for n, w in weights if w}

        scores = self.image_critic(
            signed(torch.cat([real, fakes.detach()])), torch.cat([code, fake_code])
        )
        terms = {
            "content": domain_loss(self.content_critic(encoded.content.detach()), code),
            "image": critic_loss(scores[routes.ends], scores[len(real) :]),
        }
        if weights.structure:
            seen = real[draw.count :]
            real_joint = torch.cat([signed(seen), foreground(self._logits(step, seen))], dim=1)
            joints = torch.cat([real_joint, fake_joint.detach()])
            scores = self.structure_critic(joints, partner_code.repeat(2, 1))
            terms["structure"] = critic_loss(*scores.chunk(2))
        yield "critics", terms

    def _groups(self, step: Step, draw: Draw) -> list[Batch]:
        """Labelled slices, then as many real slices of each partner, chosen to show the same."""
        settings = self.settings
        labelled = self.lessons.labelled.draw(draw)
        wants_masks = settings.candidates > 1 or settings.weights.means
        batches = [labelled]
        for domain in self.partners:
            pool = self.pools[domain]
            if not wants_masks or step.progress < settings.masks_from:
                batches.append(pool.draw(draw))
                continue
            candidates = Batch.join([pool.draw(draw) for _ in range(settings.candidates)])
            candidates = segmented(candidates, step.averaged[domain])
            wanted = labelled.labels.repeat(settings.candidates, 1, 1, 1)
            best = likeness(candidates.labels, wanted).view(-1, draw.count).argmax(0)
            batches.append(pick(candidates, best * draw.count + torch.arange(draw.count).to(best)))
        return [self.warped(batch, draw) for batch in batches]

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
            return self.judge(step, self.partners[0], slices)
        parts = zip(self.partners, slices.chunk(len(self.partners)), strict=True)
        return torch.cat([self.judge(step, domain, part) for domain, part in parts])

    def _latent_regression(self, inputs: Encoded, target: Tensor, prior: Tensor) -> Tensor:
        """Eq. 4. Neither encoder learns from it, or they would agree on a hidden watermark."""
        network = self.network
        made = network.decode(inputs._replace(content=inputs.content.detach()), target, prior)
        frozen = {name: each.detach() for name, each in network.style_encoder.named_parameters()}
        return absolute_error(
            torch.func.functional_call(network.style_encoder, frozen, (made,))[0], prior
        )

    def _intensity_terms(
        self, batch: Batch, routes: Routes, encoded: Encoded, styled: Tensor, sampled: Tensor
    ) -> Terms:
        """A translation should have the intensities of the real slice that lent its style."""
        areas, inputs = regions(middle(batch.images), batch.labels), encoded.pick(routes.starts)
        if self.network.curves:
            # Gas is left out: lung on the real slice would otherwise darken fat on the other.
            areas = areas * encoded.ramps[:, :1].square()
        ours, theirs, real = (
            areas[routes.starts],
            areas[routes.ends],
            middle(batch.images)[routes.ends],
        )
        # A random style is held more loosely: it need only be like real slices on the whole.
        means = region_means(styled, ours, real, theirs)
        means = means + region_means(sampled, ours, real, theirs) / 2
        body, real_body = ours[:, :1], theirs[:, :1]
        distribution = intensity_distance(styled, body, real, real_body)
        evenness = torch.zeros_like(means)
        if curves := self.network.curves:
            target = self.code(batch.domains[routes.ends])
            curved = curves(inputs.ramps, inputs.source, target)
            drift = curves.learnt(inputs.source, target).square().mean()
            means = means + region_means(curved, ours, real, theirs) + _DRIFT * drift
            distribution = distribution + intensity_distance(curved, body, real, real_body)
            structures = batch.labels[routes.starts].square()
            changes = torch.cat([styled - curved.detach(), sampled - curved.detach()])
            evenness = unevenness(changes, structures.repeat(2, 1, 1, 1))
        return {"means": means, "distribution": distribution, "evenness": evenness}
