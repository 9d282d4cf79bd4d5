"""TriTemp-OR (Guo et al., MICCAI 2024, figure 1)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .backbone import Backbone
from .entity_decoder import EntityDecoder
from .knowledge_transfer import KnowledgeTransfer
from .point_temp import PointTemp
from .settings import ModelSettings
from .tensors import FrameWork, Moments, Outputs, Shape, present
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


def _continue(module: nn.Module, inputs: object, per_frame: object) -> Tensor:
    outputs: Tensor = module(inputs) if per_frame is None else module(inputs, per_frame)
    return outputs


class TriTempOR(nn.Module):
    def __init__(self, settings: ModelSettings, shape: Shape, parts: Parts | None = None) -> None:
        super().__init__()
        parts = parts or Parts()
        self.settings, self.window = settings, settings.window
        self.backbone = seeded_backbone(settings)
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

    def _maps(self, views: Tensor) -> tuple[Tensor, ...]:
        """Pictures or backbone features to each view's maps [B, T, h, w, C]."""
        if views.dtype == torch.uint8:
            views = self.backbone(views.flatten(0, 2)).unflatten(0, views.shape[:3])
        maps: Tensor = self.neck(views.float())
        return maps.unbind(2)

    def per_frame(self, moments: Moments) -> FrameWork:
        """Only the original modules are known to split their work in this way."""
        pairs = zip(self.view_temp, self._maps(moments.views))
        return FrameWork(
            [mix.per_frame(maps) if type(mix) is ViewTemp else None for mix, maps in pairs],
            self.point_temp.per_frame(moments) if type(self.point_temp) is PointTemp else None,
        )

    def forward(self, moments: Moments, done: FrameWork | None = None) -> Outputs:
        """Clips of T frames to the outputs of their T - l + 1 windows. Each frame is encoded once."""
        done = done or FrameWork([None] * len(self.view_temp), None)
        if self.view_temp:
            maps = list(map(_continue, self.view_temp, self._maps(moments.views), done.views))
        else:
            maps = [view.flatten(0, 1) for view in self._maps(moments.views[:, self.window - 1 :])]
        points = None if self.point_temp is None else _continue(self.point_temp, moments, done.points)
        entities, detections = self.detector(maps[0])
        boxes, has_box = detections.boxes[-1].detach(), detections.has_box[-1] > 0
        pairs = self.unification(entities, boxes, has_box, maps, points, present(moments.pixels, self.window))
        return Outputs(detections, *self.knowledge_transfer(pairs, maps))
