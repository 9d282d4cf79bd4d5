"""Frames, resized once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import simplejpeg

from ..core.arrays import Array
from ..core.config import CELL_PX, FrameSettings

ASPECT_TOLERANCE = 0.02
BAR_GREY = 114
Size = tuple[int, int]
"""Height and width."""


def frame_size(settings: FrameSettings, short_side: int | None = None) -> Size:
    """As near to the aspect as whole cells of the backbone's coarsest map allow."""
    short = short_side or settings.short_side
    long = round(short * max(settings.aspect, 1 / settings.aspect) / CELL_PX) * CELL_PX
    return (short, long) if settings.aspect >= 1 else (long, short)


class Placement(NamedTuple):
    """Where a photo lies in its frame. Boxes and pixels are stored and reported as fractions of the photo."""

    frame: Size
    photo: Size

    @classmethod
    def of(cls, photo_px: Sequence[int], settings: FrameSettings) -> "Placement":
        """From the photo's width and height. Bars on both sides are alike, so that a flip leaves them in place."""
        frame = frame_size(settings)
        scale = min(frame[0] / photo_px[1], frame[1] / photo_px[0])
        height, width = (side - 2 * round((side - own * scale) / 2) for side, own in zip(frame, photo_px[::-1]))
        return cls(frame, (max(2, height), max(2, width)) if settings.pad else frame)

    @property
    def region(self) -> tuple[slice, ...]:
        return tuple(slice((side - own) // 2, (side + own) // 2) for side, own in zip(self.frame, self.photo))

    def scaled_to(self, frame: Sequence[int]) -> "Placement":
        height, width = (max(1, own * new // old) for own, new, old in zip(self.photo, frame, self.frame))
        return Placement((frame[0], frame[1]), (height, width))

    def _scaled(self, fractions: Array, power: int) -> Array:
        """About the centre. The last axis holds x and y in turn."""
        if self.photo == self.frame:
            return fractions
        shares = np.resize(np.divide(self.photo, self.frame)[::-1], fractions.shape[-1])
        return np.asarray(0.5 + (fractions - 0.5) * shares**power, fractions.dtype)

    def boxes_in_frame(self, boxes: Array) -> Array:
        return self._scaled(boxes, 1)

    def boxes_in_photo(self, boxes: Array) -> Array:
        return self._scaled(boxes, -1).clip(0, 1)

    def pixels_in_frame(self, pixels: Array) -> Array:
        """[A, 3], as `project_anchors` gives them."""
        if self.photo == self.frame:
            return pixels
        visible = pixels[:, 2:]
        return np.concatenate([self._scaled(pixels[:, :2], 1) * visible, visible], axis=1)


def require_aspect(rgb: Array, settings: FrameSettings, first_px: Sequence[int]) -> None:
    """For a photo that has no calibration to say what its shape should be. `first_px` is that of the take's first."""
    aspect = rgb.shape[1] / max(1, rgb.shape[0])
    wanted, source = (
        (first_px[0] / first_px[1], "the first photo's") if settings.pad else (settings.aspect, "prepare.frames.aspect")
    )
    if abs(aspect / wanted - 1) > ASPECT_TOLERANCE:
        raise ValueError(f"its width is {aspect:.3g} times its height, but {source} is {wanted:.3g}")


def resize(rgb: Array, size: Size) -> Array:
    import cv2

    height, width = size
    if rgb.shape[:2] == size:
        return rgb
    # Bilinear sampling is ten times quicker than averaging, and skips no pixel until the size halves.
    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA if len(rgb) > 2 * height else cv2.INTER_LINEAR)


def encode_frame(rgb: Array, placement: Placement, quality: int) -> Array:
    """The JPEG bytes that the cache holds."""
    frame = photo = resize(rgb, placement.photo)
    if placement.photo != placement.frame:
        frame = np.full((*placement.frame, 3), BAR_GREY, np.uint8)
        frame[placement.region] = photo
    return np.frombuffer(simplejpeg.encode_jpeg(np.ascontiguousarray(frame), quality, colorsubsampling="420"), np.uint8)


def blank_photo(placement: Placement) -> Array:
    """For a view that a scan lacks."""
    return np.full((*placement.photo, 3), BAR_GREY, np.uint8)
