"""A convolution, a residual and a ReLU in one pass over a CPU's memory. PyTorch has no public name for this."""

from typing import cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

_packed: WeakKeyDictionary[nn.Conv2d, Tensor] = WeakKeyDictionary()
"""Kernels that no longer change, in the layout that oneDNN would otherwise copy them to on every call."""


def supports(x: Tensor) -> bool:
    is_bf16_on_a_cpu = x.device.type == "cpu" and torch.is_autocast_enabled("cpu") and x.dtype == torch.bfloat16
    return is_bf16_on_a_cpu and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def conv_relu(x: Tensor, weight: Tensor, bias: Tensor, conv: nn.Conv2d, shortcut: Tensor | None) -> Tensor:
    """Without gradients. `conv` gives the padding and stride. If `weight` is its own, that is taken to be final."""
    operator = torch.ops.mkldnn._convolution_pointwise
    geometry = conv.padding, conv.stride, conv.dilation, conv.groups
    if weight is conv.weight and conv not in _packed:
        _packed[conv] = torch.ops.mkldnn._reorder_convolution_weight(weight.to(x.dtype), *geometry, x.shape)
    kernel = _packed[conv] if conv in _packed else weight.to(x.dtype), bias.to(x.dtype), *geometry
    if shortcut is None:
        return cast(Tensor, operator(x, *kernel, "relu", [], ""))
    return cast(Tensor, operator.binary(x, shortcut, *kernel, "add", 1, "relu", [], ""))
