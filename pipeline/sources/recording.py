"""What every layout is read into: takes of scans, which name their files without opening them."""

from collections.abc import Mapping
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
    time_s: float
    """From the take's first scan."""
    poses: Path | None = None
    staff_names: Mapping[str, str] | None = None
    """The labels' name for each name in the pose file, where counting the poses would not give every one."""
    instances: Path | None = None
    instances_are_true: bool = False
    """If not, they are a detector's, and its numbers for people mean nothing."""
    graph: SceneGraph | None = None
    boxes_view: int | None = None
    """The camera in which the graph's boxes are drawn, if the layout brings its own."""


Takes = dict[int, list[Scan]]
"""Each take's scans, from scan 0."""
