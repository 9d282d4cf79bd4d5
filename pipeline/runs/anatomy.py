"""What a network's weights stand for. They carry this with them, so that another network can start from them."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel


class Architecture(BaseModel, frozen=True):
    """A backbone of transformers or timm, told so that it can be built again without the internet."""

    source: str
    """The hub id, or the folder's name."""
    library: Literal["transformers", "timm"]
    arguments: dict[str, Any]
    """Its config in transformers, or the arguments of `timm.create_model`."""
    mean: Sequence[float]
    std: Sequence[float]
    stride: int = 0
    width: int = 0
    fixed_px: tuple[int, int] | None = None
    """Height and width, if it takes no other size."""

    def describe(self) -> str:
        size = (
            " It takes only pictures of {} x {}, so frames are resized to that.".format(*self.fixed_px)
            if self.fixed_px
            else ""
        )
        return f"Backbone: {self.source} from {self.library}, with stride {self.stride} and width {self.width}.{size}"


class Anatomy(BaseModel, frozen=True):
    entities: list[str]
    predicates: list[str]
    staff_queries: int
    views: Sequence[int]
    heads: int | None = None
    has_points: bool
    pools_views: bool = False
    text_width: int
    substitutes: dict[str, str]
    backbone: Architecture | None
