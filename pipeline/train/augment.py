"""Colour jitter, random resize and horizontal flip. One draw serves a whole clip, in every view."""

from typing import NamedTuple

import cv2
import numpy as np

from ..cache.clips import Moment
from ..cache.targets import GraphArrays
from ..config import AugmentSettings
from ..prepare.frames import resize
from ..sources.cameras import Array

LUMA = np.array([0.299, 0.587, 0.114])


class Augmentation(NamedTuple):
    short_side: int | None = None
    flip: bool = False
    brightness: float = 1.0
    contrast: float = 1.0
    saturation: float = 1.0

    @classmethod
    def draw(cls, settings: AugmentSettings, short_side: int | None, rng: np.random.Generator) -> "Augmentation":
        factors = 1 + settings.colour_jitter * rng.uniform(-1, 1, 3)
        return cls(short_side, bool(rng.random() < settings.flip), *factors.tolist())

    def _colour_matrix(self, picture: Array) -> Array:
        """The three adjustments are affine, so one pass over the pixels makes them all."""
        grey = picture[::8, ::8].mean(axis=(0, 1)) @ LUMA
        mixing = self.saturation * np.eye(3) + (1 - self.saturation) * LUMA
        offset = np.full(3, self.brightness * (1 - self.contrast) * grey)
        return np.column_stack([self.brightness * self.contrast * mixing, offset])

    def clip(self, moments: list[Moment]) -> list[Moment]:
        moments = [moment.decoded() for moment in moments]
        # From the last frame alone: a still scene must stay still, or the jitter would look like motion.
        matrices = [self._colour_matrix(picture) for picture in moments[-1].views]
        return [self._moment(moment, matrices) for moment in moments]

    def _moment(self, moment: Moment, matrices: list[Array]) -> Moment:
        views = [resize(view, self.short_side) if self.short_side else view for view in moment.views]
        views = [cv2.transform(view, matrix) for view, matrix in zip(views, matrices)]
        if not self.flip:
            return moment._replace(views=views)
        pixels = moment.pixels.copy()
        pixels[..., 0] = pixels[..., 2] - pixels[..., 0]
        return moment._replace(views=[cv2.flip(view, 1) for view in views], pixels=pixels)

    def graph(self, arrays: GraphArrays) -> GraphArrays:
        x0, y0, x1, y1 = arrays.boxes.T
        return arrays._replace(boxes=np.column_stack([1 - x1, y0, 1 - x0, y1])) if self.flip else arrays
