"""Boxes in COCO files, as CVAT and Label Studio export them."""

import math
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from pydantic import AliasPath, BaseModel, Field, FiniteFloat, PositiveFloat

from ....core.files import read_json, reading
from ....core.graphs import Box, box_from_xywh
from .spreadsheet import tidy


class _Image(BaseModel):
    id: int
    file_name: str
    width: PositiveFloat | None = None
    height: PositiveFloat | None = None


class _Category(BaseModel):
    id: int
    name: str


class _Annotation(BaseModel):
    image_id: int
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    degrees: FiniteFloat = Field(default=0.0, validation_alias=AliasPath("attributes", "rotation"))

    def upright_box(self) -> tuple[float, float, float, float]:
        """Around one that CVAT has turned about its centre."""
        x, y, width, height = self.bbox
        cosine, sine = (abs(part(math.radians(self.degrees))) for part in (math.cos, math.sin))
        across, down = width * cosine + height * sine, width * sine + height * cosine
        return x + (width - across) / 2, y + (height - down) / 2, across, down


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


class DrawnFrame(NamedTuple):
    name: str
    """Of its file, without folders."""
    size_px: tuple[float, float] | None
    boxes_xywh_px: dict[str, tuple[float, float, float, float]]
    """By the category's name."""

    def boxes(self, photo_px: tuple[int, int]) -> dict[str, Box | None]:
        """They may have been drawn on a smaller copy."""
        width, height = self.size_px or photo_px
        if abs(width / height * photo_px[1] / photo_px[0] - 1) > 0.02:
            raise ValueError(
                f"{self.name} is {width:g}x{height:g}, but the camera's frames are {photo_px[0]}x{photo_px[1]}"
            )
        return {name: box_from_xywh(drawn, (width, height)) for name, drawn in self.boxes_xywh_px.items()}


def read_drawn_frames(path: Path) -> list[DrawnFrame]:
    """Those that have a box. The tools also list frames that nobody has looked at."""
    with reading(path, "COCO file"):
        content = _File.model_validate(read_json(path, "COCO file"))
        names = {category.id: tidy(category.name) for category in content.categories}
        images = {image.id: image for image in content.images}
        if len(images) < len(content.images) or len(names) < len(content.categories):
            raise ValueError("two images or two categories have the same id")
        frames: dict[int, DrawnFrame] = {}
        for annotation in content.annotations:
            if annotation.image_id not in images or annotation.category_id not in names:
                raise ValueError("an annotation refers to an image or a category that is not listed")
            image, name = images[annotation.image_id], names[annotation.category_id]
            size_px = (image.width, image.height) if image.width and image.height else None
            frame = frames.setdefault(image.id, DrawnFrame(PureWindowsPath(image.file_name).name, size_px, {}))
            if frame.boxes_xywh_px.setdefault(name, annotation.upright_box()) != annotation.upright_box():
                raise ValueError(
                    f"{frame.name} has two boxes of {name!r}. Give each person or thing a category of its own"
                )
        return list(frames.values())
