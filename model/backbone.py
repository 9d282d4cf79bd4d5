"""What the network needs from an image backbone."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class ParameterGroups(NamedTuple):
    """A backbone's parameters, by the rate at which they learn. Each one that learns must be in exactly one."""

    backbone_rate: Iterable[nn.Parameter] = ()
    """Pretrained layers."""
    detector_rate: Iterable[nn.Parameter] = ()
    """Layers that were pretrained as part of a detector."""
    full_rate: Iterable[nn.Parameter] = ()
    """Layers that start at random."""


class Backbone(nn.Module, ABC):
    """Pictures [n, H, W, 3] uint8 to features [n, h, w, C], with a cell for every `stride` pixels and C = `width`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, stride: int, width: int, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
    ) -> None:
        """`mean` and `std` normalise red, green and blue from 0 to 1."""
        super().__init__()
        self.stride = stride
        self.width = width
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std), persistent=False)

    @abstractmethod
    def encode(self, pixels: Tensor) -> Tensor:
        """Normalised pixels [n, 3, H, W], whose sides the stride divides, to maps [n, C, h, w]."""

    @abstractmethod
    def parameter_groups(self) -> ParameterGroups:
        """There is no default, since a pretrained layer at the wrong rate forgets what it knew without any sign."""

    def snapshot(self, dtype: torch.dtype) -> "Backbone":
        """A copy that only predicts. It will run under autocast to `dtype`, and may round its weights to that."""
        return deepcopy(self).requires_grad_(False).eval()

    @property
    def uses_batch_statistics(self) -> bool:
        return any(isinstance(layer, _BatchNorm) and layer.training for layer in self.modules())

    def cells(self, height: int, width: int) -> tuple[int, int]:
        return max(1, round(height / self.stride)), max(1, round(width / self.stride))

    def forward(self, pictures: Tensor) -> Tensor:
        pixels = ((pictures - self.mean) / self.std).permute(0, 3, 1, 2)
        size = tuple(self.stride * count for count in self.cells(*pixels.shape[2:]))
        if size != pixels.shape[2:]:  # Cropping or padding would move the map away from the boxes.
            pixels = F.interpolate(pixels, size, mode="bilinear")
        return self.encode(pixels).permute(0, 2, 3, 1)
