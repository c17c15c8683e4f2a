"""Instance norm, and the form of it that tells a network the domain."""

import torch
from torch import Tensor, nn


def instance_norm(x: Tensor) -> Tensor:
    """Each channel of each sample with mean 0 and deviation 1.

    Written out, since torch's own leaves the channels-last layout and refuses a single pixel.
    """
    centred = x - x.mean(dim=(2, 3), keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(dim=(2, 3), keepdim=True) + 1e-5)


class InstanceNorm(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return instance_norm(features)


class BCIN(nn.Module):
    """Bias-centred instance norm: InstanceNorm(x) * scale + tanh(Linear(domain code))."""

    def __init__(self, channels: int, domains: int) -> None:
        super().__init__()
        self.bias = nn.Linear(domains, channels)

    def forward(self, x: Tensor, code: Tensor, scale: Tensor | None = None) -> Tensor:
        """`code` is (samples, domains), one-hot; `scale` is (samples, channels)."""
        x = instance_norm(x)
        if scale is not None:
            x = x * scale[..., None, None]
        return x + self.bias(code).tanh()[..., None, None]
