"""Not in the paper: what is being done to each entity, read from the few spots of a view where hands and tools are.

Pairs have so many inputs that they learn a rare action's scans by heart before they find its tool. Here each action
has a map of its evidence, and the map's travel from scan to scan is its motion. This part has a loss of its own that
needs no boxes, and tells the pairs only its conclusion.
"""

import math
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .settings import ModelSettings
from .tensors import Shape, full_precision
from .transformer import mlp

CHANNEL_DROPOUT = 0.3
"""Without it, the maps learn the scans of a still action by heart, and motion is never needed."""
LEAST_SPREAD = 0.1
"""As a share of the mean channel's. It keeps a silent channel from being amplified without limit."""
MOTION_WIDTH = 16
MOTION_GAIN = 10.0
"""Motion must explain a label sooner than looks can be learnt by heart."""
RARE = -3.0


def _lagged(frames: Tensor, window: int) -> list[Tensor]:
    """[B, T, ...] to [B, T - l + 1, ...] for each lag, from the present back."""
    return [frames[:, first : first + frames.shape[1] - window + 1] for first in reversed(range(window))]


def changes(features: Tensor, window: int) -> Tensor:
    """[B, T, h, w, C] to [N, h * w, l - 1]: how far each cell is from each earlier frame's, relative to its length."""
    now, *earlier = _lagged(features, window)
    length = torch.linalg.vector_norm(now, dim=-1).float().clamp(min=1e-6)
    relative = [torch.linalg.vector_norm(now - then, dim=-1).float() / length for then in earlier]
    return torch.stack(relative, dim=-1).flatten(2, 3).flatten(0, 1)


def strength(evidence: Tensor) -> Tensor:
    """Maps [..., h, w] to their soft maximum."""
    return evidence.flatten(-2).logsumexp(dim=-1) - math.log(evidence.shape[-2] * evidence.shape[-1])


@torch.no_grad()
def motion(evidence: Tensor, features: Tensor, window: int) -> Tensor:
    """Maps [B, T, M, h, w] and features [B, T, h, w, C] to [N, M, l - 1, 4], each of about unit size.

    Against each earlier frame: how far a map's centre has gone, how much of its weight has moved, how much the cells
    under it have changed, and whether it was weaker then. Nothing in them is learnt, so few examples teach their use.
    """
    weights = evidence.flatten(-2).softmax(dim=-1)
    cells = torch.meshgrid(*(torch.arange(n, device=weights.device) for n in evidence.shape[-2:]), indexing="ij")
    centres = weights @ torch.stack(cells, dim=-1).flatten(0, 1).float()

    def differences(frames: Tensor, order: int | None = None) -> Tensor:
        now, *earlier = _lagged(frames, window)
        each = [torch.linalg.vector_norm(then - now, order, dim=-1) if order else then - now for then in earlier]
        return torch.stack(each, dim=-1).flatten(0, 1)

    travel_cells = differences(centres, order=2)
    moved = differences(weights, order=1)
    changed = weights[:, window - 1 :].flatten(0, 1) @ changes(features, window)
    stronger = differences(strength(evidence))
    scaled = (travel_cells + 0.05).clamp(max=2).log() + 1, 3 * moved - 2, 8 * changed - 3, 2 * (stronger / 4).tanh()
    return torch.stack(scaled, dim=-1)


class ViewSpots(nn.Module):
    """One view's maps of evidence, and the logit that each gives by its strength and its motion."""

    usual: Tensor
    spread: Tensor

    def __init__(self, settings: ModelSettings, backbone_width: int, maps: int) -> None:
        super().__init__()
        width = settings.spots.width
        self.window = settings.window
        self.register_buffer("usual", torch.zeros(backbone_width))
        self.register_buffer("spread", torch.ones(backbone_width))
        self.narrow = nn.Sequential(nn.Linear(backbone_width, width), nn.LayerNorm(width))
        self.around = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.context = mlp(width, width, width)
        self.evidence = nn.Linear(width, maps)
        nn.init.constant_(self.evidence.bias, RARE / len(settings.views[settings.spot_views()]))
        self.describe = mlp(4, 2 * MOTION_WIDTH, MOTION_WIDTH)
        self.judge = nn.Parameter(torch.zeros(maps, 3 * MOTION_WIDTH + 1))

    def calibrate(self, features: Tensor) -> None:
        """From examples [..., C]. Channels that answer to a tool are quiet beside those that answer to the room."""
        if self.usual.any():  # Inherited weights were learnt with theirs.
            return
        spread, usual = torch.std_mean(features.flatten(0, -2).float(), dim=0)
        self.usual.copy_(usual)
        self.spread.copy_((spread + LEAST_SPREAD * spread.mean()).clamp(min=1e-6))

    def _maps(self, features: Tensor, scale: Tensor) -> Tensor:
        """[B, T, h, w, C] to [B, T, M, h, w]"""
        cells = self.narrow((features - self.usual).mul_(scale)).flatten(0, 1)
        cells = cells + self.context(self.around(cells.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
        with full_precision(cells.device):  # The rounding of bf16 would look like motion.
            maps: Tensor = self.evidence(cells.float())
        return torch.unflatten(maps.movedim(-1, 1), 0, features.shape[:2])

    def forward(self, features: Tensor) -> Tensor:
        """[B, T, h, w, C] to logits [N, M]."""
        # A clip's frames all lose the same channels, so that what is still stays still.
        scale = F.dropout(self.spread.reciprocal().expand(len(features), 1, 1, 1, -1), CHANNEL_DROPOUT, self.training)
        present = self._maps(features[:, self.window - 1 :], scale)
        with torch.no_grad():
            evidence = torch.cat([self._maps(features[:, : self.window - 1], scale), present], dim=1)
        with full_precision(features.device):
            lags = self.describe(motion(evidence, features, self.window))
            summary = F.pad(torch.cat([lags[:, :, 0], lags.amax(dim=2), lags.mean(dim=2)], dim=-1), (0, 1), value=1)
            by_motion: Tensor = MOTION_GAIN * (summary * self.judge).sum(dim=-1)
        return strength(present).flatten(0, 1) + by_motion


class Spots(nn.Module):
    def __init__(self, settings: ModelSettings, shape: Shape, backbone_width: int) -> None:
        super().__init__()
        width = settings.width
        self.actions = shape.unique + 1, shape.predicates
        views = settings.views[settings.spot_views()]
        self.views = nn.ModuleList(ViewSpots(settings, backbone_width, math.prod(self.actions)) for _ in views)
        self.embed = nn.Linear(shape.predicates, width)
        nn.init.normal_(self.embed.weight, std=0.7)
        self.join = mlp(width, 2 * width, width)
        self.norm = nn.LayerNorm(width)

    def calibrate(self, features: Tensor) -> None:
        """From examples [B, T, V, h, w, C]."""
        for spots, view in zip(self.views, features.unbind(2), strict=True):
            cast(ViewSpots, spots).calibrate(view)

    def forward(self, features: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The backbone's features [B, T, V, h, w, C] of its views, and pairs [N, E, E, C], to pairs and `done_to`."""
        opinions = [spots(view) for spots, view in zip(self.views, features.unbind(2), strict=True)]
        done_to = torch.stack(opinions).sum(dim=0).unflatten(1, self.actions)
        classes = torch.arange(pairs.shape[2], device=pairs.device).clamp(max=done_to.shape[1] - 1)
        told = pairs + self.embed(done_to.detach().sigmoid())[:, None, classes]
        return self.norm(told + self.join(told)), done_to
