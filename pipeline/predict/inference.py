"""Runs the network without gradients, on clips of the cache or on a stream."""

from collections.abc import Container
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...model.network import TriTempOR
from ...model.tensors import Clips, Outputs, PerFrame
from ...model.view_temp import ViewTemp
from ..cache.clips import ScanArrays
from ..core.compute.hardware import Hardware
from ..core.compute.transfer import map_tensors
from ..core.resources import reuse_freed_memory
from ..runs.encoding import encode_pictures, snapshot
from ..runs.network import load_network
from ..runs.saved import SavedModel
from .dense import DenseScan

MIN_BF16_WIDTH = 128
"""Below this width, a CPU gets through the rest sooner in one float32 batch than scan by scan in bf16."""


class WindowScores(NamedTuple):
    """`DenseScan` for N windows, as tensors."""

    presence: Tensor
    boxes: Tensor
    has_box: Tensor
    scores: Tensor

    @classmethod
    def of(cls, outputs: Outputs) -> "WindowScores":
        found = outputs.detections
        boxes = found.boxes[-1].clamp(0, 1)
        has_box = found.has_box[-1] > 0
        return cls(found.presence[-1].sigmoid(), boxes, has_box, outputs.predicates.sigmoid().half())

    def by_name(self) -> dict[str, Tensor]:
        return {"presence": self.presence, "the boxes": self.boxes, "the predicates": self.scores}

    def scans(self) -> list[DenseScan]:
        boxes = self.boxes.masked_fill(~self.has_box[..., None], torch.nan)
        return list(map(DenseScan, self.presence.numpy(), boxes.numpy(), self.scores.numpy()))


class EncodedClips(NamedTuple):
    """Clips with backbone features in place of their pictures, and all else that depends on one frame alone."""

    clips: Clips
    work: PerFrame


def join_frames(*clips: EncodedClips) -> EncodedClips:
    return clips[0] if len(clips) == 1 else map_tensors(lambda *tensors: torch.cat(tensors, dim=1), *clips)


def _sliding[Nest](clips: Nest, frames: int, length: int) -> list[Nest]:
    """Every sequence of `length` frames in clips of so many `frames`."""
    starts = range(frames - length + 1)
    return [map_tensors(partial(Tensor.narrow, dim=1, start=start, length=length), clips) for start in starts]


class Inference:
    """A CPU works in bf16 on one frame or window at a time, so that scores do not depend on how scans are batched."""

    def __init__(self, model: TriTempOR, hardware: Hardware, losable_views: Container[int] = ()) -> None:
        self.model = model
        self.losable_views = losable_views
        self.hardware = hardware
        self.backbone = model.backbone
        if not hardware.is_gpu:
            reuse_freed_memory()
        is_wide = model.settings.view_temp.width >= MIN_BF16_WIDTH
        self.one_by_one = hardware.bf16 and not hardware.is_gpu and is_wide
        self.after_backbone = hardware if hardware.is_gpu or is_wide else hardware._replace(bf16=False)
        self._announced = ""

    def fix_weights(self) -> None:
        """For a model that has stopped learning: its largest kernels are cast now, and not again for every scan."""
        self.backbone = snapshot(self.model.backbone, self.hardware)
        for mix in self.model.view_temp:
            if self.after_backbone.bf16 and type(mix) is ViewTemp:
                mix.to(torch.bfloat16)

    def needs_first_view(self, scan: ScanArrays) -> bool:
        """To find entities. A model that has been taught to can find them in the cloud, if there is one."""
        return 0 not in self.losable_views or not scan.pixels[0].any()

    def announce(self, path: str) -> None:
        """Once, however many splits are predicted on it."""
        if path != self._announced:
            self.hardware.announce(path)
        self._announced = path

    @torch.no_grad()
    def encode(self, clips: Clips) -> EncodedClips:
        if clips.has_pictures:
            features = encode_pictures(self.backbone, clips.views.flatten(0, 2), self.hardware)
            clips = clips._replace(views=features.unflatten(0, clips.views.shape[:3]))
        parts = _sliding(clips, clips.views.shape[1], 1) if self.one_by_one else [clips]
        with self.after_backbone.arithmetic(), self.after_backbone.autocast():
            frames = [EncodedClips(part, self.model.per_frame(part)) for part in parts]
        return join_frames(*frames)

    @torch.no_grad()
    def score_frames(self, frames: EncodedClips) -> WindowScores:
        """The windows of one clip."""
        parts = _sliding(frames, frames.clips.views.shape[1], self.model.window) if self.one_by_one else [frames]
        with self.after_backbone.arithmetic(), self.after_backbone.autocast():
            scores = [WindowScores.of(self.model(*part)) for part in parts]
        return map_tensors(lambda *tensors: torch.cat(tensors), *scores)

    def score_clips(self, clips: Clips) -> WindowScores:
        return self.score_frames(self.encode(clips))


def load_inference(model: SavedModel) -> Inference:
    hardware = Hardware.find(model.machine.precision)
    inference = Inference(load_network(model).to(hardware.device), hardware, model.config.losable_views())
    inference.fix_weights()
    return inference
