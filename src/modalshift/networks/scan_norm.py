"""Normalisation by the statistics of the scan at hand, in training and in prediction alike."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_EPSILON = 1e-5


class ScanNorm(nn.Module):
    """Batch norm that keeps no statistics. To predict, give it all slices of a scan at once."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return F.batch_norm(features, None, None, self.weight, self.bias, True, eps=_EPSILON)
        # Spelt out, since the exporter would fix the number of slices in the fused form.
        centred = features - _channel_means(features)
        scale = self.weight[:, None, None] * (_channel_means(centred * centred) + _EPSILON).rsqrt()
        return centred * scale + self.bias[:, None, None]


def _channel_means(features: Tensor) -> Tensor:
    """Slice by slice first: one long sum in float32 loses digits on a large scan."""
    return features.mean(dim=(2, 3), keepdim=True).mean(dim=0, keepdim=True)


def normalise_by_scan(network: nn.Module) -> None:
    """Put `ScanNorm` in the place of each batch norm."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.BatchNorm2d):
                setattr(parent, name, ScanNorm(child.num_features))


def needs_whole_scan(network: nn.Module) -> bool:
    return any(isinstance(each, ScanNorm) for each in network.modules())
