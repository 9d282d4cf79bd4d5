"""Records a scene with the rig: photos, depth maps and the fused cloud."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, Cloud
from ..core.cameras import Camera
from .open3d_loader import load_open3d
from .shapes import Solid, unit

BACKGROUND = -1
DEPTH_WIDTH_PX = 192
ROOM_HALF_M = 3.0
FLOOR_SHARE = 0.12
"""Of the floor's readings, only this share goes into the cloud, to keep the files small."""
_LIGHT = unit(np.array([0.3, 1.0, -0.4]))


class _Sensor(NamedTuple):
    rays: Array
    """[N, 6]: origin and direction."""
    floor_depth_m: Array
    backdrop: Array


@cache
def _sensor(camera: Camera) -> _Sensor:
    directions = camera.rays().reshape(-1, 3)
    origin = np.array(camera.position_m, np.float32)
    depth_m = origin[1] / np.maximum(-directions[:, 1], 1e-3)
    x, _, z = (origin + depth_m[:, None] * directions).T
    inside = np.maximum(abs(x), abs(z)) < ROOM_HALF_M
    shade = np.where(inside, 160 + 14 * np.sin(1.7 * x) * np.cos(2.3 * z), 205)
    rays = np.column_stack([np.broadcast_to(origin, directions.shape), directions])
    return _Sensor(rays, np.where(inside, depth_m, 0), (shade[:, None] * [1, 1, 1.04]).astype(np.uint8))


class _Mesh:
    def __init__(self, solids: list[Solid], light: float) -> None:
        triangles = np.concatenate([solid.triangles_m for solid in solids]).astype(np.float32)
        counts = [len(solid.triangles_m) for solid in solids]
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        shade = light * (0.62 + 0.38 * abs(normals @ _LIGHT) / (np.linalg.norm(normals, axis=1) + 1e-12))
        colours = np.repeat([solid.colour for solid in solids], counts, axis=0) * shade[:, None]
        self.colours = (255 * colours).clip(8, 247).astype(np.uint8)
        owners = [BACKGROUND if solid.instance is None else solid.instance for solid in solids]
        self.instances = np.repeat(owners, counts).astype(np.int8)
        self.scene: Any = load_open3d().t.geometry.RaycastingScene(nthreads=1)
        self.scene.add_triangles(
            triangles.reshape(-1, 3), np.arange(3 * len(triangles), dtype=np.uint32).reshape(-1, 3)
        )

    def look(self, camera: Camera) -> tuple[Array, Array, Array]:
        """Colour, depth in metres (0 for no reading) and instance label of each pixel, flattened."""
        sensor = _sensor(camera)
        hits = self.scene.cast_rays(load_open3d().core.Tensor.from_numpy(sensor.rays), nthreads=1)
        distances = hits["t_hit"].numpy()
        hit = np.flatnonzero(np.isfinite(distances))
        faces = hits["primitive_ids"].numpy()[hit]
        colours = sensor.backdrop.copy()
        depth_m = sensor.floor_depth_m.copy()
        instances = np.full(len(depth_m), BACKGROUND, np.int8)
        colours[hit] = self.colours[faces]
        depth_m[hit] = distances[hit]
        instances[hit] = self.instances[faces]
        return colours, depth_m, instances


class Shot:
    """One moment of the room, ready to be recorded by any camera."""

    def __init__(self, solids: list[Solid], light: float, rng: np.random.Generator) -> None:
        self.rng = rng
        self.seen = _Mesh(solids, light)
        coarse = [solid for solid in solids if not solid.fine]
        self.sensed = self.seen if len(coarse) == len(solids) else _Mesh(coarse, light)

    def photo(self, camera: Camera) -> Array:
        colours = self.seen.look(camera)[0].reshape(*camera.size_px[::-1], 3)
        grain = np.frombuffer(self.rng.bytes(colours.size), np.uint8).reshape(colours.shape) & 7
        return np.asarray(colours + grain - 4)

    def instances(self, camera: Camera) -> Array:
        return self.seen.look(camera)[2].reshape(camera.size_px[::-1])

    def depth_mm(self, camera: Camera) -> Array:
        return (1000 * self.sensed.look(camera)[1]).round().astype(np.uint16).reshape(camera.size_px[::-1])

    def cloud(self, rig: Mapping[int, Camera]) -> tuple[Cloud, Array]:
        """The fused cloud and its instance labels, with sensor noise and a few stray labels."""
        parts = []
        for camera in (camera.resized(DEPTH_WIDTH_PX) for camera in rig.values()):
            (colours, depth_m, instances) = self.sensed.look(camera)
            sensor = _sensor(camera)
            chosen = (depth_m != sensor.floor_depth_m) | (self.rng.random(len(depth_m), np.float32) < FLOOR_SHARE)
            kept = np.flatnonzero(chosen & (depth_m > 0))
            noisy_m = depth_m[kept] + 0.004 * self.rng.standard_normal(len(kept), np.float32)
            rays = sensor.rays[kept]
            parts.append((rays[:, :3] + noisy_m[:, None] * rays[:, 3:], colours[kept], instances[kept]))
        points_m, colours, instances = map(np.concatenate, zip(*parts))
        strays = self.rng.integers(len(instances), size=(2, len(instances) // 300))
        instances[strays[0]] = instances[strays[1]]
        return Cloud(points_m, colours), instances
