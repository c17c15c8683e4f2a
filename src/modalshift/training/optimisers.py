"""Building the optimisers that a method's updates ask for."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from modalshift.methods.base import Optimiser

_NARROWEST = 16  # a kernel with fewer inputs or outputs has too few directions to even out


def build_optimisers(
    parameters: Sequence[nn.Parameter], how: Optimiser
) -> list[torch.optim.Optimizer]:
    def suits_muon(parameter: Tensor) -> bool:
        wide = parameter.ndim == 4 and min(parameter.shape[:2]) >= _NARROWEST
        return how.kind == "muon" and wide and parameter.shape[2] > 1

    kernels = [each for each in parameters if suits_muon(each)]
    rest = [each for each in parameters if not suits_muon(each)]
    optimisers: list[torch.optim.Optimizer] = [
        torch.optim.AdamW(rest, how.rate, how.betas, weight_decay=how.weight_decay, fused=True)
    ]
    if kernels:
        defaults = {"lr": how.rate, "momentum": how.betas[0], "weight_decay": how.weight_decay}
        optimisers.append(Muon(kernels, defaults))
    return optimisers


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised (Jordan et al., 2024), and scaled to AdamW's rates.

    `torch.optim.Muon` takes no convolution kernels, and works in bf16, which many CPUs lack.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in (each for each in group["params"] if each.grad is not None):
                if not (state := self.state[kernel]):
                    state["velocity"] = torch.zeros_like(kernel)
                velocity = state["velocity"].lerp_(kernel.grad, 1 - group["momentum"])
                # In channels-last order, the matrix is a view and not a copy.
                ahead = kernel.grad.lerp(velocity, group["momentum"]).permute(0, 2, 3, 1)
                matrix = orthogonalise(ahead.flatten(1))
                size = 0.2 * max(matrix.shape) ** 0.5
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.add_(matrix.view(ahead.shape).permute(0, 3, 1, 2), alpha=-group["lr"] * size)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by Newton-Schulz steps on the small Gram matrix."""
    gram = matrix @ matrix.T
    norm = gram.norm().clamp(min=1e-20)
    gram /= norm
    identity = torch.eye(len(gram), device=gram.device)
    product = identity * norm.rsqrt()
    for remaining in reversed(range(4)):
        factor = torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315).add_(
            identity, alpha=3.4445
        )
        product = factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return product @ matrix
