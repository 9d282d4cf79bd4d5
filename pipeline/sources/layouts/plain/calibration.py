"""`calibration.toml`, as Anipose and Pose2Sim write it."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, PositiveFloat

from ....core.arrays import Array
from ....core.cameras import Camera
from ....core.files import read_toml, reading
from ....core.manifest import Manifest
from ...clouds import DepthSensor
from ...folders import Folder
from .folders import camera_number, is_depth

CALIBRATION_FILE = "calibration.toml"
Vector = tuple[float, float, float]


class _Table(BaseModel, allow_inf_nan=False):
    name: str | int = ""
    size: tuple[PositiveFloat, PositiveFloat]
    matrix: tuple[Vector, Vector, Vector]
    distortions: list[float] = []
    rotation: Vector
    translation: Vector
    fisheye: bool = False

    def camera(self, units_per_metre: float) -> Camera:
        from scipy.spatial.transform import Rotation

        (focal_x, skew, centre_x), (_, focal_y, centre_y), last_row = self.matrix
        if self.fisheye or any(self.distortions[8:]):
            raise ValueError("only OpenCV's ordinary and rational lens models are read, with up to 8 distortions")
        if last_row != (0, 0, 1) or abs(skew) > 1e-3 * focal_x:
            raise ValueError("a matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
        world_from_optical = Rotation.from_rotvec(self.rotation).inv()
        return Camera.model_validate(
            {
                "size_px": [round(side) for side in self.size],
                "focal_px": (focal_x, focal_y),
                "centre_px": (centre_x, centre_y),
                "distortion": [*self.distortions, *[0.0] * 8][:8],
                "position_m": (-world_from_optical.apply(self.translation) / units_per_metre).tolist(),
                "rotation": Rotation.from_matrix(world_from_optical.as_matrix() * [1, -1, -1]).as_quat().tolist(),
            }
        )


class Rig(NamedTuple):
    """By camera number."""

    colour: dict[int, Camera]
    depth: dict[int, Camera]
    """For the sensors whose depth is not registered to their colour camera."""

    def sensor(self, view: int, step_m: float) -> DepthSensor:
        return DepthSensor(self.colour[view], step_m, self.depth.get(view))

    def moved(self, rotation: Array, shift_m: Array) -> "Rig":
        return Rig(*({view: camera.moved(rotation, shift_m) for view, camera in side.items()} for side in self))


def calibration_unit(manifest: Manifest) -> float:
    """In a metre. A published dataset's manifest, as a model trained on it brings along, knows nothing of this room."""
    return 1.0 if manifest.built_in else manifest.units_per_metre


def find_calibration(take: Path, root: Path) -> Path | None:
    return Folder(take).find(CALIBRATION_FILE) or Folder(root).find(CALIBRATION_FILE)


def read_rig(path: Path, units_per_metre: float) -> Rig:
    """In metres, with the file's own axes and origin."""
    rig = Rig({}, {})
    for key, content in read_toml(path, "calibration").items():
        if key.lower() == "metadata" or not isinstance(content, dict):
            continue
        with reading(path, f"calibration of [{key}]"):
            table = _Table.model_validate(content)
            name = str(table.name or key)
            view = camera_number(name)
            if view is None:
                raise ValueError(f"its name, {name!r}, must give the number of its camera, as cam1 does")
            side = rig.depth if is_depth(name) else rig.colour
            if view in side:
                raise ValueError(f"another table is for camera {view} too")
            side[view] = table.camera(units_per_metre)
    return rig


def calibration_table(name: str, camera: Camera) -> dict[str, Any]:
    """What `read_rig` reads, in metres."""
    from scipy.spatial.transform import Rotation

    optical_from_world = camera.world_from_optical().T
    (focal_x, focal_y), (centre_x, centre_y) = camera.focal_px, camera.centre_px
    return {
        "name": name,
        "size": camera.size_px,
        "matrix": [[focal_x, 0.0, centre_x], [0.0, focal_y, centre_y], [0.0, 0.0, 1.0]],
        "distortions": camera.distortion,
        "rotation": Rotation.from_matrix(optical_from_world).as_rotvec().tolist(),
        "translation": (-optical_from_world @ camera.position_m).tolist(),
    }
