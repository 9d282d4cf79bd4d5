"""What `Predictor` takes for a photo, a depth map and a cloud."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from ..core.arrays import Array, Cloud
from ..core.cameras import Camera
from ..core.errors import InputError
from ..sources.clouds import DepthSensor
from ..sources.images import photo_from_bytes, read_depth, require_shape, size_of_encoded, upright_rgb
from ..sources.photos import inspect_source, read_source
from ..sources.video import VideoFrame

Photo = Array | Image.Image | bytes | Path | str | VideoFrame


@contextmanager
def refusing(what: str = "this scan") -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot use {what}: {str(error).rstrip('.')}.") from None


def as_picture(photo: object, camera: Camera | None, at_least: tuple[int, int]) -> Array:
    if isinstance(photo, Path | str | VideoFrame):
        return read_source(Path(photo) if isinstance(photo, str) else photo, camera, at_least)
    if isinstance(photo, bytes | bytearray | memoryview):
        return photo_from_bytes(bytes(photo), camera, at_least)
    rgb = upright_rgb(photo) if isinstance(photo, Image.Image) else photo
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
        given = f"{rgb.dtype} {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise ValueError(f"it must be a path, bytes, a PIL image or uint8 RGB [height, width, 3], not {given}")
    if camera:
        require_shape(rgb.shape[1], rgb.shape[0], camera)
    return rgb


def as_cloud(points_m: object, colours: object) -> Cloud:
    try:
        points_m = np.asarray(points_m)
        colours = np.asarray(colours)
    except (TypeError, RuntimeError) as error:  # As from a tensor that is on a GPU.
        raise ValueError(f"the cloud must be NumPy arrays: {error}") from None
    is_table = points_m.dtype.kind in "fiu" and points_m.shape[1:] == (3,) and len(points_m)
    if not is_table or colours.shape != points_m.shape or colours.dtype != np.uint8:
        raise ValueError("the cloud needs points [N, 3] in metres and uint8 colours [N, 3]")
    return Cloud(points_m.astype(np.float32, copy=False), colours)


def size_of(photo: object) -> tuple[int, int]:
    """Width and height, without decoding where that can be helped."""
    if isinstance(photo, Path | str | VideoFrame):
        return inspect_source(Path(photo) if isinstance(photo, str) else photo, None)
    if isinstance(photo, bytes | bytearray | memoryview):
        return size_of_encoded(bytes(photo))
    height, width, _ = as_picture(photo, None, (0, 0)).shape
    if not width * height:
        raise ValueError(f"it is {width}x{height}")
    return width, height


def as_depth(depth: object, sensor: DepthSensor) -> Array:
    if isinstance(depth, Path | str):
        return read_depth(Path(depth), sensor.depth_camera)
    if not isinstance(depth, np.ndarray) or depth.dtype != np.uint16 or depth.ndim != 2:
        raise ValueError(f"it must be a path, or uint16 [height, width] in steps of {1000 * sensor.step_m:g} mm")
    require_shape(depth.shape[1], depth.shape[0], sensor.depth_camera)
    return depth
