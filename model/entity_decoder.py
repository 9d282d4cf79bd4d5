"""The transformer that finds the entities in the first view (section 2.2)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .boxes import corners
from .point_temp import gather
from .settings import ModelSettings
from .tensors import Detections, full_precision
from .transformer import DecoderLayer, EncoderLayer, mlp, sine_positions


class Peaks(nn.Module):
    """A heat map of box centres, and the cell at which each query starts."""

    def __init__(self, width: int, unique: int, staff: int) -> None:
        super().__init__()
        self.staff = staff
        self.context = nn.Conv2d(width, width, 3, padding=1)
        self.heat = nn.Linear(width, unique + 1)
        nn.init.constant_(self.heat.bias, -3.0)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Maps [N, h, w, C] to the same with local context, the heat [N, h, w, classes] and the cells [N, E]."""
        maps = maps + self.context(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).relu()
        heat = self.heat(maps).float()
        people = heat[..., -1].detach()
        # The cells beside a peak are put back, not ruled out: two people can stand that close.
        ranked = people - 2.0 * (people < F.max_pool2d(people, 3, 1, 1))
        cells = [heat[..., :-1].flatten(1, 2).argmax(dim=1), ranked.flatten(1).topk(self.staff).indices]
        return maps, heat, torch.cat(cells, dim=1)


def standing(heat: Tensor) -> Tensor:
    """Logits [N, h, w] to [N, h * w, 3], of about unit size: each cell's own, and its lag behind its neighbours."""
    behind = F.max_pool2d(heat, 3, 1, 1) - heat
    return torch.stack([heat / 2, 2 * behind.tanh(), behind.sign()], dim=-1).flatten(1, 2)


class EntityDecoder(nn.Module):
    """Each class that occurs once has a query of its own. The staff share the other queries."""

    def __init__(self, settings: ModelSettings, unique: int) -> None:
        super().__init__()
        own, width = settings.detector, settings.width
        sizes = width, settings.heads, settings.feedforward, settings.dropout, own.from_peaks
        self.encoder = nn.ModuleList(EncoderLayer(*sizes) for _ in range(own.encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(*sizes) for _ in range(own.decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.box = mlp(width, width, width, 4)
        self.query_positions = nn.Parameter(torch.randn(unique + own.staff_queries, width))
        self.queries = nn.Parameter(0.02 * torch.randn(unique + own.staff_queries, width))
        self.scores = nn.Linear(width, 2)
        self.peaks = Peaks(width, unique, own.staff_queries) if own.from_peaks else None
        self.rivals = mlp(3, width, width) if own.from_peaks and own.sees_rivals else None

    def encode(self, memory: Tensor, positions: Tensor) -> Tensor:
        """DETR's first layer has attention logits of up to 180, where bf16 has steps of 1."""
        for first in self.encoder[:1]:
            with full_precision(memory.device):
                memory = first(memory.float(), positions)
        for layer in self.encoder[1:]:
            memory = layer(memory, positions)
        return memory

    def forward(self, maps: Tensor) -> tuple[Tensor, Detections]:
        """Maps [N, h, w, C] to entity embeddings [N, E, C] and detections."""
        count, height, width, channels = maps.shape
        positions = sine_positions(height, width, channels, maps.device)
        memory = self.encode(maps.flatten(1, 2), positions)
        query_positions: Tensor = self.query_positions
        x = self.queries.expand(count, -1, -1)
        heat = None
        start = maps.new_zeros(())
        if self.peaks is not None:
            maps, heat, cells = self.peaks(memory.unflatten(1, (height, width)))
            memory = maps.flatten(1, 2)
            x = x + gather(memory, cells) + positions[cells]
            if self.rivals is not None:
                x = x + self.rivals(gather(standing(heat[..., -1].detach()), cells))
            query_positions = 0.1 * query_positions + positions[cells]
            centres = torch.stack([(cells % width + 0.5) / width, (cells // width + 0.5) / height], dim=-1)
            start = F.pad(centres, (0, 2), value=0.15).logit()
        keys = memory + positions
        layers = []
        for layer in self.decoder:
            x = layer(x, query_positions, keys, memory)
            layers.append(x)
        embeddings = self.norm(torch.stack(layers))
        # bf16 has steps of 4 pixels in 1,000, which is too coarse for a box.
        with full_precision(maps.device):
            boxes = corners((self.box(embeddings.float()) + start).sigmoid())
            presence, has_box = self.scores(embeddings.float()).unbind(-1)
        return embeddings[-1], Detections(presence, has_box, boxes, heat)
