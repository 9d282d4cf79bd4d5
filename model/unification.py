"""Relation-aware feature unification (section 2.2): one bi-modal feature for each ordered pair of entities."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .boxes import centre_size, giou, roi_align, union
from .settings import ModelSettings
from .transformer import mlp
from .view_pooling import ViewPooling, strongest_weighted

MARGIN = 0.02
"""A person's box ends at their joints. This share of the frame around it takes in their hands and tools."""


def pair_boxes(boxes: Tensor, has_box: Tensor) -> Tensor:
    """[N, E, E, 4]: the union of the two boxes; the partner's, if one has none; the whole frame, if neither has."""
    everything = F.pad(boxes.new_ones(2), (2, 0))  # Copying 0, 0, 1, 1 from the host would make it wait for a GPU.
    boxes = torch.where(has_box[..., None], boxes, 1 - everything)
    either = has_box[:, :, None] | has_box[:, None]
    return torch.where(either[..., None], union(boxes[:, :, None], boxes[:, None]), everything)


def pool_in_boxes(features: Tensor, pixels: Tensor, boxes: Tensor, has_box: Tensor) -> Tensor:
    """[N, E, C]: the maximum of non-negative `features` [N, A, C] over the anchors that project into each box."""
    at = pixels[:, None, :, :2]
    low = boxes[:, :, None, :2]
    high = boxes[:, :, None, 2:]
    inside = ((low <= at) & (at <= high)).all(dim=-1) & (pixels[:, None, :, 2] > 0) & has_box[..., None]
    winners = strongest_weighted(features, inside)
    return features.gather(1, winners) * inside.gather(2, winners)


def cells_in_boxes(maps: Tensor, boxes: Tensor, has_box: Tensor) -> Tensor:
    """[N, E, h * w]: which cells each box touches. All, for an entity without one."""
    x0, y0, x1, y1 = boxes[..., None].unbind(-2)
    down, across = (torch.arange(count, device=maps.device) for count in maps.shape[1:3])
    rows = (down + 1 > y0 * len(down)) & (down < y1 * len(down))
    columns = (across + 1 > x0 * len(across)) & (across < x1 * len(across))
    return (rows[..., None] & columns[..., None, :]).flatten(2) | ~has_box[..., None]


def sample_at(maps: Tensor, pixels: Tensor) -> Tensor:
    """Maps [N, h, w, C] at the anchors' `pixels` [N, A, 3], as [N, A, C]; zero for anchors outside the view."""
    grid = 2 * pixels[:, None, :, :2] - 1
    sampled = F.grid_sample(maps.permute(0, 3, 1, 2).to(grid.dtype), grid, padding_mode="border", align_corners=False)
    return sampled[:, :, 0].mT * pixels[..., 2:]


def layout(boxes: Tensor, has_box: Tensor) -> Tensor:
    """[N, E, E, 15]: where the two boxes are, and how they lie to each other."""
    known = torch.cat([4 * centre_size(boxes) - 1, boxes.new_ones(*has_box.shape, 1)], dim=-1) * has_box[..., None]
    subject, target = torch.broadcast_tensors(known[:, :, None], known[:, None])
    relative = torch.cat(
        [(subject - target)[..., :4].abs(), giou(boxes[:, :, None], boxes[:, None])[..., None]], dim=-1
    )
    return torch.cat([subject, target, relative * subject[..., 4:] * target[..., 4:]], dim=-1)


class RelationAwareUnification(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, own = settings.width, settings.relation
        self.roi_size = own.roi_size
        self.narrow = nn.Linear(width, own.roi_width)
        self.region = nn.Linear(own.roi_size**2 * own.roi_width, width)
        self.layout = mlp(15, width, width)
        inputs = 2 + settings.point_temp.enabled + own.pool_views * len(settings.views)
        self.entity = mlp(inputs * width, 2 * width, 2 * width)
        if settings.point_temp.enabled:
            self.anchor = mlp((1 + len(settings.views)) * width, width, width)
            self.points = nn.Linear(width, width)
        self.view_pooling = nn.ModuleList(ViewPooling(width) for _ in settings.views if own.pool_views)
        self.join = nn.Sequential(nn.LayerNorm(width), mlp(width, 2 * width, width), nn.LayerNorm(width))

    def forward(
        self,
        entities: Tensor,
        boxes: Tensor,
        has_box: Tensor,
        maps: list[Tensor],
        points: Tensor | None,
        pixels: Tensor,
    ) -> Tensor:
        """Entities [N, E, C], each view's map [N, h, w, C], anchor features [N, A, C] and `pixels` [N, V, A, 3], to
        pairs [N, E, E, C]."""
        reach = torch.cat([boxes[..., :2] - MARGIN, boxes[..., 2:] + MARGIN], dim=-1)
        regions = roi_align(self.narrow(maps[0]), pair_boxes(reach, has_box).flatten(1, 2), self.roi_size)
        pairs = self.region(regions.flatten(2)).unflatten(1, (boxes.shape[1], -1))
        described = [entities, pairs.diagonal(dim1=1, dim2=2).mT]
        if points is not None:
            # Boxes exist in the first view only. The anchors within one carry its region into the other views.
            seen = [sample_at(view, at) for view, at in zip(maps, pixels.unbind(1))]
            pooled = pool_in_boxes(self.anchor(torch.cat([points, *seen], dim=-1)).relu(), pixels[:, 0], reach, has_box)
            pairs = pairs + self.points(torch.maximum(pooled[:, :, None], pooled[:, None]))
            described.append(pooled)
        for place, (pool, view) in enumerate(zip(self.view_pooling, maps)):
            described.append(pool(entities, view, None if place else cells_in_boxes(view, reach, has_box)))
        subject, target = self.entity(torch.cat(described, dim=-1)).chunk(2, dim=-1)
        joined: Tensor = self.join(pairs + self.layout(layout(boxes, has_box)) + subject[:, :, None] + target[:, None])
        return joined
