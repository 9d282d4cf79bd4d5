"""The cache as the network's input."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...model.tensors import Clips, Targets
from ..core.arrays import NO_POINTS, Array, Neighbourhoods
from ..core.errors import command
from ..core.jpeg import decode_jpeg
from ..core.takes import ScanId
from .reader import Cache
from .stages import POINTS, Kind, for_views
from .targets import GraphArrays


class ScanArrays(NamedTuple):
    """One scan of `Clips`. Each view is a picture or a feature map."""

    views: Sequence[Array]
    points: Neighbourhoods
    pixels: Array

    @classmethod
    def without_points(cls, views: Sequence[Array]) -> "ScanArrays":
        return cls(views, NO_POINTS, np.zeros((len(views), 0, 3), np.float32))

    @property
    def size_in_bytes(self) -> int:
        return sum(array.nbytes for array in (*self.views, *self.points, self.pixels))


def stack(clips: Sequence[Sequence[ScanArrays]]) -> Clips:
    scans = [scan for clip in clips for scan in clip]

    def stacked(arrays: Sequence[Array], *inner: int) -> Tensor:
        return torch.unflatten(torch.from_numpy(np.stack(arrays)), 0, (len(clips), len(clips[0]), *inner))

    return Clips(
        views=stacked([view for scan in scans for view in scan.views], -1),
        anchors_m=stacked([scan.points.anchors_m for scan in scans]),
        patches=stacked([scan.points.patches for scan in scans]),
        links=stacked([scan.points.links for scan in scans]),
        parents=stacked([scan.points.parents for scan in scans]),
        pixels=stacked([scan.pixels for scan in scans]),
    )


def to_targets(graphs: Sequence[GraphArrays], unique: int, staff: int) -> Targets:
    """Moves the staff who are present to the front, and cuts the entity axis to the number of queries."""
    present, boxes, predicates, box_unknown, labelled = (torch.from_numpy(np.stack(field)) for field in zip(*graphs))
    has_box = ~boxes[..., 0].isnan()
    targets = Targets(present, has_box, boxes.nan_to_num(), predicates.long(), box_unknown, labelled[:, 0])
    people = unique + (~present[:, unique:]).byte().argsort(dim=1, stable=True)[:, :staff]
    return targets.reordered(torch.cat([torch.arange(unique).expand(len(graphs), -1), people], dim=1))


class ScanReader:
    """Reads scans, and keeps the first `room_bytes` of them: under random access, eviction would gain nothing."""

    def __init__(self, cache: Cache, views: Sequence[int], features: str | None = None, points: bool = True) -> None:
        """With a `features_name`, those features take the place of the frames."""
        self.cache = cache
        self.views = views
        self.features = features
        self.points = points and cache.index.has_points
        self.room_bytes = 0.0
        self._kept: dict[ScanId, ScanArrays] = {}
        """With their frames still as JPEG bytes."""
        cache.require(cache.index.input_stages(views))
        if features:
            cure = f"{command('cache-features', '--cache', cache.path)} with this run's --config and --set options"
            cache.require(for_views(Kind.FEATURES, views, features), cure)

    def without_memory(self) -> Self:
        forgetful = copy(self)
        forgetful._kept = {}
        forgetful.room_bytes = 0
        return forgetful

    def _read_views(self, kind: Kind, array: str, scans: list[ScanId], backbone: str | None = None) -> list[Any]:
        """For each scan, an array for each view."""
        return list(
            zip(*(self.cache.read_many(stage, array, scans) for stage in for_views(kind, self.views, backbone)))
        )

    def _in_frames(self, scan: ScanId, pixels: Sequence[Array]) -> Array:
        placements = (self.cache.placement(scan, view) for view in self.views)
        return np.stack([placement.pixels_in_frame(own) for placement, own in zip(placements, pixels)])

    def _read(self, scans: list[ScanId]) -> Iterator[ScanArrays]:
        if self.features:
            views = self._read_views(Kind.FEATURES, "maps", scans, self.features)
        else:
            views = self._read_views(Kind.FRAMES, "jpeg", scans)
        if not self.points:
            return map(ScanArrays.without_points, views)
        points = map(Neighbourhoods, *(self.cache.read_many(POINTS, name, scans) for name in Neighbourhoods._fields))
        pixels = map(self._in_frames, scans, self._read_views(Kind.PROJECTIONS, "pixels", scans))
        return map(ScanArrays, views, points, pixels)

    def _decoded(self, scan: ScanArrays) -> ScanArrays:
        return scan if self.features else scan._replace(views=[decode_jpeg(view) for view in scan.views])

    def clip(self, last: ScanId, length: int) -> list[ScanArrays]:
        """The scans `leading_to` the last."""
        scans = self.cache.timeline.leading_to(last, length)
        unseen = sorted({scan for scan in scans if scan not in self._kept})
        fresh = dict(zip(unseen, self._read(unseen)))
        size = sum(arrays.size_in_bytes for arrays in fresh.values())
        if size <= self.room_bytes:
            self._kept |= fresh
            self.room_bytes -= size
        return [self._decoded(fresh.get(scan) or self._kept[scan]) for scan in scans]

    def __getitem__(self, scan: ScanId) -> ScanArrays:
        return self.clip(scan, 1)[0]
