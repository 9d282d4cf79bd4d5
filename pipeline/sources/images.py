"""Photos and depth maps."""

import os
import warnings
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from ..files import reading
from .cameras import Array, Camera

MAX_PIXELS = 50_000_000


def _open(path: Path, camera: Camera, file_format: str) -> Image.Image:
    """Reads the header only, and checks it against the limit and the calibration."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(path, formats=[file_format])
        too_large = image.width * image.height > MAX_PIXELS
    except Image.DecompressionBombError:
        too_large = True
    if too_large:
        raise ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    width, height = camera.size_px
    if abs(image.width * height / (image.height * width) - 1) > 0.01:
        raise ValueError(f"it is {image.width}x{image.height}, but its camera is calibrated for {width}x{height}")
    return image


def inspect_photo(path: Path, camera: Camera) -> None:
    """Finds a cut file without decoding it."""
    with reading(path, "JPEG"), _open(path, camera, "JPEG"), path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size - min(size // 2, 4096))
        if b"\xff\xd9" not in file.read():
            file.seek(0)
            simplejpeg.decode_jpeg(file.read())  # Some cameras pad their files, so only the decoder can say.


def decode_photo(jpeg: bytes | Array, at_least: tuple[int, int] = (0, 0)) -> Array:
    """RGB [H, W, 3], shrunk inside the codec as far as (height, width) `at_least` allows."""
    return np.asarray(simplejpeg.decode_jpeg(jpeg, min_height=at_least[0], min_width=at_least[1]))


def read_photo(path: Path, camera: Camera, at_least: tuple[int, int] = (0, 0)) -> Array:
    with reading(path, "JPEG"), _open(path, camera, "JPEG"):
        return decode_photo(path.read_bytes(), at_least)


def inspect_depth(path: Path, camera: Camera) -> None:
    with reading(path, "depth TIFF"), _open(path, camera, "TIFF") as image:
        if not image.mode.startswith("I;16"):
            raise ValueError(f"it holds {image.mode} pixels, not 16-bit millimetres")
        tags = image.getexif()
        ends = np.add(tags.get(273, tags.get(324, 0)), tags.get(279, tags.get(325, 0)))  # Strips, else tiles.
        if np.max(ends) > path.stat().st_size:
            raise ValueError("it is cut short")


def read_depth_mm(path: Path, camera: Camera) -> Array:
    inspect_depth(path, camera)
    with reading(path, "depth TIFF"), _open(path, camera, "TIFF") as image:
        return np.asarray(image)
