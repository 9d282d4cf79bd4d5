"""The cameras of a stream: which of them stands for which of the model's views, and their calibration."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..core.arrays import Cloud
from ..core.cameras import Camera
from ..core.errors import InputError
from ..core.manifest import Manifest, load_manifest
from ..sources.clouds import DepthSensor
from ..sources.dataset import MANIFEST_FILE
from ..sources.folders import Folder
from ..sources.layouts.four_d_or.calibration import read_camera
from ..sources.layouts.plain.calibration import CALIBRATION_FILE, Rig, calibration_unit, read_rig
from ..sources.layouts.plain.ground import Ground, ground_of, upright

Cameras = Mapping[int, Camera | Path | str] | Path | str
"""4D-OR's calibration files by camera, or a `calibration.toml`."""


def camera_order(views: Sequence[int], offered: Sequence[int]) -> list[int] | None:
    """A camera for each of the model's `views`: that of the same number, else the next of the others."""
    others = [camera for camera in offered if camera not in views and not isinstance(camera, str)]
    if len(others) < sum(view not in offered for view in views):
        return None
    return [view if view in offered else others.pop(0) for view in views]


def _camera(given: object, view: int) -> Camera:
    if not isinstance(given, Camera | Path | str):
        raise InputError(f"Give the path of a calibration file for view {view}, not a {type(given).__name__}.")
    return given if isinstance(given, Camera) else read_camera(Path(given))


class LiveRig:
    def __init__(self, cameras: Cameras, trained: Manifest) -> None:
        """A `calibration.toml` goes by the manifest beside or above it, and else by the one that was `trained` with."""
        self.manifest = trained
        self.ground: Ground | None = None
        """Of the rig's own world. It is found at the first scan, unless it is stated."""
        if isinstance(cameras, Mapping):
            self.rig = Rig({view: _camera(given, view) for view, given in cameras.items()}, {})
            self.is_upright = True
            return
        if not isinstance(cameras, Path | str):
            raise InputError(
                f"Give cameras as the path of a {CALIBRATION_FILE}, or as calibration files by camera number."
            )
        path = Path(cameras).absolute()
        path = Folder(path).file(CALIBRATION_FILE) if path.is_dir() else path
        beside = Folder(path.parent).find(MANIFEST_FILE) or Folder(path.parent.parent).find(MANIFEST_FILE)
        self.manifest = load_manifest(beside) if beside else trained
        self.rig = read_rig(path, calibration_unit(self.manifest))
        self.is_upright = False

    def offered(self) -> list[int]:
        return [view for view in (*self.manifest.room.views, *self.rig.colour) if view in self.rig.colour]

    def sensor(self, view: int) -> DepthSensor:
        if view not in self.rig.colour:
            raise ValueError(f"camera {view} has a depth map, but no calibration")
        return self.rig.sensor(view, self.manifest.room.depth_step_m)

    def stand_upright(self, cloud: Cloud) -> tuple[Cloud, dict[int, Camera]]:
        """A cloud in the rig's world, and the colour cameras, with y up and the floor at zero."""
        if self.is_upright:
            return cloud, self.rig.colour
        self.ground = self.ground or ground_of(self.manifest, self.rig, lambda: cloud, "Cannot use this scan")
        rotation, shift_m = self.ground.to_upright(self.rig.colour.values())
        points_m = cloud.points_m @ rotation.T.astype(np.float32) + shift_m.astype(np.float32)
        return Cloud(points_m, cloud.colours), upright(self.rig, self.ground).colour
