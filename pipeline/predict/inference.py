"""Runs the network without gradients, on clips of the cache or on a stream."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...model.backbone import Backbone
from ...model.half_precision import low_precision
from ...model.network import TriTempOR
from ...model.tensors import FrameWork, Moments, Outputs
from ...model.view_temp import ViewTemp
from ..allowance import reuse_freed_memory
from ..compute.hardware import Hardware
from ..compute.transfer import Nest, map_tensors
from .dense import DenseScene

GPU_PICTURES = 16
MIN_BF16_WIDTH = 128
"""Below this width, a CPU gets through the head sooner in one float32 batch than scan by scan in bf16."""


class Scores(NamedTuple):
    """`DenseScene` for N windows, as tensors."""

    presence: Tensor
    boxes: Tensor
    has_box: Tensor
    scores: Tensor

    @classmethod
    def of(cls, outputs: Outputs) -> "Scores":
        found = outputs.detections
        boxes, has_box = found.boxes[-1].clamp(0, 1), found.has_box[-1] > 0
        return cls(found.presence[-1].sigmoid(), boxes, has_box, outputs.predicates.sigmoid().half())

    def by_name(self) -> dict[str, Tensor]:
        return {"presence": self.presence, "the boxes": self.boxes, "the predicates": self.scores}

    def scenes(self) -> list[DenseScene]:
        boxes = self.boxes.masked_fill(~self.has_box[..., None], torch.nan)
        return list(map(DenseScene, self.presence.numpy(), boxes.numpy(), self.scores.numpy()))


class Frames(NamedTuple):
    """Clips with backbone features in place of their pictures, and all else that depends on one frame alone."""

    moments: Moments
    work: FrameWork


def join_frames(*clips: Frames) -> Frames:
    return clips[0] if len(clips) == 1 else map_tensors(lambda *tensors: torch.cat(tensors, dim=1), *clips)


def snapshot(backbone: Backbone, hardware: Hardware) -> Backbone:
    return backbone.snapshot(low_precision(hardware.device) if hardware.bf16 else torch.float32)


@torch.no_grad()
def encode_pictures(backbone: Backbone, pictures: Tensor, hardware: Hardware) -> Tensor:
    """Pictures [n, H, W, 3] to features [n, h, w, C], of the type that the cache stores.

    A CPU takes one at a time: that stays within its caches, and makes a frame's features independent of its batch.
    """
    with hardware.arithmetic(), hardware.autocast():
        features = torch.cat([backbone(part) for part in pictures.split(GPU_PICTURES if hardware.is_gpu else 1)])
    return features if hardware.exact else features.half()


def _runs(clips: Nest, frames: int, length: int) -> list[Nest]:
    """Every run of `length` frames in clips of so many `frames`."""
    starts = range(frames - length + 1)
    return [map_tensors(partial(Tensor.narrow, dim=1, start=start, length=length), clips) for start in starts]


class Inference:
    """A CPU works in bf16 on one frame or window at a time. Scores then do not depend on how scans are batched."""

    def __init__(self, model: TriTempOR, hardware: Hardware) -> None:
        self.model, self.hardware, self.backbone = model, hardware, model.backbone
        if not hardware.is_gpu:
            reuse_freed_memory()
        is_wide = model.settings.view_temp.width >= MIN_BF16_WIDTH
        self.one_by_one = hardware.bf16 and not hardware.is_gpu and is_wide
        self.head = hardware if hardware.is_gpu or is_wide else hardware._replace(bf16=False)
        self._announced = ""

    def fix_weights(self) -> None:
        """For a model that has stopped learning: its largest kernels are cast now, and not again for every scan."""
        self.backbone = snapshot(self.model.backbone, self.hardware)
        for mix in self.model.view_temp:
            if self.head.bf16 and type(mix) is ViewTemp:
                mix.to(torch.bfloat16)

    def announce(self, path: str) -> None:
        """Once, however many splits are predicted on it."""
        if path != self._announced:
            self.hardware.announce(path)
        self._announced = path

    @torch.no_grad()
    def encode(self, moments: Moments) -> Frames:
        if moments.views.dtype == torch.uint8:
            features = encode_pictures(self.backbone, moments.views.flatten(0, 2), self.hardware)
            moments = moments._replace(views=features.unflatten(0, moments.views.shape[:3]))
        parts = _runs(moments, moments.views.shape[1], 1) if self.one_by_one else [moments]
        with self.head.arithmetic(), self.head.autocast():
            frames = [Frames(part, self.model.per_frame(part)) for part in parts]
        return join_frames(*frames)

    @torch.no_grad()
    def score_frames(self, frames: Frames) -> Scores:
        """The windows of one clip."""
        parts = _runs(frames, frames.moments.views.shape[1], self.model.window) if self.one_by_one else [frames]
        with self.head.arithmetic(), self.head.autocast():
            scores = [Scores.of(self.model(*part)) for part in parts]
        return map_tensors(lambda *tensors: torch.cat(tensors), *scores)

    def score_clips(self, moments: Moments) -> Scores:
        return self.score_frames(self.encode(moments))
