"""4D-OR's calibration files."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, FiniteFloat

from ....core.cameras import Camera
from ....core.files import read_json, reading


class _Pose(BaseModel):
    translation: dict[str, FiniteFloat]
    rotation: dict[str, FiniteFloat]


class _Lens(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    fov_x: float
    fov_y: float
    c_x: float
    c_y: float
    width: int
    height: int
    radial_distortion: dict[str, float]
    tangential_distortion: dict[str, float]


class _Calibration(BaseModel):
    color_parameters: _Lens
    camera_pose: _Pose
    color2depth_transform: _Pose


class _CalibrationFile(BaseModel):
    value0: _Calibration


def _column(entries: dict[str, float], rows: int) -> list[float]:
    return [entries[f"m{row}0"] for row in range(rows)]


def read_camera(path: Path) -> Camera:
    """A 4D-OR calibration file. Its `fov_x` and `fov_y` are focal lengths in pixels."""
    from scipy.spatial.transform import Rotation

    with reading(path, "calibration file"):
        calibration = _CalibrationFile.model_validate(read_json(path, "calibration file")).value0
        lens = calibration.color_parameters
        poses = (calibration.camera_pose, calibration.color2depth_transform)
        world_from_depth, depth_from_colour = (Rotation.from_quat([p.rotation[a] for a in "xyzw"]) for p in poses)
        depth_m, colour_m = (_column(pose.translation, 3) for pose in poses)
        radial = _column(lens.radial_distortion, 6)
        return Camera.model_validate(
            {
                "size_px": (lens.width, lens.height),
                "focal_px": (lens.fov_x, lens.fov_y),
                "centre_px": (lens.c_x, lens.c_y),
                "distortion": radial[:2] + _column(lens.tangential_distortion, 2) + radial[2:],
                "position_m": (world_from_depth.apply(colour_m) + depth_m).tolist(),
                "rotation": (world_from_depth * depth_from_colour).as_quat().tolist(),
            }
        )


def calibration_record(camera: Camera) -> dict[str, Any]:
    """What `read_camera` reads, for a camera whose depth sensor is its colour sensor."""

    def column(*values: float) -> dict[str, float]:
        return {f"m{row}0": value for row, value in enumerate(values)}

    k1, k2, p1, p2, *rest = camera.distortion
    names = ("fov_x", "fov_y", "c_x", "c_y", "width", "height")
    lens = dict(zip(names, (*camera.focal_px, *camera.centre_px, *camera.size_px)))
    distortion = {"radial_distortion": column(k1, k2, *rest), "tangential_distortion": column(p1, p2)}
    pose = {"translation": column(*camera.position_m), "rotation": dict(zip("xyzw", camera.rotation))}
    identity = {"translation": column(0, 0, 0), "rotation": dict(zip("xyzw", (0, 0, 0, 1)))}
    return {"value0": {"color_parameters": lens | distortion, "camera_pose": pose, "color2depth_transform": identity}}
