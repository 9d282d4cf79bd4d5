"""ResNet-50, with its batch norm frozen and folded into the convolutions. Tensor names are torchvision's."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import onednn
from .backbone import Backbone, ParameterGroups
from .fusion import fusable
from .half_precision import autocast_now, in_finer_precision, is_in_float16, without_bf16
from .settings import ModelSettings

BLOCKS = (3, 4, 6, 3)
DETR_WIDTH = 256
PIXEL_SCALE = 64
"""Near the pixels' standard deviation, and a power of two, so that dividing by it is exact."""


class FrozenNorm(nn.Module):
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, gain: float = 1.0) -> None:
        super().__init__()
        for name, value in ("weight", gain), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0):
            self.register_buffer(name, torch.full((channels,), value))


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return conv.to(memory_format=torch.channels_last)


def _fold(conv: nn.Module, norm: nn.Module) -> tuple[Tensor, Tensor]:
    """The kernel and bias of both in one. Scaling the kernel in place of the map halves the memory traffic."""
    assert isinstance(conv, nn.Conv2d) and isinstance(norm, FrozenNorm)
    if conv.bias is not None:  # See `ResNet50.snapshot`.
        return conv.weight, conv.bias
    scale = norm.weight * (norm.running_var + 1e-5).rsqrt()
    return conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale


def conv_norm(x: Tensor, conv: nn.Module, norm: nn.Module) -> tuple[Tensor, Tensor | None]:
    """The normalised convolution, and any bias that is still to be added to it.

    A CPU adds the bias for free. cuDNN does not, so there it is left for the pass that applies the ReLU.
    """
    assert isinstance(conv, nn.Conv2d)
    weight, bias = _fold(conv, norm)
    if adds_bias_for_free(x):
        return F.conv2d(x, weight, bias, conv.stride, conv.padding), None
    y = F.conv2d(x, weight, None, conv.stride, conv.padding)
    return y, bias.to(y.dtype)


def adds_bias_for_free(x: Tensor) -> bool:
    return not x.is_cuda


@fusable
def _add_and_rectify(y: Tensor, *terms: Tensor | None) -> None:
    for term in terms:
        if term is not None:
            y.add_(term)
    y.relu_()


class Rectify(torch.autograd.Function):
    """relu(y + bias + shortcut), in place. Its gradient is written out, so that the sum can be one compiled kernel."""

    @staticmethod
    def forward(context: Any, y: Tensor, bias: Tensor | None, shortcut: Tensor | None) -> Tensor:
        _add_and_rectify(y.movedim(1, -1), bias, None if shortcut is None else shortcut.movedim(1, -1))
        context.mark_dirty(y)
        context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None]:
        gradient = torch.ops.aten.threshold_backward(gradient, context.saved_tensors[0], 0)
        return gradient, None, gradient if context.needs_input_grad[2] else None


def rectify(y: Tensor, bias: Tensor | None, shortcut: Tensor | None = None) -> Tensor:
    rectified: Tensor = Rectify.apply(y, bias, shortcut)
    return rectified


def conv_norm_relu(
    x: Tensor, conv: nn.Conv2d, norm: FrozenNorm, shortcut: Tensor | None = None, shortcut_bias: Tensor | None = None
) -> Tensor:
    if not torch.is_grad_enabled() and onednn.supports(x):
        return onednn.conv_relu(x, *_fold(conv, norm), conv, shortcut)
    y, bias = conv_norm(x, conv, norm)
    return rectify(y, bias if bias is None or shortcut_bias is None else bias + shortcut_bias, shortcut)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = _conv(inputs, width, 1)
        self.bn1 = FrozenNorm(width)
        self.conv2 = _conv(width, width, 3, stride)
        self.bn2 = FrozenNorm(width)
        self.conv3 = _conv(width, 4 * width, 1)
        self.bn3 = FrozenNorm(4 * width, gain=0.2)
        widens = inputs != 4 * width
        self.downsample = nn.ModuleList([_conv(inputs, 4 * width, 1, stride), FrozenNorm(4 * width)] if widens else [])

    def forward(self, x: Tensor) -> Tensor:
        y = conv_norm_relu(conv_norm_relu(x, self.conv1, self.bn1), self.conv2, self.bn2)
        shortcut = conv_norm(x, *self.downsample) if self.downsample else (x, None)
        return conv_norm_relu(y, self.conv3, self.bn3, *shortcut)


class ResNet(nn.Module):
    def __init__(self, stages: int) -> None:
        super().__init__()
        self.conv1 = _conv(3, 64, 7, 2)
        self.bn1 = FrozenNorm(64)
        self.stages, self.channels = stages, 64
        for stage, count in enumerate(BLOCKS[:stages]):
            width = 64 << stage
            first = Bottleneck(self.channels, width, 2 if stage else 1)
            rest = [Bottleneck(4 * width, width, 1) for _ in range(count - 1)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(first, *rest))
            self.channels = 4 * width
        for frozen in "conv1", "layer1":
            self.get_submodule(frozen).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        with without_bf16(x.device):  # This one layer would cause more of the features' error than all the others.
            x, bias = conv_norm(x, self.conv1, self.bn1)
        return self.after_first_layer(x, bias)

    def after_first_layer(self, x: Tensor, bias: Tensor | None) -> Tensor:
        x = rectify(autocast_now(F.max_pool2d(x, 3, 2, 1)), bias)
        for stage in range(self.stages):
            x = self.get_submodule(f"layer{stage + 1}")(x)
        return x


class ResNet50(Backbone):
    """The paper's backbone. The whole ResNet ends in DETR's projection."""

    def __init__(self, settings: ModelSettings) -> None:
        stages = settings.backbone.stages
        resnet = ResNet(stages)
        super().__init__(stride=32 if stages == 4 else 16, width=DETR_WIDTH if stages == 4 else resnet.channels)
        self.resnet = resnet
        self.projection = {2: nn.MaxPool2d(2), 3: nn.Identity(), 4: nn.Conv2d(resnet.channels, DETR_WIDTH, 1)}[stages]

    def parameter_groups(self) -> ParameterGroups:
        return ParameterGroups(backbone_rate=self.resnet.parameters(), detector_rate=self.projection.parameters())

    def encode(self, pixels: Tensor) -> Tensor:
        maps: Tensor = self.projection(self.resnet(pixels))
        return maps

    @torch.no_grad()
    def snapshot(self, dtype: torch.dtype) -> "ResNet50":
        """A copy for predicting. Its norms are folded in, and its blocks cast to `dtype`, once and for all."""
        copy = deepcopy(self).requires_grad_(False)
        convs = [module for module in copy.resnet.modules() if isinstance(module, nn.Conv2d)]
        norms = [module for module in copy.resnet.modules() if isinstance(module, FrozenNorm)]
        for conv, norm in zip(convs, norms, strict=True):
            weight, bias = _fold(conv, norm)
            conv.weight = nn.Parameter(weight if conv is copy.resnet.conv1 else weight.to(dtype), requires_grad=False)
            conv.bias = nn.Parameter(bias, requires_grad=False)
        return copy

    def forward(self, pictures: Tensor) -> Tensor:
        trained = [weight for weight in self.parameters() if weight.requires_grad]
        return in_finer_precision(partial(self._features, pictures), trained, pictures.device)

    def _first_layer_in_float16(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Rounding its input and kernel would double the features' error, so neither is rounded.

        The pixels stay whole numbers, with a channel of ones for the rest of their mean. The kernel is the sum of two
        halves. That makes eight channels, to which tensor cores would pad three anyway.
        """
        conv = self.resnet.conv1
        whole_mean = self.mean.round()
        weight, bias = _fold(conv, self.resnet.bn1)
        weight = weight / self.std[:, None, None]
        rest_of_mean = (weight * (whole_mean - self.mean)[:, None, None]).sum(dim=1, keepdim=True)
        weight = torch.cat([weight, rest_of_mean], dim=1) * PIXEL_SCALE
        coarse = weight.half()
        kernel = torch.cat([coarse, (weight - coarse).half()], dim=1).contiguous(memory_format=torch.channels_last)
        pixels = F.pad(pictures - whole_mean.half(), (0, 1), value=1) / PIXEL_SCALE
        return F.conv2d(pixels.tile(2).permute(0, 3, 1, 2), kernel, None, conv.stride, conv.padding), bias.half()

    def _features(self, pictures: Tensor) -> Tensor:
        if not is_in_float16(pictures.device):
            return super().forward(pictures)
        maps: Tensor = self.projection(self.resnet.after_first_layer(*self._first_layer_in_float16(pictures)))
        return maps.permute(0, 2, 3, 1)
