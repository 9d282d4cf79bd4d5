"""Photos and depth maps."""

import os
import re
import warnings
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..core.arrays import Array
from ..core.cameras import Camera
from ..core.files import reading
from ..core.jpeg import decode_jpeg

MAX_PIXELS = 50_000_000
PHOTO_FORMATS = ("JPEG", "PNG")
"""They are told apart by their content, not by their names."""
DEPTH_FORMATS = ("TIFF", "PNG")
MAX_SPARE_BYTES = 64
"""Cameras leave a few after a JPEG's pixels. More mean that damage made the decoder finish early."""
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe](..)", re.DOTALL)
_START_OF_SCAN = b"\xff\xda"


def _orientation(image: Image.Image) -> int:
    """The EXIF tag: 1 is upright, and from 5 on, width and height change places."""
    return int(image.getexif().get(ExifTags.Base.Orientation) or 1) if "exif" in image.info else 1


def _upright_size(image: Image.Image) -> tuple[int, int]:
    return (image.height, image.width) if _orientation(image) >= 5 else image.size


def require_shape(width: int, height: int, camera: Camera) -> None:
    across, down = camera.size_px
    if not width * height or abs(width * down / (height * across) - 1) > 0.01:
        raise ValueError(f"it is {width}x{height}, but its camera is calibrated for {across}x{down}")


def _open(source: Path | BytesIO, camera: Camera | None, formats: Sequence[str]) -> Image.Image:
    """Reads the header only, and checks it against the limit and the calibration."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(source, formats=list(formats))
        too_large = image.width * image.height > MAX_PIXELS
    except Image.DecompressionBombError:
        too_large = True
    except UnidentifiedImageError:
        raise ValueError(f"it is not a {' or '.join(formats)} file") from None
    if too_large:
        raise ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    if camera:
        require_shape(*_upright_size(image), camera)
    return image


def inspect_photo(path: Path, camera: Camera | None) -> tuple[int, int]:
    """Finds a cut file without decoding it. Returns the width and height."""
    with reading(path, "photo"), _open(path, camera, PHOTO_FORMATS) as image, path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size - min(size // 2, 4096))
        if (b"IEND" if image.format == "PNG" else b"\xff\xd9") not in file.read():
            photo_from_bytes(path.read_bytes(), camera)  # Some cameras pad their files, so only the decoder can say.
        return _upright_size(image)


def _without_spare_bytes(jpeg: bytes) -> bytes:
    """Those between the header's segments. The decoder reports only its first complaint, so they would hide damage."""
    segments = [jpeg[:2]]
    at = 2
    while (found := _SEGMENT.search(jpeg, at)) and not found[0].startswith(_START_OF_SCAN):
        at = found.start(1) + max(2, int.from_bytes(found[1]))
        segments.append(jpeg[found.start() : at])
    return b"".join([*segments, jpeg[found.start() if found else at :]])


def _decode_camera_jpeg(jpeg: bytes, at_least: tuple[int, int]) -> Array:
    jpeg = _without_spare_bytes(jpeg)
    try:
        return decode_jpeg(jpeg, at_least)
    except ValueError as error:
        spare = re.search(r"(\d+) extraneous bytes before marker", str(error))
        if not spare or int(spare[1]) > MAX_SPARE_BYTES or b"\xff\xd9" not in jpeg[len(jpeg) // 2 :]:
            raise
        return decode_jpeg(jpeg, at_least, strict=False)


def upright_rgb(image: Image.Image) -> Array:
    if image.mode.startswith(("I", "F")):
        raise ValueError(f"it holds {image.mode} pixels, as a depth map does, and no colours")
    return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def size_of_encoded(content: bytes) -> tuple[int, int]:
    with _open(BytesIO(content), None, PHOTO_FORMATS) as image:
        return _upright_size(image)


def photo_from_bytes(content: bytes, camera: Camera | None, at_least: tuple[int, int] = (0, 0)) -> Array:
    """RGB [H, W, 3], turned as its EXIF tag says."""
    with _open(BytesIO(content), camera, PHOTO_FORMATS) as image:
        if image.format == "PNG":
            return upright_rgb(image)
        if (orientation := _orientation(image)) == 1:
            return _decode_camera_jpeg(content, at_least)
    stored = Image.fromarray(_decode_camera_jpeg(content, at_least[::-1] if orientation >= 5 else at_least))
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    return upright_rgb(stored)


def read_photo(path: Path, camera: Camera | None, at_least: tuple[int, int] = (0, 0)) -> Array:
    with reading(path, "photo"):
        return photo_from_bytes(path.read_bytes(), camera, at_least)


def inspect_mask(path: Path) -> None:
    with reading(path, "mask"), _open(path, None, ["PNG"]), path.open("rb") as file:
        file.seek(-12, os.SEEK_END)
        if b"IEND" not in file.read():
            read_mask(path)


def read_mask(path: Path) -> Array:
    """uint8 [H, W]. Colours are read as grey."""
    with reading(path, "mask"), _open(path, None, ["PNG"]) as image:
        return np.asarray(image.convert("L"))


def inspect_depth(path: Path, camera: Camera) -> None:
    with reading(path, "depth map"), _open(path, camera, DEPTH_FORMATS) as image:
        if not image.mode.startswith("I;16"):
            raise ValueError(f"it holds {image.mode} pixels, not 16-bit depths")
        if image.format == "TIFF":
            tags = image.getexif()
            ends = np.add(tags.get(273, tags.get(324, 0)), tags.get(279, tags.get(325, 0)))  # Strips, else tiles.
            if np.max(ends) > path.stat().st_size:
                raise ValueError("it is cut short")


def read_depth(path: Path, camera: Camera) -> Array:
    """In the sensor's steps."""
    inspect_depth(path, camera)
    with reading(path, "depth map"), _open(path, camera, DEPTH_FORMATS) as image:
        return np.asarray(image)
