"""The cache as the network's input."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import torch

from ...model.tensors import Moments, Targets
from ..errors import command
from ..graphs import SceneId
from ..sources.cameras import Array
from ..sources.images import decode_photo
from .index import FRAMES, POINTS, PROJECTIONS, of_view
from .reader import Cache, features_stage, input_stages
from .targets import GraphArrays


class Moment(NamedTuple):
    """One scan of `Moments`, as arrays. Each view is JPEG bytes, a picture or a feature map."""

    views: Sequence[Array]
    anchors_m: Array
    patches: Array
    links: Array
    parents: Array
    pixels: Array

    def decoded(self) -> "Moment":
        return self._replace(views=[decode_photo(view) if view.ndim == 1 else view for view in self.views])


def stack(clips: Sequence[Sequence[Moment]]) -> Moments:
    flat, shape = [moment for clip in clips for moment in clip], (len(clips), len(clips[0]))
    views = torch.from_numpy(np.stack([view for moment in flat for view in moment.views])).unflatten(0, (*shape, -1))
    return Moments(views, *(torch.from_numpy(np.stack(field)).unflatten(0, shape) for field in list(zip(*flat))[1:]))


def to_targets(graphs: Sequence[GraphArrays], unique: int, staff: int) -> Targets:
    """Moves the staff who are present to the front, and cuts the entity axis to the number of queries."""
    present, boxes, predicates, box_unknown, labelled = (torch.from_numpy(np.stack(field)) for field in zip(*graphs))
    people = unique + (~present[:, unique:]).byte().argsort(dim=1, stable=True)[:, :staff]
    order = torch.cat([torch.arange(unique).expand(len(graphs), -1), people], dim=1)
    boxes = boxes.take_along_dim(order[..., None], 1)
    predicates = predicates.take_along_dim(order[:, :, None], 1).take_along_dim(order[:, None], 2)
    present, box_unknown, has_box = present.gather(1, order), box_unknown.gather(1, order), ~boxes[..., 0].isnan()
    return Targets(present, has_box, boxes.nan_to_num(), predicates.long(), box_unknown, labelled[:, 0])


class MomentReader:
    """Reads scans, and keeps the first `room_bytes` of them: under random access, eviction would gain nothing."""

    def __init__(self, cache: Cache, views: Sequence[int], features: str | None = None) -> None:
        """With a `features_name`, those features take the place of the frames."""
        self.cache, self.room_bytes = cache, 0.0
        self.kept: dict[SceneId, Moment] = {}
        self.frames = [of_view(FRAMES, view) for view in views]
        self.projections = [of_view(PROJECTIONS, view) for view in views]
        cache.require(input_stages(views))
        self.features = [features_stage(features, view) for view in views] if features else []
        cure = f"{command('cache-features', '--cache', cache.path)} with this run's --config and --set options"
        cache.require(self.features, cure)

    def without_memory(self) -> Self:
        forgetful = copy(self)
        forgetful.kept, forgetful.room_bytes = {}, 0
        return forgetful

    def _read(self, scenes: list[SceneId]) -> Iterator[Moment]:
        def read(stage: str, array: str) -> list[Array]:
            return self.cache.read_many(stage, array, scenes)

        views = zip(*(read(stage, "maps" if self.features else "jpeg") for stage in self.features or self.frames))
        pixels = map(np.stack, zip(*(read(stage, "pixels") for stage in self.projections)))
        return map(Moment._make, zip(views, *(read(POINTS, name) for name in Moment._fields[1:-1]), pixels))

    def clip(self, last: SceneId, length: int) -> list[Moment]:
        """The scans `leading_to` the last."""
        scenes = self.cache.timeline.leading_to(last, length)
        unseen = sorted({scene for scene in scenes if scene not in self.kept})
        fresh = dict(zip(unseen, self._read(unseen)))
        if (size := sum(array.nbytes for m in fresh.values() for array in (*m.views, *m[1:]))) <= self.room_bytes:
            self.kept |= fresh
            self.room_bytes -= size
        return [fresh.get(scene) or self.kept[scene] for scene in scenes]

    def __getitem__(self, scene: SceneId) -> Moment:
        return self.clip(scene, 1)[0]
