"""What every layout is read into: takes of scans, which name their files without opening them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..core.arrays import Array, Cloud
from ..core.cameras import Camera
from ..core.graphs import Box, SceneGraph
from ..core.outages import Sensor
from ..core.takes import ScanId, Take
from .clouds import CloudFile, DepthMaps
from .masks import MaskFile
from .photos import PhotoSource, inspect_source, read_source
from .video import VideoFrame

BLANK_PX = (640, 480)


class Poses(Protocol):
    """People's joints in the room."""

    @property
    def path(self) -> Path: ...

    @property
    def staff_names(self) -> Mapping[str, str] | None:
        """The labels' name for each name in the file, where the file alone would not give every one."""

    def covers(self, entity: str) -> bool:
        """Whether this labelled entity would be in the file if it were in the room."""

    def read(self) -> dict[str, Array]:
        """Joints [J, 3] in metres, by the names in the labels."""

    def read_everyone(self) -> dict[str, Array]:
        """The same for all who are in the file, whatever the labels say."""


class InstanceLabels(Protocol):
    """For each point of a scan's cloud, the `instance` number of the entity that it belongs to."""

    @property
    def path(self) -> Path: ...

    @property
    def are_true(self) -> bool:
        """If not, they are a detector's, and its numbers for people mean nothing."""

    def count(self) -> int: ...

    def read(self, cloud: Cloud) -> Array: ...


@dataclass(frozen=True, slots=True)
class Scan:
    id: ScanId
    time_s: float
    """On the take's own clock."""
    photos: Mapping[int, PhotoSource]
    """By view."""
    cameras: Mapping[int, Camera] = field(default_factory=dict)
    """Needed for a view only if there is a cloud."""
    cloud: CloudFile | DepthMaps | None = None
    graph: SceneGraph | None = None
    drawn_boxes: Mapping[int, Mapping[str, Box | None]] = field(default_factory=dict)
    """By view and entity. None is out of view. An entity that is not listed gets its box from the next three."""
    poses: Poses | None = None
    masks: Mapping[int, MaskFile] = field(default_factory=dict)
    """By view."""
    instances: InstanceLabels | None = None
    reduced: str = ""
    """What it has in place of the usual sensors, in words. A view that it lacks is blank, and its cloud is empty."""
    lacks: frozenset[Sensor] = frozenset()
    """Those whose files are missing. What it has of them is an earlier scan's."""

    @property
    def blank_views(self) -> list[int]:
        """Those that it lacks, with nothing to stand in."""
        return sorted(view for view in self.lacks if isinstance(view, int) and view not in self.photos)

    def read_photo(self, view: int, at_least: tuple[int, int] = (0, 0)) -> Array:
        return read_source(self.photos[view], self.cameras.get(view), at_least)

    def photo_px(self, view: int) -> tuple[int, int]:
        """Width and height, as calibrated if the camera is."""
        if view in self.cameras:
            return self.cameras[view].size_px
        return inspect_source(self.photos[view], None) if view in self.photos else BLANK_PX

    def cloud_files(self) -> list[PhotoSource]:
        return self.cloud.files() if self.cloud else []

    def video_frames(self) -> list[VideoFrame]:
        return [source for source in (*self.photos.values(), *self.cloud_files()) if isinstance(source, VideoFrame)]

    def read_cloud(self) -> Cloud | None:
        return self.cloud.read() if self.cloud else None


Takes = dict[Take, list[Scan]]
"""Each take's scans, in order."""
