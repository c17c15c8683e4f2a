"""The disentangler's own terms (Jiang and Veeraraghavan, 2020), as means over their elements."""

from torch import Tensor

_LEAST_RATIO = 0.05  # caps the mode-seeking term, since at first all styles give one image


def style_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL divergence of (samples, size) styles from N(0, I), summed over a style (Eq. 1)."""
    return (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2


def absolute_error(made: Tensor, wanted: Tensor) -> Tensor:
    """Of slices (Eq. 1), of content (Eq. 3) or of styles (Eq. 4)."""
    return (made.float() - wanted.float()).abs().mean()


def mode_seeking(
    first: Tensor, second: Tensor, first_style: Tensor, second_style: Tensor
) -> Tensor:
    """The reciprocal of how far two slices differ for the difference of their styles (Eq. 6)."""
    apart = (first - second).abs().mean(dim=(1, 2, 3))
    ratio = apart / (first_style - second_style).abs().mean(1).clamp(min=1e-3)
    return (1 / (ratio + _LEAST_RATIO)).mean()


def foreground(logits: Tensor) -> Tensor:
    """ψ of Eq. 8: (samples, 1, rows, columns), the probability of any structure."""
    return 1 - logits.float().softmax(1)[:, :1]
