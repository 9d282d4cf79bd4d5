"""The geometry between the room and a picture."""

from typing import Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt, model_validator

from ...model.settings import Settings
from .arrays import Array

NEAREST_M = 0.05
MAX_TANGENT = 2.0
"""Further off its axis than this (63 degrees), a lens model can fold points back into the frame."""


class Camera(Settings):
    """A colour camera with OpenCV's rational lens model. Its own frame has y up and looks along -z."""

    size_px: tuple[PositiveInt, PositiveInt]
    focal_px: tuple[PositiveFloat, PositiveFloat]
    centre_px: tuple[float, float]
    distortion: tuple[float, float, float, float, float, float, float, float] = (0, 0, 0, 0, 0, 0, 0, 0)
    position_m: tuple[float, float, float]
    rotation: tuple[float, float, float, float]

    @model_validator(mode="after")
    def _rotation_is_a_unit_quaternion(self) -> Self:
        if abs(np.linalg.norm(self.rotation) - 1) > 0.01:
            raise ValueError("the rotation is not a unit quaternion")
        return self

    def world_from_optical(self) -> Array:
        """Its columns point right, down and forwards."""
        from scipy.spatial.transform import Rotation  # Slow to import, and scoring needs no geometry.

        return np.asarray(Rotation.from_quat(self.rotation).as_matrix() * [1, -1, -1])

    def _lens(self, x: Array, y: Array) -> tuple[Array, Array]:
        """The radial factor [N, 1] and the tangential shift [N, 2] at ideal image coordinates."""
        k1, k2, p1, p2, k3, k4, k5, k6 = self.distortion
        r2 = x * x + y * y
        bent = np.minimum(r2, MAX_TANGENT**2)
        radial = (1 + bent * (k1 + bent * (k2 + bent * k3))) / (1 + bent * (k4 + bent * (k5 + bent * k6)))
        shift = [2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y]
        return radial[:, None], np.stack(shift, axis=1)

    def project(self, points_m: Array) -> tuple[Array, Array]:
        """Pixels [N, 2] of world points [N, 3], and whether each lies in front of the camera."""
        optical = (points_m.astype(np.float64) - self.position_m) @ self.world_from_optical()
        ideal = optical[:, :2] / np.maximum(optical[:, 2:], NEAREST_M)
        radial, shift = self._lens(*ideal.T)
        return (ideal * radial + shift) * self.focal_px + self.centre_px, optical[:, 2] > NEAREST_M

    def locate(self, points_m: Array) -> tuple[Array, Array]:
        """Positions [N, 2] as fractions of the frame, and whether each point falls within it."""
        pixels, in_front = self.project(points_m)
        fractions = pixels / self.size_px
        return fractions, in_front & ((fractions >= 0) & (fractions < 1)).all(axis=1)

    def rays(self, step: int = 1) -> Array:
        """World directions [H, W, 3] of every `step`-th pixel, each one unit long along the optical axis."""
        width, height = self.size_px
        grid = np.stack(np.meshgrid(np.arange(0, width, step), np.arange(0, height, step)), axis=-1)
        ideal = distorted = (grid.reshape(-1, 2) - self.centre_px) / self.focal_px
        for _ in range(8):
            radial, shift = self._lens(*ideal.T)
            ideal = (distorted - shift) / radial
        optical = np.column_stack([ideal, np.ones(len(ideal))])
        return np.asarray(optical @ self.world_from_optical().T, np.float32).reshape(*grid.shape[:2], 3)

    def moved(self, rotation: Array, shift_m: Array) -> "Camera":
        """In the world whose points are `rotation @ point + shift_m`."""
        from scipy.spatial.transform import Rotation

        turned = Rotation.from_matrix(rotation) * Rotation.from_quat(self.rotation)
        position_m = rotation @ self.position_m + shift_m
        return self.model_copy(
            update={"position_m": tuple(position_m.tolist()), "rotation": tuple(turned.as_quat().tolist())}
        )

    def depths_m(self, points_m: Array) -> Array:
        """Along the optical axis."""
        return np.asarray((points_m - self.position_m) @ self.world_from_optical()[:, 2])

    def resized(self, width: int) -> "Camera":
        scale = width / self.size_px[0]
        return self.model_copy(
            update={
                "size_px": (width, round(self.size_px[1] * scale)),
                "focal_px": tuple(value * scale for value in self.focal_px),
                "centre_px": tuple(value * scale for value in self.centre_px),
            }
        )
