"""ViewTemp: scale-adaptive multi-view temporal interaction (section 2.1.1, equations 1 to 3)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .settings import ModelSettings
from .transformer import mlp


class SameSizeConv(nn.Conv2d):
    """Leaves out taps that reach past the whole map. They add nothing, and oneDNN's bf16 gradient for them is junk."""

    def forward(self, input: Tensor) -> Tensor:
        middle = self.kernel_size[0] // 2
        down, across = (min(middle, size - 1) for size in input.shape[-2:])
        weight: Tensor = self.weight
        if min(down, across) < middle:
            weight = weight[..., middle - down : middle + down + 1, middle - across : middle + across + 1]
        return F.conv2d(input, weight, self.bias, padding=(down, across))


class LocalCrossAttention(nn.Module):
    """Equations 2 and 3: each cell of the present frame attends to the same cell of every frame in its window."""

    def __init__(self, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads, self.window = heads, window
        self.w_q = nn.Linear(width, width)
        self.w_k = nn.Linear(width, width, bias=False)
        self.w_v = nn.Linear(width, width)

    def forward(self, s: Tensor) -> tuple[Tensor, Tensor]:
        """[B, T, h, w, C] to d, and the present frame's own values, each [B, T - l + 1, h, w, C]."""
        count = s.shape[1] - self.window + 1
        head_width = s.shape[-1] // self.heads
        projected = self.w_q(s[:, -count:]), self.w_k(s), self.w_v(s)
        q, k, v = (x.unflatten(-1, (self.heads, head_width)) for x in projected)
        # With only l keys for each query, plain products beat an attention kernel.
        frames = [slice(first, first + count) for first in range(self.window)]
        weights = (torch.stack([(q * k[:, at]).sum(-1, keepdim=True) for at in frames]) / head_width**0.5).softmax(0)
        d = torch.stack([weight.to(v.dtype) * v[:, at] for weight, at in zip(weights, frames)]).sum(0)
        return d.flatten(-2), v[:, -count:].flatten(-2)


class ViewTemp(nn.Module):
    """One view's maps [B, T, h, w, C] to the spatio-temporal map of each window, [N, h, w, C]."""

    def __init__(self, settings: ModelSettings, kernels: tuple[int, ...]) -> None:
        super().__init__()
        width, inner = settings.width, settings.view_temp.width
        self.narrow = nn.Linear(width, inner) if inner != width else nn.Identity()
        self.scales = nn.ModuleList(SameSizeConv(inner, inner, size) for size in kernels)
        heads = max(1, settings.heads * inner // width)
        self.attentions = nn.ModuleList(LocalCrossAttention(inner, heads, settings.window) for _ in kernels)
        self.merge = mlp(2 * len(kernels) * inner, 2 * width, width)
        # PyTorch's default shrinks a signal at each layer. Four layers deep, a small movement would be lost beside f.
        for layer in self.narrow, *self.scales, *(attention.w_v for attention in self.attentions), self.merge[0]:
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        self.scales.to(memory_format=torch.channels_last)

    def per_frame(self, maps: Tensor) -> list[Tensor]:
        """Equation 1, which a frame's windows share."""
        f = self.narrow(maps).flatten(0, 1).permute(0, 3, 1, 2)
        return [scale(f).permute(0, 2, 3, 1).unflatten(0, maps.shape[:2]) for scale in self.scales]

    def forward(self, maps: Tensor, per_frame: list[Tensor] | None = None) -> Tensor:
        fused = []
        for s, attention in zip(per_frame or self.per_frame(maps), self.attentions):
            d, now = attention(s)
            # A weighted mean over time does not show by itself that anything moved. Its distance from the present does.
            fused += [d, (d - now).abs()]
        merged: Tensor = self.merge(torch.cat(fused, dim=-1))
        return (maps[:, -merged.shape[1] :] + merged).flatten(0, 1)
