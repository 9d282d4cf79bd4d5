"""Colour jitter, random resize and horizontal flip. One draw serves a whole clip, in every view."""

from typing import NamedTuple

import cv2
import numpy as np

from ..cache.clips import ScanArrays
from ..cache.targets import GraphArrays
from ..core.arrays import Array, Neighbourhoods
from ..core.config import AugmentSettings
from ..transforms.frames import Size, resize
from .shift import Shift

LUMA = np.array([0.299, 0.587, 0.114])


def _without_cloud(scan: ScanArrays) -> ScanArrays:
    """As the cache holds a scan whose cloud is missing."""
    return ScanArrays(scan.views, Neighbourhoods(*map(np.zeros_like, scan.points)), np.zeros_like(scan.pixels))


def _without_view(scan: ScanArrays, place: int, blank: Array) -> ScanArrays:
    return scan._replace(views=[np.full_like(own, blank) if at == place else own for at, own in enumerate(scan.views)])


class Augmentation(NamedTuple):
    size: Size | None = None
    """None keeps that of the cache."""
    flip: bool = False
    brightness: float = 1.0
    contrast: float = 1.0
    saturation: float = 1.0
    shift: Shift | None = None
    lose_cloud: bool = False
    lost_view: int | None = None
    """Its place among the model's views."""

    @classmethod
    def draw(cls, settings: AugmentSettings, size: Size | None, rng: np.random.Generator) -> "Augmentation":
        factors = 1 + settings.colour_jitter * rng.uniform(-1, 1, 3)
        return cls(size, bool(rng.random() < settings.flip), *factors.tolist())

    def _colour_matrix(self, picture: Array) -> Array:
        """The three adjustments are affine, so one pass over the pixels makes them all."""
        grey = picture[::8, ::8].mean(axis=(0, 1)) @ LUMA
        mixing = self.saturation * np.eye(3) + (1 - self.saturation) * LUMA
        offset = np.full(3, self.brightness * (1 - self.contrast) * grey)
        return np.column_stack([self.brightness * self.contrast * mixing, offset])

    def clip(self, scans: list[ScanArrays]) -> list[ScanArrays]:
        # From the last frame alone: a still scan must stay still, or the jitter would look like motion.
        matrices = [self._colour_matrix(picture) for picture in scans[-1].views]
        return [self._scan(scan, matrices) for scan in scans]

    def _scan(self, scan: ScanArrays, matrices: list[Array]) -> ScanArrays:
        views = [resize(view, self.size) if self.size else view for view in scan.views]
        views = [cv2.transform(view, matrix) for view, matrix in zip(views, matrices)]
        if not self.flip:
            return scan._replace(views=views)
        pixels = scan.pixels.copy()
        pixels[..., 0] = pixels[..., 2] - pixels[..., 0]
        return scan._replace(views=[cv2.flip(view, 1) for view in views], pixels=pixels)

    def apply(
        self, scans: list[ScanArrays], graphs: list[GraphArrays], has_pictures: bool, blank: Array | None
    ) -> tuple[list[ScanArrays], list[GraphArrays]]:
        """`blank` is what the scans would hold of a missing view."""
        if has_pictures:
            scans, graphs = self.clip(scans), list(map(self.graph, graphs))
        if self.shift:
            scans, graphs = self.shift.apply(scans, graphs)
        if self.lost_view is not None:
            assert blank is not None
            scans = [_without_view(scan, self.lost_view, blank) for scan in scans]
        return list(map(_without_cloud, scans)) if self.lose_cloud else scans, graphs

    def graph(self, arrays: GraphArrays) -> GraphArrays:
        x0, y0, x1, y1 = arrays.boxes.T
        return arrays._replace(boxes=np.column_stack([1 - x1, y0, 1 - x0, y1])) if self.flip else arrays
