"""A convolution, a residual and a ReLU in one pass over a CPU's memory. PyTorch has no public name for this."""

from typing import cast

import torch
from torch import Tensor, nn


def takes(x: Tensor) -> bool:
    is_bf16_on_a_cpu = x.device.type == "cpu" and torch.is_autocast_enabled("cpu") and x.dtype == torch.bfloat16
    return is_bf16_on_a_cpu and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def conv_relu(x: Tensor, weight: Tensor, bias: Tensor, conv: nn.Conv2d, shortcut: Tensor | None) -> Tensor:
    """Without gradients. `conv` gives the padding and stride."""
    operator = torch.ops.mkldnn._convolution_pointwise
    kernel = weight.to(x.dtype), bias.to(x.dtype), conv.padding, conv.stride, conv.dilation, conv.groups
    if shortcut is None:
        return cast(Tensor, operator(x, *kernel, "relu", [], ""))
    return cast(Tensor, operator.binary(x, shortcut, *kernel, "add", 1, "relu", [], ""))
