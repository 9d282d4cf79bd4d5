"""The manifest's `[room]` table: what the files of a lab's own recordings cannot say of themselves."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from ...model.settings import Settings
from .takes import Take

View = NonNegativeInt
Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
GeometryTest = Literal["floor", "size", "feet", "poses", "cameras", "depth", "overlap", "labels"]
GEOMETRY_TESTS: tuple[GeometryTest, ...] = get_args(GeometryTest)


class Room(Settings):
    views: tuple[View, ...] = ()
    """The cameras that a model reads, with the one that it finds entities in first. Empty is all."""
    frames_per_second: PositiveFloat | dict[View, PositiveFloat] | None = None
    """Of folders of numbered frames."""
    offsets_s: dict[View, float] = Field(default_factory=dict)
    """By camera, the time of its first frame on the labels' clock."""
    take_offsets_s: dict[Take, dict[View, float]] = Field(default_factory=dict)
    """The same for single takes."""
    use_depth: bool = True
    depth_step_m: PositiveFloat = 0.001
    up: Axis | tuple[float, float, float] | None = None
    """In the calibration's world."""
    floor: float | None = None
    """Its height along `up`, in the calibration's unit."""
    size_m: Annotated[float, Field(gt=0, le=40)] | None = None
    """Across what the depth cameras see."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(set(self.views)) < len(self.views):
            raise ValueError("views lists a camera twice")
        if self.up == (0, 0, 0) or (self.floor is not None and self.up is None):
            raise ValueError("up must be a direction, and floor needs it")
        return self

    def offset_s(self, take: Take, view: int) -> float:
        return (self.offsets_s | self.take_offsets_s.get(take, {})).get(view, 0.0)

    def rate(self, view: int) -> float | None:
        rates = self.frames_per_second
        return rates.get(view) if isinstance(rates, dict) else rates
