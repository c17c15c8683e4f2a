"""Whole translators: the disentangler's one for all domains, and CycleGAN's two per target."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from modalshift.core.records import Record
from modalshift.networks.curves import BENDS, Curves
from modalshift.networks.palette import Palette
from modalshift.networks.translator_parts import (
    ContentEncoder,
    Generator,
    StyleEncoder,
    latent_scale,
    signed,
)

_BEND = 0.3  # the most that each of the generator's maps adds to the palette's picture
_AIR_GLOW = 0.15  # the share of that which it may add where its input is black


class Sizes(Record):
    """Of a translator and its critics.

    Attributes:
        width: Channels of the content.
        stride: How many times smaller the content is than the slice.
        encoder_blocks: Residual blocks in the content encoder.
        blocks: Residual blocks in the generator.
        style: Numbers in a style.
        critic: Channels of a critic's first layer.
    """

    width: int = Field(default=32, ge=4, multiple_of=4)
    stride: Literal[2, 4] = 4
    encoder_blocks: int = Field(default=3, ge=0)
    blocks: int = Field(default=5, ge=1)
    style: int = Field(default=8, ge=1)
    critic: int = Field(default=16, ge=1)


class Translator(nn.Module):
    """What a method offers for export: slices of one domain in another.

    Attributes:
        style_size: Numbers in a style; 0 where there is just one way to translate.
    """

    style_size = 0

    def forward(
        self, slices: Tensor, masks: Tensor, source: Tensor, target: Tensor, style: Tensor
    ) -> Tensor:
        """(samples, 1, rows, columns) in and out. `source` and `target` are one-hot codes.

        `masks` has each structure's share of each pixel, for a translator that wants them.
        """
        raise NotImplementedError

    def style_of(self, slices: Tensor) -> Tensor:
        """(samples, style_size)."""
        raise NotImplementedError


class Encoded(NamedTuple):
    """Slices without their style, and what a direct path needs of the slices themselves."""

    content: Tensor
    slices: Tensor
    masks: Tensor
    source: Tensor
    style: Tensor

    def pick(self, places: Tensor) -> Encoded:
        return Encoded(*(part.index_select(0, places) for part in self))


def _generator(sizes: Sizes, codes: int, bends: int) -> Generator:
    """Of whole slices; or else of that many maps at half size, which start at zero."""
    if not bends:
        return Generator(sizes.width, sizes.blocks, codes, sizes.stride, 1)
    generator = Generator(sizes.width, sizes.blocks, codes, sizes.stride // 2, bends)
    for parameter in generator.head.parameters():
        nn.init.zeros_(parameter)
    return generator


def _outer(first: Tensor, second: Tensor) -> Tensor:
    return (first[:, :, None] * second[:, None]).flatten(1)


class Disentangler(Translator):
    """G(Ec(x), Ls(style), domain).

    With a `palette` or with `curves`, the generator paints no slice of its own. It bends their
    picture from place to place, so edges stay where the input has them, and air stays dark.
    """

    def __init__(
        self, sizes: Sizes, domains: int, palette: Palette | None, curves: bool = False
    ) -> None:
        super().__init__()
        width, self.style_size = sizes.width, sizes.style
        self.palette = palette
        self.content_encoder = ContentEncoder(width, sizes.stride, sizes.encoder_blocks, curves)
        self.style_encoder = StyleEncoder(width, sizes.style, curves)
        self.latent_scale = latent_scale(sizes.style, width, sizes.blocks * width)
        bends = BENDS if curves else 4 if palette else 0
        self.generator = _generator(sizes, 2 * domains if curves else domains, bends * domains)
        styles = domains * sizes.style
        self.curves = Curves(domains**2, styles, domains * styles) if curves else None

    def encode(self, slices: Tensor, masks: Tensor, source: Tensor, style: Tensor) -> Encoded:
        """`style` is the slices' own, as the style encoder reads it."""
        seen = self.palette.ramps(slices, source).mean(1, keepdim=True) if self.palette else slices
        return Encoded(self.content_encoder(seen), slices, masks, source, style)

    def decode(self, encoded: Encoded, target: Tensor, style: Tensor) -> Tensor:
        content, slices, masks, source, old_style = encoded
        code = torch.cat([source, target], dim=1) if self.curves else target
        maps = self.generator(content, code, self.latent_scale(style))
        if not (self.palette or self.curves):
            return (maps.tanh() + 1) / 2
        # Each domain has maps of its own. Unbounded, they grow into bright blobs.
        by_domain = torch.stack(maps.chunk(target.shape[1], dim=1), dim=1)
        own = (by_domain * target[..., None, None, None]).sum(1)
        if self.curves:
            route = _outer(source, target)
            styles = _outer(target, style), _outer(route, old_style)
            return self.curves(slices, own, route, styles)
        assert self.palette
        maps = F.interpolate(_BEND * (own / 2).tanh(), scale_factor=2.0, mode="bilinear")
        glow, shift, slope, bend = maps.split(1, dim=1)
        painted, ramps = self.palette(slices, masks, source, target, style)
        tissue, level = ramps[:, :1], signed(ramps.mean(1, keepdim=True))
        return painted + tissue * (shift + level * (slope + level * bend)) + _AIR_GLOW * glow

    def forward(
        self, slices: Tensor, masks: Tensor, source: Tensor, target: Tensor, style: Tensor
    ) -> Tensor:
        encoded = self.encode(slices, masks, source, self.style_of(slices))
        return self.decode(encoded, target, style).clamp(0, 1)

    def style_of(self, slices: Tensor) -> Tensor:
        return self.style_encoder(slices)[0]


class OneWay(nn.Module):
    """From slices of one domain to slices of one other, with no style."""

    def __init__(self, sizes: Sizes, curves: bool) -> None:
        super().__init__()
        self.encoder = ContentEncoder(sizes.width, sizes.stride, sizes.encoder_blocks, curves)
        self.generator = _generator(sizes, 1, BENDS if curves else 0)
        self.curves = Curves(1) if curves else None

    def forward(self, slices: Tensor) -> Tensor:
        only_route = torch.ones_like(slices[:, :, 0, 0])
        maps = self.generator(self.encoder(slices), only_route)
        return self.curves(slices, maps, only_route) if self.curves else (maps.tanh() + 1) / 2


class Cycles(Translator):
    """A generator to each of `targets` and one back. Between targets, the way is by the source."""

    def __init__(self, sizes: Sizes, targets: Sequence[int], curves: bool = False) -> None:
        super().__init__()
        self.targets = list(targets)
        self.there = nn.ModuleList(OneWay(sizes, curves) for _ in targets)
        self.back = nn.ModuleList(OneWay(sizes, curves) for _ in targets)

    def forward(
        self, slices: Tensor, masks: Tensor, source: Tensor, target: Tensor, style: Tensor
    ) -> Tensor:
        for generators, code in ((self.back, source), (self.there, target)):
            for place, generator in zip(self.targets, generators, strict=True):
                chosen = code[:, place, None, None, None]
                # An exported graph has no branches, so it holds every generator.
                if torch.jit.is_tracing() or chosen.any():
                    slices = slices + chosen * (generator(slices) - slices)
        return slices
