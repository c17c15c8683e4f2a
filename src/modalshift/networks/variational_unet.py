"""VarDA's networks: an encoder to latents at several scales, a segmenter and a decoder."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from modalshift.networks.classic_unet import ClassicUNet
from modalshift.networks.instance_norms import InstanceNorm
from modalshift.networks.unet import UNet, convolution

_PROBE = 32  # pixels


class Encoder(nn.Module):
    """q(z|x): from slices to a posterior at each of a U-Net's finest `scales`, fine to coarse.

    Args:
        latent_channels: At each scale, up to half of the U-Net's there; None for all of those.
        squash: Pass means and log-variances through instance norm and tanh. Otherwise means are
            free, and log-variances lie between -7 and 1.

    Attributes:
        fold: Pixels along the side of one position of the finest latent.
    """

    def __init__(
        self,
        unet: UNet | ClassicUNet,
        scales: int,
        latent_channels: int | None,
        squash: bool,
    ) -> None:
        super().__init__()
        with torch.no_grad():
            features = unet.eval().features(torch.zeros(1, 1, _PROBE, _PROBE))[:scales]
        self.unet = unet.train()
        self.fold = _PROBE // features[0].shape[2]
        widths = [each.shape[1] for each in features]
        self.latent_channels = [
            min(latent_channels, (width + 1) // 2) if latent_channels else width for width in widths
        ]
        sizes = list(zip(widths, self.latent_channels, strict=True))
        self.means = nn.ModuleList(nn.Conv2d(*size, 1) for size in sizes)
        self.log_variances = nn.ModuleList(nn.Conv2d(*size, 1) for size in sizes)
        self.squash = nn.Sequential(InstanceNorm(), nn.Tanh()) if squash else None

    def forward(self, images: Tensor, *dropout: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each scale's mean and log-variance."""
        posteriors = []
        scales = self.unet.features(images, *dropout)
        for features, *heads in zip(scales, self.means, self.log_variances, strict=False):
            mean, raw = (head(features).float() for head in heads)
            if self.squash is None:
                posteriors.append((mean, 4 * raw.tanh() - 3))
            else:
                posteriors.append((self.squash(mean), self.squash(raw)))
        return posteriors


class Segmenter(nn.Module):
    """p(y|z): a head for each scale, whose logits are added to those of the coarser ones."""

    def __init__(self, latent_channels: Sequence[int], classes: int, fold: int) -> None:
        super().__init__()
        self.fold = fold
        self.finest = nn.Conv2d(latent_channels[0], classes * fold**2, 1)
        self.coarser = nn.ModuleList(nn.Conv2d(each, classes, 1) for each in latent_channels[1:])

    def forward(self, latents: Sequence[Tensor]) -> list[Tensor]:
        """Logits at full size, then at the size of each latent but the finest."""
        finest = self.finest(latents[0]).contiguous()
        logits = [F.pixel_shuffle(finest, self.fold) if self.fold > 1 else finest]
        logits += [head(z).contiguous() for head, z in zip(self.coarser, latents[1:], strict=True)]
        for n in reversed(range(len(self.coarser))):
            factor = 2.0 if n else 2.0 * self.fold
            below = F.interpolate(logits[n + 1], scale_factor=factor, mode="bilinear")
            logits[n] = logits[n] + below
        return logits


class MeanPrediction(nn.Module):
    """From slices to logits through the posterior's mean: all that prediction needs."""

    def __init__(self, encoder: nn.Module, segmenter: nn.Module) -> None:
        super().__init__()
        self.encoder, self.segmenter = encoder, segmenter

    def forward(self, images: Tensor) -> Tensor:
        return self.segmenter([mean for mean, _ in self.encoder(images)])[0]


class Decoder(nn.Module):
    """p(x|y,z): from one latent and the labels to the standardised slice, at the latent's size.

    Its `depth` convolutions narrow in three equal stretches, from `width` to a quarter of it.
    With no `classes` it is the paper's weak decoder, p(x|z).
    """

    def __init__(self, latent_channels: int, classes: int, depth: int, width: int) -> None:
        super().__init__()
        self.takes_labels = classes > 0
        hidden = [width >> (3 * layer // (depth - 1)) for layer in range(depth - 1)]
        widths = [latent_channels + classes, *hidden]
        self.layers = nn.Sequential(
            *(convolution(*pair) for pair in pairwise(widths)),
            nn.Conv2d(widths[-1], 1, 3, padding=1),
        )

    def forward(self, latent: Tensor, labels: Tensor) -> Tensor:
        """`labels` are (samples, classes, rows, columns) at the latent's size or a multiple."""
        if self.takes_labels:
            latent = torch.cat([latent, shrink_to(labels, latent)], dim=1)
        return self.layers(latent.contiguous(memory_format=torch.channels_last))


def shrink_to(maps: Tensor, like: Tensor) -> Tensor:
    """`maps` averaged down to the rows and columns of `like`."""
    factor = maps.shape[2] // like.shape[2]
    return F.avg_pool2d(maps, factor) if factor > 1 else maps
