"""Frames, resized once."""

import cv2
import numpy as np
import simplejpeg

from ..core.arrays import Array
from ..core.config import CELL_PX, FrameSettings

ASPECT_TOLERANCE = 0.02
Size = tuple[int, int]
"""Height and width."""


def frame_size(settings: FrameSettings, short_side: int | None = None) -> Size:
    """As near to the aspect as whole cells of the backbone's coarsest map allow."""
    short = short_side or settings.short_side
    long = round(short * max(settings.aspect, 1 / settings.aspect) / CELL_PX) * CELL_PX
    return (short, long) if settings.aspect >= 1 else (long, short)


def require_aspect(rgb: Array, settings: FrameSettings) -> None:
    """For a photo that has no calibration to say what its shape should be."""
    aspect = rgb.shape[1] / max(1, rgb.shape[0])
    if abs(aspect / settings.aspect - 1) > ASPECT_TOLERANCE:
        raise ValueError(
            f"its width is {aspect:.3g} times its height, but prepare.frames.aspect is {settings.aspect:.3g}"
        )


def resize(rgb: Array, size: Size) -> Array:
    height, width = size
    if rgb.shape[:2] == size:
        return rgb
    # Bilinear sampling is ten times quicker than averaging, and skips no pixel until the size halves.
    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA if len(rgb) > 2 * height else cv2.INTER_LINEAR)


def encode_frame(rgb: Array, settings: FrameSettings) -> Array:
    """The JPEG bytes that the cache holds."""
    resized = np.ascontiguousarray(resize(rgb, frame_size(settings)))
    return np.frombuffer(simplejpeg.encode_jpeg(resized, settings.jpeg_quality, colorsubsampling="420"), np.uint8)
