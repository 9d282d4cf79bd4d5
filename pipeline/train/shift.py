"""Not in the paper: moves each view and the cloud a little, so that a place in the training takes is not an answer.

Unlike the paper's augmentation, it works on cached features too.
"""

from typing import NamedTuple

import numpy as np

from ..cache.clips import ScanArrays
from ..cache.targets import GraphArrays
from ..core.arrays import Array
from ..core.config import AugmentSettings

ALONG_THE_FLOOR = np.array([1, 0, 1])


def _moved(view: Array, right: int, down: int) -> Array:
    """The edge is repeated into the space that it leaves."""
    height, width = view.shape[:2]
    rows = view.take(np.arange(height) - down, axis=0, mode="clip")
    before, after = max(right, 0), max(-right, 0)
    parts = rows[:, :1].repeat(before, axis=1), rows[:, after : width - before], rows[:, -1:].repeat(after, axis=1)
    return np.concatenate(parts, axis=1)


class Shift(NamedTuple):
    """One serves a whole clip, or it would look like motion."""

    views: Array
    """[V, 2] right and down, as shares of the frame."""
    cloud_m: Array

    @classmethod
    def draw(cls, settings: AugmentSettings, views: int, rng: np.random.Generator) -> "Shift":
        cloud_m = settings.shift_m * rng.uniform(-1, 1, 3) * ALONG_THE_FLOOR
        return cls(settings.shift * rng.uniform(-1, 1, (views, 2)), cloud_m.astype(np.float32))

    def _steps(self, size: Array, graphs: list[GraphArrays]) -> Array:
        """[V, 2] in whole cells or pixels. The centre of every box stays in the first view."""
        boxes = np.concatenate([graph.boxes for graph in graphs])
        centres = np.nan_to_num((boxes[:, :2] + boxes[:, 2:]) / 2, nan=0.5)
        steps = np.round(self.views * size)
        steps[0] = steps[0].clip(np.ceil(-centres.min(axis=0) * size), np.floor((1 - centres.max(axis=0)) * size))
        return np.asarray(steps, int)

    def apply(self, scans: list[ScanArrays], graphs: list[GraphArrays]) -> tuple[list[ScanArrays], list[GraphArrays]]:
        size = np.array(scans[0].views[0].shape[1::-1])
        steps = self._steps(size, graphs)
        shares = (steps / size).astype(np.float32)

        def shifted(scan: ScanArrays) -> ScanArrays:
            pixels = scan.pixels.copy()
            pixels[..., :2] += shares[:, None]
            pixels *= scan.pixels[..., 2:] * ((pixels >= 0) & (pixels <= 1)).all(axis=-1, keepdims=True)
            views = [_moved(view, *own) for view, own in zip(scan.views, steps)]
            return ScanArrays(views, scan.points._replace(anchors_m=scan.points.anchors_m + self.cloud_m), pixels)

        moved = [graph._replace(boxes=(graph.boxes + np.tile(shares[0], 2)).clip(0, 1)) for graph in graphs]
        return list(map(shifted, scans)), moved
