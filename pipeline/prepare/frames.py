"""Frames, resized once."""

import cv2
import numpy as np
import simplejpeg

from ..config import CELL_PX, FrameSettings
from ..sources.cameras import Array


def frame_size(short_side: int) -> tuple[int, int]:
    """Height and width: as near to 4:3 as whole cells of the backbone's coarsest map allow."""
    return short_side, round(short_side * 4 / 3 / CELL_PX) * CELL_PX


def resize(rgb: Array, short_side: int) -> Array:
    height, width = frame_size(short_side)
    if rgb.shape[:2] == (height, width):
        return rgb
    # Bilinear sampling is ten times quicker than averaging, and skips no pixel until the size halves.
    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA if len(rgb) > 2 * height else cv2.INTER_LINEAR)


def encode_frame(rgb: Array, settings: FrameSettings) -> Array:
    """The JPEG bytes that the cache holds."""
    resized = np.ascontiguousarray(resize(rgb, settings.short_side))
    return np.frombuffer(simplejpeg.encode_jpeg(resized, settings.jpeg_quality, colorsubsampling="420"), np.uint8)
