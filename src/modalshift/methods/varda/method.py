"""One step of VarDA: Algorithm 1 and Eq. 14 of Wu and Zhuang (2021)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from modalshift.losses.adversarial import critic_loss, fooling_loss
from modalshift.losses.segmentation import batch_dice, cross_entropy, merge_unknown
from modalshift.losses.variational import (
    Gaussian,
    conditional_entropy,
    gaussian_kl,
    squared_error,
    structure_entropy,
)
from modalshift.methods.base import Method, Step, Terms, Update
from modalshift.methods.batch_sampler import BatchSampler
from modalshift.methods.varda.alignment import discriminator_input, latent_distance
from modalshift.methods.varda.autoencoders import Autoencoders, sample
from modalshift.methods.varda.curves import Curve, Curves
from modalshift.methods.varda.settings import PRESETS, VarDASettings
from modalshift.networks.discriminators import PatchGAN
from modalshift.networks.unet import standardise
from modalshift.networks.variational_unet import shrink_to
from modalshift.preparation.store import Store
from modalshift.sampling.batch import Batch, Pool
from modalshift.sampling.precision import in_float32
from modalshift.sampling.warp import warp

_DECAY = 0.9
_PREVIEWED = 6
_SEARCH_STEP, _SEARCH_SHARE = 250, 0.25  # the source alone trains until either is reached
_SEARCH_SLICES, _STEPS_PER_TRY = 32, 4


@dataclass(frozen=True)
class _Pass:
    """What one draw of the latents gives.

    Attributes:
        logits: At full size.
        labels: (samples, classes, rows, columns): the truth where there is one, else ŷ.
    """

    latents: list[Tensor]
    logits: Tensor
    labels: Tensor
    terms: Terms


class VarDA(Method):
    """Segments from latents that a VAE for each domain learns, and that a distance aligns.

    Each step joins a labelled batch to an unlabelled one. Several targets take turns to fill
    the latter, so a step costs the same for any number of them.
    """

    settings_class = VarDASettings
    presets = PRESETS
    _usual: Tensor

    def __init__(self, settings: VarDASettings, store: Store) -> None:
        super().__init__(settings, store)
        self.settings = settings
        self.sampler = BatchSampler(settings, store)
        self.autoencoders = Autoencoders(settings, store)
        adapts = settings.target_weight or settings.alignment.kind != "none"
        # Without a term of their own, target slices count only through shared statistics.
        used = settings.target_batch and (adapts or not settings.normalises_by_scan)
        targets = store.targets if used else []
        self._targets = [Pool.of_domain(store, domain) for domain in targets]
        self._is_source = [domain not in store.targets for domain in store.domains]
        self.register_buffer("_usual", self.sampler.class_shares()[1:], persistent=False)
        self.discriminator: PatchGAN | None = None
        if targets and settings.alignment.kind.startswith("adversarial"):
            channels = sum(self.autoencoders.latent_channels)
            joint = settings.alignment.kind == "adversarial-joint"
            self.discriminator = PatchGAN(channels + joint * store.plan.classes)

    def updates(self) -> dict[str, Update]:
        settings, schedule = self.settings, {}
        if every := settings.decay_steps:
            schedule["schedule"] = lambda step: _DECAY ** (step.number // every)
        updates = {"varda": Update([self.autoencoders], settings.optimiser, **schedule)}
        if self.discriminator is not None:
            optimiser = settings.alignment.optimiser
            updates["discriminator"] = Update([self.discriminator], optimiser, **schedule)
        return updates

    def segmenters(self) -> dict[str, nn.Module]:
        return dict(zip(self.store.domains, self.autoencoders.predictors(), strict=True))

    def losses(self, step: Step) -> Iterator[tuple[str, Terms]]:
        settings, how = self.settings, self.settings.alignment
        batch, labelled = self._batch(step, with_target=self._encoders_ready(step))
        domains = batch.domains.tolist()
        draw = step.draw("latents", len(domains) * step.world)
        posteriors = self.autoencoders.encode(batch.images, domains, draw)
        passes = [
            self._pass(sample(posteriors, draw), batch, labelled, step)
            for _ in range(settings.samples)
        ]
        first = passes[0]
        terms = {name: torch.stack([p.terms[name] for p in passes]).mean() for name in first.terms}
        kl = torch.stack([gaussian_kl(posterior) for posterior in posteriors]).mean(dim=0)
        terms |= self._by_side("kl", settings.kl_weight * kl, labelled)
        if labelled == len(domains) or how.kind == "none":
            yield "varda", terms
            return

        weight = how.weight * settings.adapting(how.ramp, step.progress)
        # A target's pseudo-labelled and corrected slices are on neither side.
        sides = [(self._is_source[d], n >= labelled) for n, d in enumerate(domains)]
        if self.discriminator is None:
            truth, guessed = first.labels.detach().split([labelled, len(domains) - labelled])
            shares = torch.cat([truth, _likeliest(guessed)])
            masks = shares.new_tensor(sides)
            distance = latent_distance(posteriors, shares, masks, how, step.gather)
            yield "varda", terms | {"distance": weight * distance}
            return

        predicted = first.logits.softmax(1) if how.kind == "adversarial-joint" else None
        seen = discriminator_input(first.latents, predicted)
        fooling = fooling_loss(self.discriminator(seen[labelled:]))
        yield "varda", terms | {"adversarial": weight * fooling}
        scores = self.discriminator(seen.detach())
        sources = [n for n, (is_source, _) in enumerate(sides) if is_source] or range(labelled)
        yield "discriminator", {"domains": critic_loss(scores[list(sources)], scores[labelled:])}

    def _encoders_ready(self, step: Step) -> bool:
        """Whether targets may join in. Their own layers wait until the segmenter has learnt."""
        networks = self.autoencoders
        early = step.number < _SEARCH_STEP and step.progress < _SEARCH_SHARE
        if networks.curves and not networks.curves.found:
            if early:
                return False
            self._find_curves(networks.curves, step)
        if len(networks.encoders) > 1:
            networks.follow_source(wholly=early)
            return not early
        return True

    @in_float32()
    def _find_curves(self, curves: Curves, step: Step) -> None:
        self.eval()
        tries = min(step.number, _SEARCH_STEP) // _STEPS_PER_TRY
        for domain, curve in zip(self.store.domains, curves, strict=True):
            if self._targets and domain in self.store.targets:
                assert isinstance(curve, Curve)
                curve.search(self._curve_cost(domain, step), tries, step.seed)
        self.train()
        curves.found = True

    @torch.no_grad()
    def _curve_cost(self, domain: str, step: Step) -> Callable[[], float]:
        """Gives the entropy and the distance at full weight, always on the same slices."""
        settings, networks, how = self.settings, self.autoencoders, self.settings.alignment
        pools = self.sampler.labelled, Pool.of_domain(self.store, domain)
        source, target = (pool.draw(step.draw("curves", _SEARCH_SLICES)) for pool in pools)
        fixed = networks.encode(source.images, source.domains.tolist())
        truth = torch.cat([1 - source.labels.sum(1, keepdim=True), source.labels], dim=1)
        sides = torch.eye(2, device=step.device).repeat_interleave(len(truth), dim=0)

        @torch.no_grad()
        def cost() -> float:
            tried = networks.encode(target.images, target.domains.tolist())
            guessed = networks.segmenter([each.mean for each in tried])[0].float().log_softmax(1)
            entropy = structure_entropy(guessed, step.gather)  # nothing is trained to grow here
            total = settings.target_weight * settings.entropy_weight * entropy
            if how.kind != "none" and self.discriminator is None:
                both = [
                    Gaussian(*map(torch.cat, zip(*p, strict=True)))
                    for p in zip(fixed, tried, strict=True)
                ]
                shares = torch.cat([truth, _likeliest(guessed)])
                total += how.weight * latent_distance(both, shares, sides, how, step.gather)
            return total.item()

        return cost

    def _batch(self, step: Step, with_target: bool) -> tuple[Batch, int]:
        """The step's slices, and how many of them, from the first on, have labels."""
        labelled = self.sampler.batch(step)
        if not (self._targets and with_target):
            return labelled, len(labelled.images)
        draw = step.draw("unlabelled", self.settings.target_batch)
        target = self._targets[step.number % len(self._targets)].draw(draw)
        target = warp(target, draw, self.settings.warp, self.store.plan)
        return Batch.join([labelled, target]), len(labelled.images)

    def _pass(self, latents: list[Tensor], batch: Batch, labelled: int, step: Step) -> _Pass:
        """The sampled terms of Eqs. 6 and 9, for one of the L draws."""
        settings = self.settings
        logits, *coarse = (each.float() for each in self.autoencoders.segmenter(latents))
        taught, guessed = logits.split([labelled, len(logits) - labelled])
        labels, known = batch.labels[:labelled], batch.known[:labelled]
        log_probabilities, truth = merge_unknown(taught, labels, known, self.store.plan.enclosing)
        terms = {"segmentation": self._prediction(log_probabilities, truth)}
        if settings.dice_weight:
            dice = batch_dice(log_probabilities.exp(), truth, step.gather)
            terms["segmentation_dice"] = settings.dice_weight * dice
        if settings.coarse_weight and coarse:
            pairs = (
                merge_unknown(c[:labelled], shrink_to(labels, c), known, self.store.plan.enclosing)
                for c in coarse
            )
            errors = torch.stack([self._prediction(*pair) for pair in pairs])
            terms["segmentation_coarse"] = settings.coarse_weight * errors.mean()

        guessed = guessed.log_softmax(1)
        weight = settings.target_weight * settings.entropy_weight
        if len(guessed) and weight and settings.prediction == "cross-entropy":
            if settings.entropy_by_structure:
                entropy = structure_entropy(guessed, step.gather, self._usual)
            else:
                entropy = conditional_entropy(guessed)
            weight *= settings.adapting(settings.entropy_ramp, step.progress)
            terms["target_entropy"] = weight * entropy

        both = torch.cat([truth, guessed.exp()])
        if self.autoencoders.decoded_scales:
            wanted = standardise(batch.images)
            made = self.autoencoders.decode(latents, both, batch.domains.tolist())
            errors = torch.stack([squared_error(each, shrink_to(wanted, each)) for each in made])
            errors = settings.reconstruction_weight * errors.mean(dim=0)
            terms |= self._by_side("reconstruction", errors, labelled)
        return _Pass(latents, logits, both, terms)

    def _prediction(self, log_probabilities: Tensor, truth: Tensor) -> Tensor:
        if self.settings.prediction == "mse":
            return squared_error(log_probabilities.exp(), truth).mean()
        return cross_entropy(log_probabilities, truth)

    def _by_side(self, name: str, per_sample: Tensor, labelled: int) -> Terms:
        """A term of both lower bounds, as its share in each."""
        terms = {f"source_{name}": per_sample[:labelled].mean()}
        if len(per_sample) > labelled and self.settings.target_weight:
            terms[f"target_{name}"] = self.settings.target_weight * per_sample[labelled:].mean()
        return terms

    @torch.no_grad()
    def inspect(self, domain: str, count: int, step: Step) -> tuple[Tensor, list[Tensor]]:
        """Unaugmented slices of a domain, and their posterior means. Call it in `eval` mode."""
        batch = Pool.of_domain(self.store, domain).draw(step.draw("inspect", count * step.world))
        posteriors = self.autoencoders.encode(batch.images, batch.domains.tolist())
        return batch.images, [posterior.mean for posterior in posteriors]

    @torch.no_grad()
    def previews(self, step: Step) -> dict[str, Tensor]:
        """For each domain, a row of slices above their reconstructions (Fig. 6)."""
        if not self.autoencoders.decoded_scales:
            return {}
        grids, was_training = {}, self.training
        self.eval()
        for place, domain in enumerate(self.store.domains):
            images, means = self.inspect(domain, _PREVIEWED, step)
            guess = self.autoencoders.segmenter(means)[0].float().softmax(1)
            made = self.autoencoders.decode(means, guess, [place] * len(images))[0]
            spread, centre = torch.std_mean(images, dim=(1, 2, 3), keepdim=True)
            made = F.interpolate(made, images.shape[2:], mode="bilinear") * spread + centre
            grid = torch.stack([images, made.clamp(0, 1)])[:, :, 0]
            grids[f"{domain}: slices and their reconstructions"] = grid
        self.train(was_training)
        return grids


def _likeliest(scores: Tensor) -> Tensor:
    """One-hot over the class axis; ties share. Far quicker on a CPU than argmax along it."""
    best = (scores == scores.amax(dim=1, keepdim=True)).float()
    return best / best.sum(dim=1, keepdim=True)
