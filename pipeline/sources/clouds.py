"""Point clouds: from PCD files or fused from depth maps, with their instance labels."""

import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import BinaryIO, NamedTuple

import numpy as np

from ..errors import InputError, Problems
from ..files import reading
from . import pcd
from .cameras import Array, Camera
from .images import inspect_depth, inspect_photo, read_depth_mm, read_photo

FUSED_WIDTH_PX = 512
"""Depth maps are thinned to about this width, which gives a cloud as dense as 4D-OR's own."""


def load_open3d() -> ModuleType:
    try:
        import open3d
    except ImportError as error:
        libraries = "libusb-1.0-0 libgl1 libegl1 libx11-6 libgomp1"
        raise InputError(f"Open3D does not load ({error}). On Debian: sudo apt-get install {libraries}") from None
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    module: ModuleType = open3d
    return module


class Cloud(NamedTuple):
    points_m: Array
    """[N, 3], y up. May hold NaN, so that rows line up with the instance labels."""
    colours: Array
    """[N, 3] RGB, uint8."""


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


def read_instance_file(path: Path) -> Array:
    with reading(path, "instance labels"):
        try:
            with zipfile.ZipFile(path) as archive, archive.open("arr_0.npy") as member:
                if np.lib.format.read_magic(member) != (1, 0):  # NumPy writes no other for a plain array.
                    raise ValueError("arr_0 is not a plain array")
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                if dtype.kind not in "iuf" or not 0 < np.prod(shape, dtype=float) <= pcd.MAX_POINTS:
                    raise ValueError(f"arr_0 must hold at most {pcd.MAX_POINTS:,} numbers, not {shape} of {dtype}")
                member.seek(0)
                labels: Array = np.lib.format.read_array(member, allow_pickle=False).ravel()
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"the npz is cut or damaged ({error})") from None
        return labels


def read_instances(path: Path, cloud: Cloud) -> Array:
    """One label for each point. The file has them in the cloud's order, for every point or for the finite ones."""
    labels = read_instance_file(path)
    if len(labels) == len(cloud.points_m):
        return labels
    finite = np.isfinite(cloud.points_m).all(axis=1)
    if len(labels) != finite.sum():
        raise InputError(f"{path}: it has {len(labels):,} instance labels, but its cloud has {finite.sum():,} points.")
    padded = np.full(len(cloud.points_m), -1)
    padded[finite] = labels
    return padded
