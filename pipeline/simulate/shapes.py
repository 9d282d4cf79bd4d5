"""The two solids that the room is built from, as one triangle mesh."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array

Colour = tuple[float, float, float]
UP = np.array([0.0, 1.0, 0.0])
_SIDES = 8
_AROUND = np.linspace(0, 2 * np.pi, _SIDES, endpoint=False)
# A rod's rings: which end each belongs to, how far past that end it lies and how wide it is, in radii.
_END, _PAST, _WIDE = np.array([[0, 0, 0, 1, 1, 1], [-1, -0.7, 0, 0, 0.7, 1], [0, 0.7, 1, 1, 0.7, 0]])[..., None, None]
_ROD_QUADS = [
    [(ring + up) * _SIDES + (side + on) % _SIDES for up, on in ((0, 0), (0, 1), (1, 1), (1, 0))]
    for ring in range(5)
    for side in range(_SIDES)
]
_BOX_CORNERS = np.array([[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)])
_BOX_QUADS = [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
_ROD_FACES, _BOX_FACES = (np.array(q)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3) for q in (_ROD_QUADS, _BOX_QUADS))


class Solid(NamedTuple):
    triangles_m: Array
    """[F, 3, 3]"""
    colour: Colour
    instance: int | None = None
    fine: bool = False
    """Too thin for a depth sensor: in the photos, but not in the cloud."""


def unit(vector: Array) -> Array:
    return np.asarray(vector / max(float(np.sqrt(vector @ vector)), 1e-9))


def rod(start: Array, end: Array, radius: float, colour: Colour, fine: bool = False) -> Solid:
    """A capsule; a ball if its ends meet."""
    x, y, z = along = unit(end - start + 1e-6 * UP)
    side = unit(np.array([z, 0, -x]) if abs(y) < 0.9 else np.array([0, -z, y]))
    third = np.array([y * side[2] - z * side[1], z * side[0] - x * side[2], x * side[1] - y * side[0]])
    circle = np.outer(np.cos(_AROUND), side) + np.outer(np.sin(_AROUND), third)
    vertices = start + _END * (end - start) + radius * (_PAST * along + _WIDE * circle)
    return Solid(vertices.reshape(-1, 3)[_ROD_FACES], colour, fine=fine)


def box(low: ArrayLike, high: ArrayLike, colour: Colour) -> Solid:
    return Solid(np.where(_BOX_CORNERS, high, low)[_BOX_FACES], colour)
