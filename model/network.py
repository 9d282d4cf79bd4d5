"""TriTemp-OR (Guo et al., MICCAI 2024, figure 1)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from .backbone import Backbone
from .entity_decoder import EntityDecoder
from .knowledge_transfer import KnowledgeTransfer
from .point_temp import PointTemp
from .settings import ModelSettings
from .tensors import Moments, Outputs, Shape, present
from .unification import RelationAwareUnification
from .view_temp import ViewTemp


class Parts(NamedTuple):
    """The classes that the network is built from. One of your own takes and returns what the original does."""

    view_temp: Callable[[ModelSettings, tuple[int, ...]], nn.Module] = ViewTemp
    point_temp: Callable[[ModelSettings, int], nn.Module] = PointTemp
    detector: Callable[[ModelSettings, int], nn.Module] = EntityDecoder
    unification: Callable[[ModelSettings], nn.Module] = RelationAwareUnification
    knowledge_transfer: Callable[[ModelSettings, Shape], nn.Module] = KnowledgeTransfer

    def substitutes(self) -> dict[str, str]:
        own = {name: part for name, part in self._asdict().items() if part is not self._field_defaults[name]}
        return {name: getattr(part, "__name__", type(part).__name__) for name, part in own.items()}


def seeded_backbone(settings: ModelSettings) -> Backbone:
    """Weights that no checkpoint fills are the same for every seed, so that all runs can share cached features."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return Backbone(settings.backbone)


class TriTempOR(nn.Module):
    def __init__(self, settings: ModelSettings, shape: Shape, parts: Parts | None = None) -> None:
        super().__init__()
        parts, self.window, self.backbone = parts or Parts(), settings.window, seeded_backbone(settings)
        channels, width = self.backbone.channels, settings.width
        self.neck = (
            nn.Identity() if channels == width else nn.Sequential(nn.Linear(channels, width), nn.LayerNorm(width))
        )
        kernels = settings.view_temp.kernels[: len(settings.views)] if settings.view_temp.enabled else ()
        self.view_temp = nn.ModuleList(parts.view_temp(settings, sizes) for sizes in kernels)
        self.point_temp = parts.point_temp(settings, shape.span) if settings.point_temp.enabled else None
        self.detector = parts.detector(settings, shape.unique)
        self.unification = parts.unification(settings)
        self.knowledge_transfer = parts.knowledge_transfer(settings, shape)

    def forward(self, moments: Moments) -> Outputs:
        """Clips of T frames to the outputs of their T - l + 1 windows. Each frame is encoded once."""
        views = moments.views if self.view_temp else moments.views[:, self.window - 1 :]
        if views.dtype == torch.uint8:
            views = self.backbone(views.flatten(0, 2)).unflatten(0, views.shape[:3])
        elif not torch.is_autocast_enabled(views.device.type):
            views = views.float()
        per_view = self.neck(views).unbind(2)
        maps = [mix(view) for mix, view in zip(self.view_temp, per_view)] or [view.flatten(0, 1) for view in per_view]
        points = None if self.point_temp is None else self.point_temp(moments)
        entities, detections = self.detector(maps[0])
        boxes, has_box = detections.boxes[-1].detach(), detections.has_box[-1] > 0
        pairs = self.unification(entities, boxes, has_box, maps, points, present(moments.pixels, self.window))
        return Outputs(detections, *self.knowledge_transfer(pairs, maps))
