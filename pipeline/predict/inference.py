"""Runs the network without gradients, on the cache or on a stream."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.utils.data import Dataset

from ...model.backbone import Backbone
from ...model.network import TriTempOR
from ...model.tensors import Moments
from ..cache.clips import MomentReader, stack
from ..cache.loading import load, loader_workers, to_device
from ..cache.reader import Cache, features_stage
from ..config import Config
from ..graphs import SceneId
from ..hardware import autocast, has_bf16
from ..manifest import Split
from ..train.pretrained import checksum
from .dense import DenseScene

CHUNK_SCANS = 32
GPU_PICTURES = 16


@torch.no_grad()
def encode(backbone: Backbone, pictures: Tensor) -> Tensor:
    """Pictures [n, H, W, 3] to float16 features [n, h, w, C], as the cache stores them.

    A CPU takes one at a time: that stays within its caches, and makes a frame's features independent of its batch.
    """
    device = backbone.mean.device
    with autocast(device, has_bf16(device)):
        parts = pictures.split(GPU_PICTURES if device.type == "cuda" else 1)
        features = [backbone(part.to(device, non_blocking=True)).half() for part in parts]
    return torch.cat(features)


def encoded(backbone: Backbone, moments: Moments) -> Moments:
    """On the backbone's device, with features in place of any pictures."""
    moments = to_device(moments, backbone.mean.device)
    if moments.views.dtype != torch.uint8:
        return moments
    return moments._replace(views=encode(backbone, moments.views.flatten(0, 2)).unflatten(0, moments.views.shape[:3]))


@torch.no_grad()
def infer(model: TriTempOR, moments: Moments) -> list[DenseScene]:
    """The scores of every window. On a CPU the head runs in float32, so that they do not depend on the batch."""
    device, moments = model.backbone.mean.device, encoded(model.backbone, moments)
    with autocast(device, device.type == "cuda" and has_bf16(device)):
        found, predicates, _ = model(moments)
    boxes = found.boxes[-1].clamp(0, 1).masked_fill(found.has_box[-1, ..., None] <= 0, torch.nan)
    arrays = found.presence[-1].sigmoid(), boxes, predicates.sigmoid().half()
    return [DenseScene(*scene) for scene in zip(*(array.cpu().numpy() for array in arrays))]


class SplitChunks(Dataset[Moments]):
    """Every scan of a split once, in clips that share their frames."""

    def __init__(self, reader: MomentReader, split: Split, window: int) -> None:
        self.reader, self.window = reader, window
        self.scenes = [
            [SceneId(take, scan) for scan in range(first, min(first + CHUNK_SCANS, scans))]
            for take, scans in reader.cache.takes(split).items()
            for first in range(0, scans, CHUNK_SCANS)
        ]

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, chunk: int) -> Moments:
        moments = self.reader.clip(self.scenes[chunk][-1], len(self.scenes[chunk]) + self.window - 1)
        return stack([[moment.decoded() for moment in moments]])


def predict_chunks(
    model: TriTempOR, chunks: SplitChunks, share: Sequence[int], workers: int
) -> Iterator[tuple[SceneId, DenseScene]]:
    model.eval()
    for chunk, moments in zip(share, load(chunks, share, workers, model.backbone.mean.device)):
        yield from zip(chunks.scenes[chunk], infer(model, moments))


def predict_split(model: TriTempOR, cache: Cache, split: Split, config: Config) -> Iterator[tuple[SceneId, DenseScene]]:
    """From cached features if the cache has this very backbone's, else from the frames."""
    backbone, views = checksum(model.backbone), config.model.views
    stored = not any(cache.lacking(features_stage(backbone, view)) for view in views)
    chunks = SplitChunks(MomentReader(cache, views, backbone if stored else None), split, model.window)
    return predict_chunks(model, chunks, range(len(chunks)), loader_workers(config.machine, model.backbone.mean.device))
