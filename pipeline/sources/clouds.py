"""Point clouds: from PCD files or fused from depth maps, with their instance labels."""

import struct
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import BinaryIO, NamedTuple

import lzf
import numpy as np

from ..errors import InputError, Problems
from ..files import reading
from .cameras import Array, Camera
from .images import inspect_depth, inspect_photo, read_depth_mm, read_photo

MAX_POINTS = 20_000_000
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


def _read_header(file: BinaryIO) -> dict[str, list[str]]:
    header = {}
    for _ in range(64):
        key, *values = file.readline(1024).decode("latin-1").split() or [""]
        header[key] = values
        if key == "DATA":
            break
    return header


def _repeats(header: dict[str, list[str]]) -> list[int]:
    """How many values each field has for one point."""
    return [int(repeat) for repeat in header.get("COUNT", ["1"] * len(header["SIZE"]))]


@dataclass(frozen=True)
class CloudFile:
    path: Path
    units_per_metre: float

    def files(self) -> list[Path]:
        return [self.path]

    def inspect(self) -> int:
        """The number of points."""
        return self._header()[0]

    def _header(self) -> tuple[int, str]:
        """The number of points and their encoding. Checks the length: Open3D reads a cut file without complaint."""
        with reading(self.path, "PCD"), self.path.open("rb") as file:
            header = _read_header(file)
            form, count = "".join(header["DATA"]), int("".join(header["POINTS"]))
            if not 0 < count <= MAX_POINTS:
                raise ValueError(f"it declares {count:,} points, and the limits are 1 and {MAX_POINTS:,}")
            if not {"rgb", "rgba"} & set(header["FIELDS"]):
                raise ValueError("it has no rgb field")
            repeats = _repeats(header)
            needed = count * sum(int(size) * repeat for size, repeat in zip(header["SIZE"], repeats))
            left = self.path.stat().st_size - file.tell()
            if form == "ascii":
                body = file.read().strip()
                whole = body.count(b"\n") + 1 >= count and len(body[body.rfind(b"\n") + 1 :].split()) == sum(repeats)
            elif form == "binary_compressed":
                packed, unpacked = struct.unpack("<II", file.read(8).ljust(8, b"\xff"))
                whole = left >= packed + 8 and unpacked == needed
            else:
                whole = left >= needed
            if not whole:
                raise ValueError("it is cut short")
            return count, form

    def read(self) -> Cloud:
        count, form = self._header()
        positions, colours = self._decompress() if form == "binary_compressed" else self._parse(count)
        return Cloud(np.divide(positions, self.units_per_metre, dtype=np.float32), colours)

    def _decompress(self) -> tuple[Array, Array]:
        """4D-OR's encoding: LZF over one field after another. Open3D is several times slower at it."""
        with reading(self.path, "PCD"), self.path.open("rb") as file:
            header = _read_header(file)
            packed, unpacked = struct.unpack("<II", file.read(8))
            try:
                body = lzf.decompress(file.read(packed), unpacked)
            except ValueError:
                body = None
            if body is None or len(body) != unpacked:
                raise ValueError("its data is damaged")
            count, kinds = int(header["POINTS"][0]), zip(header["TYPE"], header["SIZE"], _repeats(header))
            types = [np.dtype((f"<{kind.lower()}{size}", (count * repeat,))) for kind, size, repeat in kinds]
            starts = accumulate((kind.itemsize for kind in types), initial=0)
            fields = {
                name: np.frombuffer(body, kind, 1, at)[0] for name, kind, at in zip(header["FIELDS"], types, starts)
            }
            bgra = fields["rgb" if "rgb" in fields else "rgba"].view(np.uint8).reshape(count, 4)
            return np.column_stack([fields[axis] for axis in "xyz"]), np.column_stack([bgra[:, i] for i in (2, 1, 0)])

    def _parse(self, count: int) -> tuple[Array, Array]:
        cloud = load_open3d().t.io.read_point_cloud(str(self.path), format="pcd")
        if "colors" not in cloud.point or len(cloud.point.positions) != count:
            raise InputError(f"{self.path}: cannot read the PCD: its data is damaged.")
        return cloud.point.positions.numpy(), cloud.point.colors.numpy()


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


def read_instances(path: Path, points: int | None) -> Array:
    """One label for each of the cloud's `points`, in file order."""
    with reading(path, "instance labels"):
        try:
            with zipfile.ZipFile(path) as archive, archive.open("arr_0.npy") as member:
                if np.lib.format.read_magic(member) != (1, 0):  # NumPy writes no other for a plain array.
                    raise ValueError("arr_0 is not a plain array")
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                if dtype.kind not in "iuf" or not 0 < np.prod(shape, dtype=float) <= MAX_POINTS:
                    raise ValueError(f"arr_0 must hold at most {MAX_POINTS:,} numbers, not {shape} of {dtype}")
                member.seek(0)
                labels: Array = np.lib.format.read_array(member, allow_pickle=False).ravel()
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"the npz is cut or damaged ({error})") from None
        if points is not None and len(labels) != points:
            raise ValueError(f"it has {len(labels):,} labels, but its cloud has {points:,} points")
        return labels
