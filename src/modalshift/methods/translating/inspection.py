"""Looking at translations: contours for the eye, and signs that training has gone wrong."""

import torch
from torch import Tensor
from torch.nn import functional as F

_ENLARGEMENT = 2.0  # so that a contour is thinner than a pixel of the slice
_ORANGE = (0.9, 0.6, 0.0)
_FLAT = 0.1  # translations that differ by less than this share of what their inputs do
_UNCHANGED = 0.015  # a mean change, on a scale of 0 to 1, that no eye would see
_REACH = 4  # pixels over which a shift is sought
_UNRELATED = 0.3  # a correlation of edges below which the outline is another's


def with_contours(images: Tensor, labels: Tensor) -> Tensor:
    """From (samples, any, rows, columns) to enlarged pictures with contours, RGB last."""
    images, labels = (
        F.interpolate(each, scale_factor=_ENLARGEMENT, mode="bilinear") for each in (images, labels)
    )
    inside = (labels > 0.5).float()
    edges = (F.max_pool2d(inside, 3, 1, 1) > inside).any(dim=1, keepdim=True)
    return torch.where(edges[..., None], images.new_tensor(_ORANGE), images[..., None])


def faults(inputs: Tensor, made: Tensor) -> list[str]:
    """What is wrong with the translations of several (samples, 1, rows, columns) slices."""
    if made.std(dim=0).mean() < _FLAT * inputs.std(dim=0).mean():
        return ["has collapsed: it gives much the same image whatever the slice"]
    if (made - inputs).abs().mean() < _UNCHANGED:
        return ["changes almost nothing"]
    agreement = _edge_agreement(inputs, made)
    in_place = agreement[_REACH - 1 : _REACH + 2, _REACH - 1 : _REACH + 2].max()
    if in_place < max(float(agreement.max()), _UNRELATED):
        return ["moves the anatomy: its edges do not lie on the input's"]
    return []


def _edge_agreement(inputs: Tensor, made: Tensor) -> Tensor:
    """The correlation of edge strengths at each shift of up to `_REACH` rows and columns."""

    def edges(slices: Tensor) -> Tensor:
        down, along = torch.gradient(slices[:, 0].float(), dim=(1, 2))
        # The root lets faint edges count, which another contrast may show strongly.
        strength = torch.hypot(down, along).sqrt()
        strength = strength - strength.mean()
        return strength[None] / strength.norm().clamp(min=1e-9)

    return F.conv2d(edges(made), edges(inputs), padding=_REACH)[0, 0]
