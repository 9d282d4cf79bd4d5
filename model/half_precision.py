"""How the backbone runs while the network around it runs in bf16.

bf16 rounds to 8 bits. Over ResNet's 53 layers that switches enough ReLUs to put the backbone's gradient a fifth off.
float16 has 11 bits and is as quick on a GPU, but its range is small, so the gradient has to be brought into it.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from .tensors import full_precision

GRADIENT_LENGTH = 16.0
"""Scaled to this, the gradient of DETR's features stays far from both ends of float16's range in every layer."""


def is_float16_quick(device: torch.device) -> bool:
    return device.type == "cuda"


def low_precision(device: torch.device) -> torch.dtype:
    """The type of a backbone that does not learn."""
    return torch.float16 if is_float16_quick(device) else torch.bfloat16


def is_in_float16(device: torch.device) -> bool:
    return torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type) == torch.float16


def without_bf16(device: torch.device) -> AbstractContextManager[object]:
    """Within this, float32 takes the place of bf16. float16 stays."""
    return full_precision(device) if torch.get_autocast_dtype(device.type) == torch.bfloat16 else nullcontext()


def autocast_now(x: Tensor) -> Tensor:
    """As the next convolution would cast it."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


class _ScaledBackward(torch.autograd.Function):
    """Loss scaling for one part of a network. The scale follows from the step's own gradient, so no step is lost."""

    @staticmethod
    def forward(context: Any, encode: Callable[[], Tensor], *weights: Tensor) -> Tensor:
        with torch.enable_grad():
            features = encode().float()
        context.features, context.weights = features, weights
        return features.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        scale = GRADIENT_LENGTH / gradient.norm().clamp(min=1e-12)
        scaled = torch.autograd.grad(context.features, context.weights, gradient * scale)
        return None, *(values / scale for values in scaled)


def in_finer_precision(encode: Callable[[], Tensor], weights: Sequence[Tensor], device: torch.device) -> Tensor:
    """Runs `encode`, in which these `weights` learn. A CPU has no quick float16, and learns in float32."""
    learns = bool(weights) and torch.is_grad_enabled()
    if torch.is_autocast_enabled(device.type) and is_float16_quick(device):
        with torch.autocast(device.type, torch.float16):
            features: Tensor = _ScaledBackward.apply(encode, *weights) if learns else encode()
        return features
    with without_bf16(device) if learns else nullcontext():
        return encode()
