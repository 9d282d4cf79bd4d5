"""Box geometry and RoIAlign, with fixed shapes."""

import torch
from torch import Tensor

ROI_SAMPLES = 2


def corners(centre_size: Tensor) -> Tensor:
    centre, size = centre_size.chunk(2, dim=-1)
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def centre_size(boxes: Tensor) -> Tensor:
    low, high = boxes.chunk(2, dim=-1)
    return torch.cat([(low + high) / 2, high - low], dim=-1)


def union(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])], dim=-1)


def _area(low: Tensor, high: Tensor) -> Tensor:
    size = (high - low).clamp(min=0)
    return size[..., 0] * size[..., 1]


def giou(a: Tensor, b: Tensor) -> Tensor:
    """Generalised intersection over union (Rezatofighi et al.), broadcast over the leading axes."""
    shared = _area(torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:]))
    joint = _area(*a.chunk(2, dim=-1)) + _area(*b.chunk(2, dim=-1)) - shared + 1e-9
    hull = _area(*union(a, b).chunk(2, dim=-1)) + 1e-9
    return shared / joint - (hull - joint) / hull


def shares(places: Tensor, count: int) -> Tensor:
    """[...] to [..., count]: each place is shared between the two whole numbers beside it."""
    return (1 - (places[..., None] - torch.arange(count, device=places.device)).abs()).clamp(min=0)


def _bin_weights(low: Tensor, high: Tensor, bins: int, cells: int) -> Tensor:
    """[..., bins, cells]: the share of each cell in each bin of the intervals [...], along one axis."""
    steps = (torch.arange(bins * ROI_SAMPLES, device=low.device) + 0.5) / (bins * ROI_SAMPLES)
    at = ((low[..., None] + (high - low)[..., None] * steps) * cells - 0.5).clamp(0, cells - 1)
    return torch.unflatten(shares(at, cells), -2, (bins, ROI_SAMPLES)).mean(dim=-2)


def roi_align(maps: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Maps [N, h, w, C] and boxes [N, P, 4] to [N, P, size, size, C].

    Bilinear sampling is separable, so this is two matrix products, which run in bf16 and are deterministic.
    """
    x0, y0, x1, y1 = boxes.clamp(0, 1).unbind(-1)
    down = _bin_weights(y0, y1, size, maps.shape[1])
    across = _bin_weights(x0, x1, size, maps.shape[2])
    columns = torch.einsum("npjw,nhwc->npjhc", across, maps)
    return torch.einsum("npih,npjhc->npijc", down, columns)
