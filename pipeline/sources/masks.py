"""Boxes from masks: grey pictures in which each value stands for a class."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.graphs import Box
from .images import read_mask

MIN_AREA_PX = 10
"""Smaller specks are slips of the brush."""


class MaskFile(NamedTuple):
    path: Path
    values: Mapping[str, int]
    """Of the entities that it shows if they are in view."""

    def boxes(self) -> dict[str, Box | None]:
        import cv2
        from scipy import ndimage

        mask = read_mask(self.path)
        height, width = mask.shape
        regions = ndimage.find_objects(mask, 255)
        boxes: dict[str, Box | None] = dict.fromkeys(self.values)
        for name, value in self.values.items():
            if (region := regions[value - 1]) is None:
                continue
            _, _, pieces, _ = cv2.connectedComponentsWithStats((mask[region] == value).view(np.uint8))
            kept = pieces[1:][pieces[1:, cv2.CC_STAT_AREA] >= MIN_AREA_PX]
            if len(kept):
                rows, columns = region
                corners = kept[:, :2] + (columns.start, rows.start)
                x0, y0 = corners.min(axis=0).tolist()
                x1, y1 = (corners + kept[:, 2:4]).max(axis=0).tolist()
                boxes[name] = (x0 / width, y0 / height, x1 / width, y1 / height)
        return boxes
