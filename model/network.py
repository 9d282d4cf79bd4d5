"""TriTemp-OR (Guo et al., MICCAI 2024, figure 1)."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .backbone import Backbone
from .entity_decoder import EntityDecoder
from .heights import Heights
from .knowledge_transfer import KnowledgeTransfer
from .point_temp import PointTemp
from .resnet import ResNet50
from .settings import ModelSettings
from .spots import Spots
from .tensors import Clips, Outputs, PerFrame, Shape, full_precision, last_frames
from .unification import RelationAwareUnification
from .view_temp import ViewTemp


class Parts(NamedTuple):
    """The classes that the network is built from. One of your own takes and returns what the original does."""

    view_temp: Callable[[ModelSettings, tuple[int, ...]], nn.Module] = ViewTemp
    point_temp: Callable[[ModelSettings, int], nn.Module] = PointTemp
    detector: Callable[[ModelSettings, int], nn.Module] = EntityDecoder
    unification: Callable[[ModelSettings], nn.Module] = RelationAwareUnification
    knowledge_transfer: Callable[[ModelSettings, Shape], nn.Module] = KnowledgeTransfer
    backbone: Callable[[ModelSettings], Backbone] = ResNet50
    head: Callable[[ModelSettings, Shape], nn.Module] | None = None
    """An extra one. It gets the `Outputs`, and what it returns becomes their `head`."""
    loss: Callable[[ModelSettings, Shape], nn.Module] | None = None
    """An extra one. It gets the `Outputs` and the `Targets` in the order of the queries, and returns [N]."""

    def substitutes(self) -> dict[str, Any]:
        return {name: part for name, part in self._asdict().items() if part is not self._field_defaults[name]}


PART_ARGUMENTS = {
    "view_temp": ("settings", "kernels"),
    "point_temp": ("settings", "span"),
    "detector": ("settings", "unique"),
    "unification": ("settings",),
    "knowledge_transfer": ("settings", "shape"),
    "backbone": ("settings",),
    "head": ("settings", "shape"),
    "loss": ("settings", "shape"),
}


def seeded_backbone(settings: ModelSettings, parts: Parts | None = None) -> Backbone:
    """Weights that no checkpoint fills are the same for every seed, so that all runs can share cached features."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        backbone = (parts or Parts()).backbone(settings)
    return backbone.requires_grad_(False) if settings.backbone.frozen else backbone


def _call_with_shared_work(module: nn.Module, inputs: object, per_frame: object) -> Tensor:
    outputs: Tensor = module(inputs) if per_frame is None else module(inputs, per_frame)
    return outputs


class TriTempOR(nn.Module):
    def __init__(self, settings: ModelSettings, shape: Shape, parts: Parts | None = None) -> None:
        super().__init__()
        parts = parts or Parts()
        self.settings = settings
        self.shape = shape
        self.window = settings.window
        self.backbone = seeded_backbone(settings, parts)
        self.neck: nn.Module = nn.Identity()
        if self.backbone.width != settings.width:
            self.neck = nn.Sequential(nn.Linear(self.backbone.width, settings.width), nn.LayerNorm(settings.width))
        self.view_temp = nn.ModuleList(parts.view_temp(settings, sizes) for sizes in settings.kernels_by_view())
        has_cloud = settings.point_temp.enabled
        self.point_temp = parts.point_temp(settings, shape.span) if has_cloud else None
        self.detector = parts.detector(settings, shape.unique)
        self.unification = parts.unification(settings)
        self.knowledge_transfer = parts.knowledge_transfer(settings, shape)
        self.spots = Spots(settings, shape, self.backbone.width) if settings.spots.enabled else None
        self.heights = Heights(settings.width) if settings.detector.sees_heights and has_cloud else None
        self.head = parts.head(settings, shape) if parts.head else None

    def _features(self, clips: Clips, frames: slice = slice(None), views: slice = slice(None)) -> Tensor:
        """[B, T, V, h, w, C]"""
        own = clips.views[:, frames, views]
        return self.backbone(own.flatten(0, 2)).unflatten(0, own.shape[:3]) if clips.has_pictures else own

    def _for_spots(self, clips: Clips, features: Tensor) -> Tensor:
        """All frames of the views that they read. No gradient passes through those that `features` lacks."""
        views, lacking = self.settings.spot_views(), clips.views.shape[1] - features.shape[1]
        if not clips.has_pictures:
            return clips.views[:, :, views]
        if not lacking:
            return features[:, :, views]
        with torch.no_grad():
            past = self._features(clips, slice(lacking), views)
        return torch.cat([past, features[:, :, views]], dim=1)

    @torch.no_grad()
    def calibrate_spots(self, examples: Iterable[Clips]) -> None:
        """Before they first train."""
        assert self.spots
        views = self.settings.spot_views()
        self.spots.calibrate(torch.cat([self._features(clips, views=views).float() for clips in examples]))

    def _maps(self, features: Tensor) -> tuple[Tensor, ...]:
        """Each view's maps [B, T, h, w, C]."""
        maps: Tensor = self.neck(features.float())
        return maps.unbind(2)

    def per_frame(self, clips: Clips) -> PerFrame:
        """Only the original modules are known to split their work in this way."""
        pairs = zip(self.view_temp, self._maps(self._features(clips))) if self.view_temp else ()
        return PerFrame(
            [mix.per_frame(maps) if type(mix) is ViewTemp else None for mix, maps in pairs],
            self.point_temp.per_frame(clips) if type(self.point_temp) is PointTemp else None,
        )

    def forward(self, clips: Clips, done: PerFrame | None = None) -> Outputs:
        """Clips of T frames to the outputs of their T - l + 1 windows. Each frame is encoded once."""
        done = done or PerFrame([None] * len(self.view_temp), None)
        # A past that was normalised apart from the present would look like motion.
        with_past = self.view_temp or (self.spots and self.backbone.uses_batch_statistics and clips.has_pictures)
        features = self._features(clips, slice(0 if with_past else self.window - 1, None))
        if self.view_temp:
            maps = list(map(_call_with_shared_work, self.view_temp, self._maps(features), done.views))
        else:
            present = features[:, self.window - 1 :] if with_past else features
            maps = [view.flatten(0, 1) for view in self._maps(present)]
        points = None if self.point_temp is None else _call_with_shared_work(self.point_temp, clips, done.points)
        anchors_m, pixels = (last_frames(frames, self.window) for frames in (clips.anchors_m, clips.pixels))
        entities, detections = self.detector(
            self.heights(maps[0], anchors_m, pixels[:, 0]) if self.heights else maps[0]
        )
        boxes = detections.boxes[-1].detach()
        has_box = detections.has_box[-1] > 0
        pairs = self.unification(entities, boxes, has_box, maps, points, pixels)
        pairs, done_to = self.spots(self._for_spots(clips, features), pairs) if self.spots else (pairs, None)
        predicates, aligned = self.knowledge_transfer(pairs, maps)
        outputs = Outputs(detections, predicates, aligned, entities.float(), pairs.float(), done_to=done_to)
        if self.head is None:
            return outputs
        with full_precision(pairs.device):
            return outputs._replace(head=self.head(outputs))
