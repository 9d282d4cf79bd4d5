"""DETR's transformer layers, under the tensor names of its published checkpoint."""

import itertools
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .tensors import full_precision


def mlp(*widths: int) -> nn.Sequential:
    layers = [layer for sizes in itertools.pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def sine_positions(height: int, width: int, channels: int, device: torch.device) -> Tensor:
    """[h * w, C]"""
    rates = 2 * math.pi / 10000 ** (torch.arange(0, channels // 2, 2, device=device) / (channels // 2))

    def waves(count: int) -> Tensor:
        angles = (torch.arange(1, count + 1, device=device) / count)[:, None] * rates
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)

    return torch.cat(torch.broadcast_tensors(waves(height)[:, None], waves(width)[None]), dim=-1).flatten(0, 1)


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if q.is_cuda:
        return F.scaled_dot_product_attention(q, k, v)
    with full_precision(q.device):  # A CPU takes up to five times longer over its gradient in bf16.
        return F.scaled_dot_product_attention(q.float(), k.float(), v.float())


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(3))
        self.k_proj = nn.Linear(width, width, bias=False)  # The softmax would cancel a bias.

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = self.q_proj(queries), self.k_proj(keys), self.v_proj(values)
        q, k, v = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in projected)
        attended: Tensor = self.out_proj(_attend(q, k, v).transpose(1, 2).flatten(2))
        return attended


class _Layer(nn.Module):
    """DETR normalises after each residual. Layers that start from scratch do so before, which is far more stable."""

    def __init__(self, width: int, heads: int, feedforward: int, dropout: float, norm_first: bool = True) -> None:
        super().__init__()
        self.self_attn = Attention(width, heads)
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, feedforward)
        self.fc2 = nn.Linear(feedforward, width)
        self.final_layer_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.norm_first = norm_first

    def residual(self, x: Tensor, norm: nn.Module, branch: Callable[[Tensor], Tensor]) -> Tensor:
        y: Tensor = x + self.dropout(branch(norm(x))) if self.norm_first else norm(x + self.dropout(branch(x)))
        return y

    def attend_to_self(self, x: Tensor, positions: Tensor) -> Tensor:
        return self.residual(x, self.self_attn_layer_norm, lambda y: self.self_attn(y + positions, y + positions, y))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.residual(x, self.final_layer_norm, lambda y: self.fc2(self.fc1(y).relu()))


class EncoderLayer(_Layer):
    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        return self.feed_forward(self.attend_to_self(x, positions))


class DecoderLayer(_Layer):
    def __init__(self, width: int, heads: int, feedforward: int, dropout: float, norm_first: bool = True) -> None:
        super().__init__(width, heads, feedforward, dropout, norm_first)
        self.encoder_attn = Attention(width, heads)
        self.encoder_attn_layer_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, positions: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        x = self.attend_to_self(x, positions)
        x = self.residual(x, self.encoder_attn_layer_norm, lambda y: self.encoder_attn(y + positions, keys, values))
        return self.feed_forward(x)
