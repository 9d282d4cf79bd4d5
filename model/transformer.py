"""DETR's transformer layers, under the tensor names of its published checkpoint."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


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


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(3))
        self.k_proj = nn.Linear(width, width, bias=False)  # The softmax would cancel a bias.

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = self.q_proj(queries), self.k_proj(keys), self.v_proj(values)
        q, k, v = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in projected)
        attended: Tensor = self.out_proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return attended


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = Attention(width, heads), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, feedforward), nn.Linear(feedforward, width)
        self.final_layer_norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)

    def attend_to_self(self, x: Tensor, positions: Tensor) -> Tensor:
        placed = x + positions
        x = self.self_attn_layer_norm(x + self.dropout(self.self_attn(placed, placed, x)))
        return x

    def feed_forward(self, x: Tensor) -> Tensor:
        x = self.final_layer_norm(x + self.dropout(self.fc2(self.fc1(x).relu())))
        return x

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        return self.feed_forward(self.attend_to_self(x, positions))


class DecoderLayer(EncoderLayer):
    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__(width, heads, feedforward, dropout)
        self.encoder_attn, self.encoder_attn_layer_norm = Attention(width, heads), nn.LayerNorm(width)

    def forward(self, x: Tensor, positions: Tensor, keys: Tensor, values: Tensor) -> Tensor:  # type: ignore[override]
        x = self.attend_to_self(x, positions)
        x = self.encoder_attn_layer_norm(x + self.dropout(self.encoder_attn(x + positions, keys, values)))
        return self.feed_forward(x)
