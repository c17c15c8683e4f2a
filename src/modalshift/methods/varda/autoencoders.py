"""The VAEs of all domains (Fig. 2), which share the segmenter and perhaps the encoder."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import groupby

import torch
from torch import Tensor, nn

from modalshift.losses.variational import Gaussian, reparameterise
from modalshift.methods.varda.curves import Curve, Curves
from modalshift.methods.varda.settings import VarDASettings
from modalshift.networks.classic_unet import ClassicUNet
from modalshift.networks.scan_norm import normalise_by_scan
from modalshift.networks.start import load_start
from modalshift.networks.unet import UNet
from modalshift.networks.variational_unet import Decoder, Encoder, MeanPrediction, Segmenter
from modalshift.preparation.store import Store
from modalshift.sampling.draw import Draw

_FOLLOWING = 0.2  # of the way from a target's own encoder to the source's, at each step


class Autoencoders(nn.Module):
    """A batch may mix domains: `domains` holds each sample's place in the store's list of them."""

    def __init__(self, settings: VarDASettings, store: Store) -> None:
        super().__init__()
        network, decoder, plan = settings.network, settings.decoder, store.plan
        self._widths, self._dropout = network.widths or plan.widths, network.dropout
        unet: UNet | ClassicUNet
        if classic := network.kind == "classic":
            unet = ClassicUNet(self._widths)
        else:
            unet = UNet(plan.classes, self._widths, standardised=plan.standardise or not plan.crop)
            del unet.head
        if by_scan := settings.normalises_by_scan:
            normalise_by_scan(unet)
        if settings.trained_start and isinstance(unet, UNet):
            load_start(unet)
        first = Encoder(unet, network.scales, network.latent_channels, classic)
        self.latent_channels = first.latent_channels
        self.segmenter = Segmenter(first.latent_channels, plan.classes, first.fold)

        # Without target slices, nothing would train a target's own encoder.
        separate = store.targets if network.encoders == "separate" and settings.target_batch else []
        self.encoders = nn.ModuleList([first, *(deepcopy(first) for _ in separate)])
        # Slices of one route pass through an encoder together, and so share their statistics.
        apart = store.targets if by_scan else separate
        self._route_of = [apart.index(d) + 1 if d in apart else 0 for d in store.domains]

        self.curves = Curves(Curve() for _ in store.domains) if settings.has_curves else None

        classes = plan.classes if decoder.labels else 0
        self.decoded_scales = decoder.scales if decoder.depth else ()
        self.decoders = nn.ModuleList(
            Decoder(first.latent_channels[scale], classes, decoder.depth, decoder.width)
            for scale in self.decoded_scales
            for _ in store.domains
        )

    def predictors(self) -> list[nn.Module]:
        """For each domain, the network that predicts. Those with one encoder get the same one."""
        encoders = [self._encoder(route) for route in self._route_of]
        if self.curves:
            encoders = list(map(nn.Sequential, self.curves, encoders, strict=True))
        distinct = {encoder: MeanPrediction(encoder, self.segmenter) for encoder in encoders}
        return [distinct[encoder] for encoder in encoders]

    @torch.no_grad()
    def follow_source(self, wholly: bool) -> None:
        """Move the targets' encoders towards the source's. Left alone, they empty the masks."""
        source, *targets = self.encoders
        for target in targets:
            if wholly:
                target.load_state_dict(source.state_dict())
            for own, model in zip(target.parameters(), source.parameters(), strict=True):
                own.lerp_(model, _FOLLOWING)

    def _encoder(self, route: int) -> nn.Module:
        return self.encoders[route if len(self.encoders) > 1 else 0]

    def encode(
        self, images: Tensor, domains: Sequence[int], draw: Draw | None = None
    ) -> list[Gaussian]:
        """The posterior at each scale. Without `draw` there is no dropout."""
        inputs = [images]
        if curves := self.curves:
            inputs = _routed(domains, lambda domain, some: [curves[domain](some)], inputs)
        if self._dropout and draw:
            bottom = (side >> (len(self._widths) - 1) for side in images.shape[2:])
            kept = 1 - self._dropout
            inputs.append(draw.chance(kept, self._widths[-1], *bottom) / kept)

        def encode_route(route: int, *some: Tensor) -> list[Tensor]:
            return [part for each in self._encoder(route)(*some) for part in each]

        parts = _routed([self._route_of[domain] for domain in domains], encode_route, inputs)
        return list(map(Gaussian, parts[::2], parts[1::2], strict=True))

    def decode(
        self, latents: Sequence[Tensor], labels: Tensor, domains: Sequence[int]
    ) -> list[Tensor]:
        """Each sample's standardised slice by its own domain's decoders, at each decoded scale."""

        def decode_domain(domain: int, labels: Tensor, *latents: Tensor) -> list[Tensor]:
            own = self.decoders[domain :: len(self._route_of)]
            return [decoder(z, labels).float() for decoder, z in zip(own, latents, strict=True)]

        return _routed(domains, decode_domain, [labels, *(latents[n] for n in self.decoded_scales)])


def sample(posteriors: Sequence[Gaussian], draw: Draw) -> list[Tensor]:
    """One draw of the latent at each scale (Algorithm 1, lines 3 and 4)."""
    latents = []
    for posterior in posteriors:
        channels, rows, columns = posterior.mean.shape[1:]
        noise = draw.normal(rows, columns, channels).permute(0, 3, 1, 2)  # as the mean is laid out
        latents.append(reparameterise(posterior, noise))
    return latents


def _routed(
    routes: Sequence[int], network: Callable[..., list[Tensor]], inputs: Sequence[Tensor]
) -> list[Tensor]:
    """Call `network(route, *inputs)` on each route's samples, and restore the samples' order."""
    if len(set(routes)) == 1:
        return network(routes[0], *inputs)
    order = sorted(range(len(routes)), key=routes.__getitem__)
    in_order = order == list(range(len(routes)))
    counts = {route: len(list(same)) for route, same in groupby(sorted(routes))}
    parts = [(each if in_order else each[order]).split(list(counts.values())) for each in inputs]
    outputs = [
        torch.cat(each) for each in zip(*map(network, counts, *parts, strict=True), strict=True)
    ]
    back = sorted(range(len(order)), key=order.__getitem__)
    return outputs if in_order else [each[back] for each in outputs]
