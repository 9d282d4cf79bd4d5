"""Stands a calibration's world upright: y up, with the floor at zero."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ....core.arrays import Array, Cloud
from ....core.cameras import Camera
from ....core.errors import InputError
from ....core.manifest import Manifest
from ....core.room import Room
from ...geometry import thinned
from .calibration import Rig

AXES = {
    f"{sign}{name}": factor * np.eye(3)[at] for at, name in enumerate("xyz") for sign, factor in (("", 1), ("-", -1))
}
ON_PLANE_M = 0.03
SAMPLE_POINTS = 4000
TRIALS = 1500
MIN_FLOOR_SHARE = 0.04
MAX_SHARE_BELOW = 0.03
SNAP_COSINE = math.cos(math.radians(1))
MAX_OFF_CENTRE_M = 5.0


class Ground(NamedTuple):
    up: Array
    height_m: float

    def to_upright(self, cameras: Iterable[Camera]) -> tuple[Array, Array]:
        """The rotation and the shift. The origin stays above the same spot, unless that is far from the cameras."""
        from scipy.spatial.transform import Rotation

        rotation = Rotation.align_vectors([[0, 1, 0]], [self.up])[0].as_matrix()
        centre_m = rotation @ np.mean([camera.position_m for camera in cameras], axis=0) * [1, 0, 1]
        is_far = np.linalg.norm(centre_m) > MAX_OFF_CENTRE_M
        return rotation, np.array([0, -self.height_m, 0]) - centre_m * is_far


def stated_up(room: Room) -> Array | None:
    if room.up is None:
        return None
    return AXES[room.up] if isinstance(room.up, str) else np.array([part / math.hypot(*room.up) for part in room.up])


def _candidates(points_m: Array, up: Array | None, eye_m: Array) -> tuple[Array, Array]:
    """The normals and heights of planes through the points, facing the cameras."""
    corners = points_m[np.random.default_rng(0).integers(len(points_m), size=(3, TRIALS))]
    normals = np.cross(corners[1] - corners[0], corners[2] - corners[0]) if up is None else np.tile(up, (TRIALS, 1))
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-9)
    if up is None:
        normals *= np.sign(((eye_m - corners[0]) * normals).sum(axis=1, keepdims=True))
    return normals, (normals * corners[0]).sum(axis=1)


def _refined(points_m: Array, rough: Ground, keep_up: bool) -> Ground:
    """A floor that is within a degree of an axis, or a centimetre or two of zero, is taken to be just that."""
    on_floor = points_m[np.abs(points_m @ rough.up - rough.height_m) < ON_PLANE_M]
    up = rough.up
    if not keep_up:
        normal = np.linalg.eigh(np.cov(on_floor.T))[1][:, 0]
        normal *= np.sign(normal @ up)
        up = next((axis for axis in AXES.values() if axis @ normal > SNAP_COSINE), normal)
    height_m = float(np.median(on_floor @ up))
    return Ground(up, height_m if abs(height_m) > ON_PLANE_M / 2 else 0.0)


def find_ground(points_m: Array, cameras: Sequence[Camera], up: Array | None = None) -> Ground | None:
    """A large plane with next to nothing behind it. Walls are such planes too, but cameras are mounted upright."""
    if len(points_m) < 100:
        return None
    normals, heights_m = _candidates(points_m, up, np.mean([camera.position_m for camera in cameras], axis=0))
    above_m = points_m @ normals.T - heights_m
    shares = (np.abs(above_m) < ON_PLANE_M).mean(axis=0)
    skywards = np.mean([camera.world_from_optical() @ [0, -1, -0.5] for camera in cameras], axis=0)
    uprightness = normals @ skywards / np.linalg.norm(skywards) if up is None else np.ones(TRIALS)
    fits = (
        (shares > MIN_FLOOR_SHARE) & ((above_m < -4 * ON_PLANE_M).mean(axis=0) < MAX_SHARE_BELOW) & (uprightness > 0.6)
    )
    if not fits.any():
        return None
    best = int(np.argmax(fits * shares * uprightness**4))
    return _refined(points_m, Ground(normals[best], heights_m[best]), keep_up=up is not None)


def ground_of(manifest: Manifest, rig: Rig, read_cloud: Callable[[], Cloud], source: object) -> Ground:
    """As the manifest states it, and otherwise as a cloud in the rig's world shows it."""
    up = stated_up(manifest.room)
    if up is not None and manifest.room.floor is not None:
        return Ground(up, manifest.room.floor / manifest.units_per_metre)
    ground = find_ground(thinned(read_cloud(), SAMPLE_POINTS).points_m.astype(float), list(rig.colour.values()), up)
    if ground is None:
        raise InputError(
            f"{source}: no floor shows in the depth. Check units_per_metre and room.depth_step_m in the manifest, "
            'or state it under [room], as up = "z" and floor = 0.'
        )
    return ground


def upright(rig: Rig, ground: Ground) -> Rig:
    return rig.moved(*ground.to_upright(rig.colour.values()))
