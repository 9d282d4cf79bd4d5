"""Not in the paper: what is being done to each entity, read from the few spots of a view where hands and tools are.

Pairs have so many inputs that they learn a rare action's scans by heart before they find its tool. This part sees
little else than the tool, has a loss of its own that needs no boxes, and tells the pairs only its conclusion.
"""

import torch
from torch import Tensor, nn

from .settings import ModelSettings
from .tensors import Shape
from .transformer import mlp

CELL_DROPOUT = 0.2
SHARPNESS = 2.0
"""Much softer attention does not find a tool among hundreds of cells. Much sharper locks on to the wrong ones."""
SPOT_WIDTH = 8
USUAL_CHANGE, CHANGE_SCALE = 0.4, 6.0


@torch.no_grad()
def changes(features: Tensor, window: int) -> Tensor:
    """[B, T, h, w, C] to [N, h * w, l - 1]: how far each cell is from each earlier frame's, relative to its length."""
    now = features[:, window - 1 :]
    earlier = (features[:, first : first + now.shape[1]] for first in reversed(range(window - 1)))
    length = torch.linalg.vector_norm(now, dim=-1).float().clamp(min=1e-6)
    relative = [torch.linalg.vector_norm(now - then, dim=-1).float() / length for then in earlier]
    return torch.stack(relative, dim=-1).flatten(2, 3).flatten(0, 1)


class ViewSpots(nn.Module):
    """Each spot attends to some cells of one view, and reads how they look and how much they have changed.

    The change is a few numbers with nothing learnt in them, so a handful of examples can teach what it means.
    """

    def __init__(self, settings: ModelSettings, backbone_width: int, outputs: int) -> None:
        super().__init__()
        width, count = settings.spots.width, settings.spots.count
        self.narrow = nn.Sequential(nn.Linear(backbone_width, width), nn.LayerNorm(width), nn.Dropout(CELL_DROPOUT))
        self.around = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.context = mlp(width, width, width)
        self.keys = nn.Linear(width, count, bias=False)
        self.looks = nn.Linear(width, SPOT_WIDTH)
        self.judge = mlp(count * (SPOT_WIDTH + settings.window), 2 * width, outputs)

    def forward(self, now: Tensor, change: Tensor) -> Tensor:
        """The present features [N, h, w, C] and their `changes`, to logits [N, outputs]."""
        cells = self.narrow(now)
        cells = (cells + self.context(self.around(cells.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))).flatten(1, 2)
        change = torch.cat([change, change.amin(dim=-1, keepdim=True)], dim=-1)
        motion = 4 * ((change - USUAL_CHANGE) * CHANGE_SCALE).tanh()
        attention = (SHARPNESS * self.keys(cells)).softmax(dim=1)
        logits: Tensor = self.judge((attention.mT @ torch.cat([self.looks(cells), motion], dim=-1)).flatten(1))
        return logits


class Spots(nn.Module):
    def __init__(self, settings: ModelSettings, shape: Shape, backbone_width: int) -> None:
        super().__init__()
        width = settings.width
        self.window = settings.window
        self.bias = nn.Parameter(torch.full((shape.unique + 1, shape.predicates), -3.0))
        views = settings.views[settings.spot_views()]
        self.views = nn.ModuleList(ViewSpots(settings, backbone_width, self.bias.numel()) for _ in views)
        self.embed = nn.Linear(shape.predicates, width)
        nn.init.normal_(self.embed.weight, std=0.7)
        self.join = mlp(width, 2 * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The backbone's features [B, T, V, h, w, C] of its views, and pairs [N, E, E, C], to pairs and `done_to`."""
        opinions = []
        for spots, view in zip(self.views, features.unbind(2), strict=True):
            opinions.append(spots(view[:, self.window - 1 :].flatten(0, 1).float(), changes(view, self.window)))
        done_to = self.bias + torch.stack(opinions).float().sum(dim=0).unflatten(1, self.bias.shape)
        classes = torch.arange(pairs.shape[2], device=pairs.device).clamp(max=len(self.bias) - 1)
        told = pairs + self.embed(done_to.detach().sigmoid())[:, None, classes]
        return self.norm(told + self.join(told)), done_to
