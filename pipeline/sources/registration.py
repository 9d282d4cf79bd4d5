"""Whether a depth map lies on its photo: where depth jumps, the picture has an edge too."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from ..core.arrays import Array

WIDTH_PX = 256
ZOOMS = np.geomspace(0.7, 1 / 0.7, 25)
JUMP_MM, MIN_EDGE_PIXELS = 120, 100
TOLERANCE = 1 / 128
REACH = 1 / 8
"""As shares of the width. The first is about 4 cm at a distance of 3 m."""


class Misfit(NamedTuple):
    offset: float
    """The mean distance by which the depth's edges must move to fit best, as a share of the width."""
    gain: float
    """How many times stronger the photo's edges are there than within the tolerance."""


def _depth_edges(depth_mm: Array, size: tuple[int, int]) -> Array:
    """Their x and y. Holes are filled first: a sensor leaves them along the very edges that are wanted."""
    small = cv2.resize(depth_mm.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)
    distance, nearest = ndimage.distance_transform_edt(small == 0, return_indices=True)
    bend = np.abs(cv2.Laplacian(small[tuple(nearest)], cv2.CV_32F))  # A slanting floor has a steep slope, but no bend.
    return np.argwhere((bend > JUMP_MM) & (distance <= 2))[:, ::-1]


def _photo_edges(photo: Array, size: tuple[int, int]) -> Array:
    small = cv2.resize(photo, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.asarray(np.sqrt(np.hypot(*np.gradient(small, axis=(0, 1))).max(axis=2)), np.float32)


def misfit(depth_mm: Array, photo: Array) -> Misfit | None:
    """Tries every shift and zoom of the depth map. None if it has too few edges to say."""
    width = min(WIDTH_PX, depth_mm.shape[1], photo.shape[1])
    size = (width, round(width * len(photo) / photo.shape[1]))
    reach = round(REACH * width)
    edges = _depth_edges(depth_mm, size)
    strength = _photo_edges(photo, size)
    if len(edges) < MIN_EDGE_PIXELS:
        return None
    padded = np.pad(strength, reach, constant_values=strength.mean())
    centre = np.array(size) / 2
    shifts = np.moveaxis(np.indices((2 * reach + 1,) * 2)[::-1], 0, -1) - reach
    fits = []
    offsets = []
    for zoom in ZOOMS:
        moved = ((edges - centre) * zoom + centre).round().astype(int)
        inside = ((moved >= 0) & (moved < size)).all(axis=1)
        counts = np.zeros(size[::-1], np.float32)
        np.add.at(counts, tuple(moved[inside, ::-1].T), 1)
        fits.append(cv2.matchTemplate(padded, counts, cv2.TM_CCORR) + strength.mean() * (~inside).sum())
        drift = moved - edges
        offsets.append(np.sqrt(((shifts + drift.mean(axis=0)) ** 2).sum(axis=-1) + drift.var(axis=0).sum()))
    fit = np.array(fits)
    offset = np.array(offsets)
    in_place = fit[offset <= max(1.5, TOLERANCE * width)].max()
    return Misfit(offset.flat[fit.argmax()] / width, fit.max() / max(in_place, 1e-6))
