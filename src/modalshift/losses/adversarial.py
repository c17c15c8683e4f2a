"""Losses of critics, and of the networks that try to fool them. All are means over patches."""

from torch import Tensor


def critic_loss(real: Tensor, fake: Tensor) -> Tensor:
    """Least squares: the critic should score real patches 1 and fake ones 0."""
    return ((real - 1).square().mean() + fake.square().mean()) / 2


def fooling_loss(fake: Tensor) -> Tensor:
    """Least squares: the critic should have scored these patches 1."""
    return (fake - 1).square().mean()


def domain_loss(logits: Tensor, code: Tensor) -> Tensor:
    """Cross-entropy of (samples, domains, rows, columns) with one-hot (samples, domains)."""
    return -(logits.log_softmax(1) * code[..., None, None]).sum(1).mean()


def confusion_loss(logits: Tensor) -> Tensor:
    """Cross-entropy with the uniform distribution: least when no domain can be told apart."""
    return -logits.log_softmax(1).mean()
