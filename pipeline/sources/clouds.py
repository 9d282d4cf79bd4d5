"""Point clouds: from PCD files or fused from depth maps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ..core.arrays import Array, Cloud
from ..core.cameras import Camera
from ..core.errors import InputError, Problems
from ..core.files import reading
from . import pcd
from .images import inspect_depth, read_depth
from .photos import PhotoSource, inspect_source, read_source

FUSED_WIDTH_PX = 512
"""Depth maps are thinned to about this width, which gives a cloud as dense as 4D-OR's own."""
SATURATED = 65535
"""Some sensors write this, and others zero, where they have no reading."""
UNSEEN_GREY = 128
"""For points that a depth sensor sees beside its colour camera's picture."""


@dataclass(frozen=True)
class CloudFile:
    path: Path
    units_per_metre: float

    def files(self) -> list[PhotoSource]:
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


class DepthSensor(NamedTuple):
    """A colour camera, and the depth sensor that goes with it."""

    camera: Camera
    step_m: float = 0.001
    own_camera: Camera | None = None
    """None if the depth is registered to the colour camera."""

    @property
    def depth_camera(self) -> Camera:
        return self.own_camera or self.camera

    def metres(self, steps: Array) -> Array:
        """Along the optical axis. Zero is no reading."""
        return np.where(steps == SATURATED, 0, steps / np.float32(1 / self.step_m))

    def unproject(self, steps: Array, photo: Callable[[tuple[int, int]], Array]) -> Cloud:
        """`photo` gives the colours, at no less than the height and width that it is asked for."""
        height, width = steps.shape
        stride = max(1, round(width / FUSED_WIDTH_PX))
        rays = _rays(self.depth_camera, width, stride)
        depth_m = self.metres(steps[::stride, ::stride][: len(rays)])
        measured = np.flatnonzero(depth_m)  # `take` on flat places is several times quicker than two index arrays.
        points_m = rays.reshape(-1, 3).take(measured, 0) * depth_m.take(measured)[:, None]
        points_m += np.array(self.depth_camera.position_m, np.float32)
        rgb = photo((height // stride, width // stride))
        if self.own_camera is None:
            rows = np.arange(depth_m.shape[0]) * stride * rgb.shape[0] // height
            columns = np.arange(depth_m.shape[1]) * stride * rgb.shape[1] // width
            pixels = (rows[:, None] * rgb.shape[1] + columns).take(measured)
            return Cloud(points_m, rgb.reshape(-1, 3).take(pixels, 0))
        fractions, visible = self.camera.locate(points_m)
        colours = np.full(points_m.shape, UNSEEN_GREY, np.uint8)
        colours[visible] = rgb[tuple((fractions[visible, ::-1] * rgb.shape[:2]).astype(int).T)]
        return Cloud(points_m, colours)


@lru_cache(maxsize=16)
def _rays(camera: Camera, width: int, stride: int) -> Array:
    return camera.resized(width).rays(stride)


def without_colours(_: object) -> Array:
    """Stands in for a photo that is missing, or where only the points are wanted."""
    return np.full((1, 1, 3), UNSEEN_GREY, np.uint8)


def fuse(clouds: Iterable[Cloud]) -> Cloud:
    return Cloud(*map(np.concatenate, zip(*clouds)))


class DepthView(NamedTuple):
    sensor: DepthSensor
    depth: Path
    photo: PhotoSource | None
    """None if it is missing."""

    def read_steps(self) -> Array:
        return read_depth(self.depth, self.sensor.depth_camera)

    def read(self) -> Cloud:
        photo = partial(read_source, self.photo, self.sensor.camera) if self.photo else without_colours
        return self.sensor.unproject(self.read_steps(), photo)


@dataclass(frozen=True)
class DepthMaps:
    views: tuple[DepthView, ...]

    def files(self) -> list[PhotoSource]:
        return [source for view in self.views for source in (view.depth, view.photo) if source]

    def inspect(self) -> None:
        problems = Problems([] if self.views else ["A scan has no calibrated camera to fuse its cloud from."])
        for view in self.views:
            with problems.collect():
                inspect_depth(view.depth, view.sensor.depth_camera)
            if view.photo:
                with problems.collect():
                    inspect_source(view.photo, view.sensor.camera)
        if problems.errors:
            raise InputError("\n".join(problems.errors))

    def read(self) -> Cloud:
        self.inspect()
        return fuse(view.read() for view in self.views)
