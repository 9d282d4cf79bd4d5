"""Runs the network without gradients, on clips of the cache or on a stream."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...model.backbone import Backbone
from ...model.network import TriTempOR
from ...model.tensors import FrameWork, Moments
from ..allowance import reuse_freed_memory
from ..compute.hardware import Hardware
from ..compute.transfer import map_tensors
from .dense import DenseScene

GPU_PICTURES = 16
MIN_BF16_WIDTH = 128
"""Below this width, ViewTemp's convolutions are quicker on a CPU in one float32 batch than frame by frame in bf16."""


class Scores(NamedTuple):
    """`DenseScene` for N windows, as tensors."""

    presence: Tensor
    boxes: Tensor
    has_box: Tensor
    scores: Tensor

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
    return map_tensors(lambda *tensors: torch.cat(tensors, dim=1), *clips)


@torch.no_grad()
def encode_pictures(backbone: Backbone, pictures: Tensor, hardware: Hardware) -> Tensor:
    """Pictures [n, H, W, 3] to features [n, h, w, C], of the type that the cache stores.

    A CPU takes one at a time: that stays within its caches, and makes a frame's features independent of its batch.
    """
    with hardware.arithmetic(), hardware.autocast():
        features = torch.cat([backbone(part) for part in pictures.split(GPU_PICTURES if hardware.is_gpu else 1)])
    return features if hardware.exact else features.half()


class Inference:
    """On a CPU, only single frames are worked on in bf16. Scores then do not depend on how scans are batched."""

    def __init__(self, model: TriTempOR, hardware: Hardware) -> None:
        self.model, self.hardware = model, hardware
        if not hardware.is_gpu:
            reuse_freed_memory()
        self.batched = hardware if hardware.is_gpu else hardware._replace(bf16=False)
        self._announced = ""
        is_wide = model.settings.view_temp.width >= MIN_BF16_WIDTH
        self.frame_by_frame = hardware.bf16 and not hardware.is_gpu and is_wide

    def announce(self, path: str) -> None:
        """Once, however many splits are predicted on it."""
        if path != self._announced:
            self.hardware.announce(path)
        self._announced = path

    @torch.no_grad()
    def encode(self, moments: Moments) -> Frames:
        if moments.views.dtype == torch.uint8:
            features = encode_pictures(self.model.backbone, moments.views.flatten(0, 2), self.hardware)
            moments = moments._replace(views=features.unflatten(0, moments.views.shape[:3]))
        if not self.frame_by_frame:
            return self._per_frame(moments, self.batched)
        singles = map(Moments._make, zip(*(field.split(1, dim=1) for field in moments)))
        frames = join_frames(*(self._per_frame(single, self.hardware) for single in singles))
        return frames._replace(work=map_tensors(Tensor.float, frames.work))

    def _per_frame(self, moments: Moments, hardware: Hardware) -> Frames:
        with hardware.arithmetic(), hardware.autocast():
            return Frames(moments, self.model.per_frame(moments))

    @torch.no_grad()
    def score_frames(self, frames: Frames) -> Scores:
        with self.batched.arithmetic(), self.batched.autocast():
            found, predicates, _ = self.model(*frames)
        boxes, has_box = found.boxes[-1].clamp(0, 1), found.has_box[-1] > 0
        return Scores(found.presence[-1].sigmoid(), boxes, has_box, predicates.sigmoid().half())

    def score_clips(self, moments: Moments) -> Scores:
        return self.score_frames(self.encode(moments))
