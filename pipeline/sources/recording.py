"""What every layout is read into: takes of scans, which name their files without opening them."""

from dataclasses import dataclass
from pathlib import Path

from ..graphs import SceneGraph, SceneId
from .cameras import Camera
from .clouds import CloudFile, DepthMaps


@dataclass(frozen=True)
class Scan:
    id: SceneId
    cameras: dict[int, Camera]
    photos: dict[int, Path]
    cloud: CloudFile | DepthMaps
    poses: Path | None = None
    instances: Path | None = None
    instances_are_true: bool = False
    """If not, they are a detector's, and its numbers for people mean nothing."""
    graph: SceneGraph | None = None
    boxes_view: int | None = None
    """The camera in which the graph's boxes are drawn, if the layout brings its own."""


Takes = dict[int, list[Scan]]
"""Each take's scans, from scan 0, one a second."""
