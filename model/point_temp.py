"""PointTemp: geometric-temporal point aggregation (section 2.1.2)."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .fusion import fusable
from .settings import ModelSettings
from .tensors import Clips, full_precision, last_frames, windows
from .transformer import EncoderLayer, mlp

OFFSET_SCALE = 1 / 6
COLOUR_SCALE = 1 / 16
"""These bring the cache's integer offsets and colours to about unit size."""


def gather(features: Tensor, indices: Tensor) -> Tensor:
    """Rows of `features` [n, A, C] chosen by `indices` [n, ...], as [n, ..., C]."""
    count, rows, channels = features.shape
    flat = indices.flatten(1).long() + rows * torch.arange(count, device=indices.device)[:, None]
    return features.flatten(0, 1).index_select(0, flat.flatten()).view(*indices.shape, channels)


def max_over_sets(x: Tensor) -> tuple[Tensor, Tensor]:
    """[..., K, C] to each channel's maximum and its place along K, both [..., C].

    Callers take the winners from the sets' source by their places. The backward pass then never touches the losers.
    """
    if x.is_cuda or torch.compiler.is_compiling():
        return x.max(dim=-2)
    sets = x.reshape(-1, 1, *x.shape[-2:]).permute(0, 3, 1, 2)  # On a CPU, pooling is many times quicker.
    maxima, places = F.max_pool2d(sets, (1, x.shape[-2]), return_indices=True)
    return maxima.view(*x.shape[:-2], -1), places.view(*x.shape[:-2], -1)


@fusable
def _strongest_neighbours(features: Tensor, links: Tensor) -> Tensor:
    """[n, A', C]: for each channel of `features` [n, A, C], which of the rows `links` [n, A', K] has its maximum."""
    return links.long().gather(2, max_over_sets(gather(features, links))[1])


class _StrongestEdges(torch.autograd.Function):
    """Edges [..., 6, A, K] and a weight [C, 6] to the maximum of their products over K, [..., A, C].

    The products are the network's largest tensor. Only the edges that won are needed for the weight's gradient.
    """

    @staticmethod
    def forward(context: Any, edges: Tensor, weight: Tensor) -> Tensor:
        rows = edges.movedim(-3, -1).to(weight.dtype, memory_format=torch.contiguous_format)
        maxima, places = max_over_sets(F.linear(rows, weight))
        context.save_for_backward(edges, places)
        return maxima.to(weight.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        edges, places = context.saved_tensors
        columns = [(gradient * channel.gather(-1, places)).flatten(0, -2).sum(dim=0) for channel in edges.unbind(-3)]
        return None, torch.stack(columns, dim=1)


class Point4DConvolution(nn.Module):
    """A maximum over space and a sum over time, for an anchor p at time t:

        m_g = max over p's neighbours q at time t - g of relu(W_d (q - p) + W_f f(q))
        out = norm(W_0 m_0 + sum over g > 0 of W_g |m_g - m_0|)

    The past enters as its distance from the present, which shows motion whatever its direction. Lags that would reach
    back beyond the window are left out.
    """

    def __init__(self, inputs: int, outputs: int, span: int) -> None:
        super().__init__()
        self.displacement = nn.Linear(3, outputs, bias=False)
        self.feature = nn.Linear(inputs, outputs)
        self.lags = nn.ModuleList(nn.Linear(outputs, outputs, bias=False) for _ in range(span))
        self.norm = nn.LayerNorm(outputs)

    def sum_over_time(self, pooled: list[Tensor]) -> Tensor:
        """For each lag g, the maxima [N, l - g, A, C] at the frames that can look back so far; to [N, l, A, C]."""
        now = pooled[0].relu()
        changes = [(then.relu() - now[:, lag:]).abs() for lag, then in enumerate(pooled) if lag]
        terms = [F.pad(self.lags[lag](change), (0, 0, 0, 0, lag, 0)) for lag, change in enumerate(changes, start=1)]
        summed: Tensor = self.norm(sum(terms, self.lags[0](now)))
        return summed

    def patch_maxima(self, patches: Tensor) -> Tensor:
        """The first layer's m_g, before the ReLU: [B, T, G, A, C] from the voxels around each anchor."""
        weight = torch.cat([self.displacement.weight * OFFSET_SCALE, self.feature.weight * COLOUR_SCALE], dim=1)
        maxima: Tensor = _StrongestEdges.apply(patches[:, :, : len(self.lags)], weight)
        return maxima + self.feature.bias

    def from_maxima(self, maxima: Tensor, length: int) -> Tensor:
        """The first layer. Windows that overlap share its maxima."""
        by_lag = enumerate(maxima.unbind(2))
        return self.sum_over_time([windows(pooled[:, lag:], length - lag) for lag, pooled in by_lag])

    def forward(self, features: Tensor, anchors_m: Tensor, links: Tensor) -> Tensor:
        """Features [N, l, A, C] at `anchors_m` [N, l, A, 3], onto the first A' anchors by `links` [N, l, G, A', K]."""
        # W_d (q - p) = W_d q - W_d p, so each anchor is transformed once and not once for each edge.
        with full_precision(anchors_m.device):  # In bf16, a position 10 m from the origin has steps of 6 cm.
            placed = self.displacement(anchors_m)
        sources = placed + self.feature(features)
        centres = placed[:, :, : links.shape[3]]
        length = features.shape[1]
        pooled = []
        for lag in range(len(self.lags)):
            earlier = sources[:, : length - lag].flatten(0, 1)
            maxima = earlier.gather(1, _strongest_neighbours(earlier, links[:, lag:, lag].flatten(0, 1)))
            pooled.append(maxima.unflatten(0, (-1, length - lag)) - centres[:, lag:])
        return self.sum_over_time(pooled)


class PointTemp(nn.Module):
    """Clips of clouds to a feature for each anchor of each window's present frame, [N, A, C]."""

    def __init__(self, settings: ModelSettings, span: int) -> None:
        super().__init__()
        own, widths = settings.point_temp, settings.point_temp.widths
        self.window = settings.window
        self.length = settings.window if own.temporal else 1
        self.convolutions = nn.ModuleList(
            Point4DConvolution(inputs, outputs, min(span, self.length)) for inputs, outputs in zip((3, *widths), widths)
        )
        self.place = mlp(3, widths[3], widths[3])
        self.time = nn.Parameter(0.02 * torch.randn(self.length, 1, widths[3]))
        self.global_aggregation = nn.ModuleList(
            EncoderLayer(widths[3], settings.heads, 2 * widths[3], settings.dropout)
            for _ in range(own.attention_layers)
        )
        self.carry_back = mlp(widths[0] + widths[3] + 3, settings.width, settings.width)

    @property
    def first(self) -> Point4DConvolution:
        return cast(Point4DConvolution, self.convolutions[0])

    def per_frame(self, clips: Clips) -> Tensor:
        """The work that a frame's windows share."""
        return self.first.patch_maxima(clips.patches)

    def forward(self, clips: Clips, per_frame: Tensor | None = None) -> Tensor:
        used = slice(self.window - self.length, None)
        anchors_m, links = (windows(x[:, used], self.length) for x in (clips.anchors_m, clips.links))
        maxima = self.first.patch_maxima(clips.patches[:, used]) if per_frame is None else per_frame[:, used]
        _, *coarser = self.convolutions
        features = finest = self.first.from_maxima(maxima, self.length)
        count = anchors_m.shape[2]
        for convolution, level in zip(coarser, links.split([count // 2, count // 4, count // 8], dim=3)):
            features = convolution(features, anchors_m[:, :, : features.shape[2]], level)
        positions = (self.place(anchors_m[:, :, : count // 8]) + self.time).flatten(1, 2)
        tokens = features.flatten(1, 2) + positions
        for layer in self.global_aggregation:
            tokens = layer(tokens, positions)
        context = gather(tokens[:, -(count // 8) :], last_frames(clips.parents, self.window))
        carried: Tensor = self.carry_back(torch.cat([finest[:, -1], context, anchors_m[:, -1]], dim=-1))
        return carried
