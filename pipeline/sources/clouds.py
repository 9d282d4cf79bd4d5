"""Point clouds: from PCD files or fused from depth maps."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..core.arrays import Array, Cloud
from ..core.cameras import Camera
from ..core.errors import InputError, Problems
from ..core.files import reading
from . import pcd
from .images import inspect_depth, inspect_photo, read_depth_mm, read_photo

FUSED_WIDTH_PX = 512
"""Depth maps are thinned to about this width, which gives a cloud as dense as 4D-OR's own."""


@dataclass(frozen=True)
class CloudFile:
    path: Path
    units_per_metre: float

    def files(self) -> list[Path]:
        return [self.path]

    def inspect(self) -> int:
        """The number of points."""
        with reading(self.path, "PCD"), self.path.open("rb") as file:
            return self._header(file).points

    def _header(self, file: BinaryIO) -> pcd.Header:
        header = pcd.read_header(file)
        pcd.require_whole(file, header, self.path.stat().st_size)
        return header

    def read(self) -> Cloud:
        with reading(self.path, "PCD"), self.path.open("rb") as file:
            positions, colours = pcd.read_points(file, self._header(file))
        return Cloud(np.divide(positions, self.units_per_metre, dtype=np.float32), colours)


class DepthView(NamedTuple):
    camera: Camera
    depth: Path
    photo: Path


@lru_cache(maxsize=16)
def _rays(camera: Camera, width: int, step: int) -> Array:
    return camera.resized(width).rays(step)


@dataclass(frozen=True)
class DepthMaps:
    """Depth in millimetres along the optical axis, registered to each colour camera."""

    views: tuple[DepthView, ...]

    def files(self) -> list[Path]:
        return [path for view in self.views for path in (view.depth, view.photo)]

    def inspect(self) -> None:
        problems = Problems([] if self.views else ["A scan has no calibrated camera to fuse its cloud from."])
        for view in self.views:
            for inspect, path in (inspect_depth, view.depth), (inspect_photo, view.photo):
                with problems.collect():
                    inspect(path, view.camera)
        if problems.errors:
            raise InputError("\n".join(problems.errors))

    def read(self) -> Cloud:
        self.inspect()
        return Cloud(*map(np.concatenate, zip(*map(_unproject, self.views))))


def _unproject(view: DepthView) -> Cloud:
    depth_mm = read_depth_mm(view.depth, view.camera)
    height, width = depth_mm.shape
    step = max(1, round(width / FUSED_WIDTH_PX))
    rays = _rays(view.camera, width, step)
    rows, columns = np.nonzero(depth_mm[::step, ::step][: len(rays)])
    depth_m = depth_mm[rows * step, columns * step, None] / np.float32(1000)
    photo = read_photo(view.photo, view.camera, (height // step, width // step))
    colours = photo[rows * step * photo.shape[0] // height, columns * step * photo.shape[1] // width]
    return Cloud(rays[rows, columns] * depth_m + np.array(view.camera.position_m, np.float32), colours)
