"""The stages of a cache. Each is a folder of blocks."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    FRAMES = "frames"
    POINTS = "points"
    PROJECTIONS = "projections"
    TARGETS = "targets"
    FEATURES = "features"
    TEXT = "text"


PREPARED_KINDS = (Kind.FRAMES, Kind.POINTS, Kind.PROJECTIONS, Kind.TARGETS)


class Stage(NamedTuple):
    kind: Kind
    view: int | None = None
    backbone: str | None = None
    """For features: the `features_name`."""

    @property
    def folder(self) -> str:
        return "_".join(str(part) for part in (self.kind, self.backbone, self.view) if part is not None)


POINTS = Stage(Kind.POINTS)
TEXT = Stage(Kind.TEXT)


def features_name(backbone: str, exact: bool) -> str:
    """`backbone` is a checksum of the frozen one, so a cache can hold the features of several."""
    return f"{backbone}-fp32" if exact else backbone


def for_views(kind: Kind, views: Iterable[int], backbone: str | None = None) -> list[Stage]:
    return [Stage(kind, view, backbone) for view in views]
