"""A photo is a file of its own, or a frame of a video."""

from pathlib import Path

from ..core.arrays import Array
from ..core.cameras import Camera
from ..core.files import digest, reading
from ..core.provenance import file_mark
from .images import inspect_photo, read_photo, require_shape
from .video import VideoFrame, read_frame

PhotoSource = Path | VideoFrame


def file_of(photo: PhotoSource) -> Path:
    return photo.path if isinstance(photo, VideoFrame) else photo


def mark_of(photo: PhotoSource) -> str:
    """Knows it again under any name and date."""
    return digest(file_mark(photo.path), photo.number)[:12] if isinstance(photo, VideoFrame) else file_mark(photo)


def inspect_source(photo: PhotoSource, camera: Camera | None) -> tuple[int, int]:
    """Returns the width and height, without decoding."""
    if not isinstance(photo, VideoFrame):
        return inspect_photo(photo, camera)
    if camera:
        with reading(photo.path, "video", max_bytes=2**63):
            require_shape(*photo.size_px, camera)
    return photo.size_px


def read_source(photo: PhotoSource, camera: Camera | None, at_least: tuple[int, int] = (0, 0)) -> Array:
    if not isinstance(photo, VideoFrame):
        return read_photo(photo, camera, at_least)
    inspect_source(photo, camera)
    return read_frame(photo, at_least)
