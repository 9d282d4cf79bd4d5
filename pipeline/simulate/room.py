"""The furniture and the patient. Every take arranges them a little differently."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.graphs import Relation, SceneGraph
from .script import MACHINE, SIDE_TABLE, TABLE, TRAY
from .shapes import UP, Colour, Solid, box, rod

SKIN = (0.87, 0.66, 0.55)
STEEL = (0.72, 0.74, 0.77)
DRAPE = (0.25, 0.55, 0.6)
DARK = (0.13, 0.13, 0.15)


class Furniture(NamedTuple):
    centre_m: Array
    """On the floor."""
    half_m: Array
    """Half of its extent along x and z; the y entry is its full height."""

    def nearest(self, points_m: Array, inset: float = 0.0) -> Array:
        """The points of its footprint that are closest to `points_m` [..., 3]."""
        reach = (self.half_m - inset) * [1, 0, 1]
        return np.asarray(np.clip(points_m, self.centre_m - reach, self.centre_m + reach))

    def slab(self, low: float, high: float, colour: Colour, inset: float = 0.0) -> Solid:
        reach = (self.half_m - inset) * [1, 0, 1]
        return box(self.centre_m - reach + low * UP, self.centre_m + reach + high * UP, colour)


_PLAN = {
    TABLE: ((0.1, 0, -0.1), (0.95, 0.78, 0.28)),
    MACHINE: ((-1.4, 0, -0.1), (0.3, 1.35, 0.3)),
    TRAY: ((0.65, 0, -1.38), (0.45, 0.88, 0.24)),
    SIDE_TABLE: ((-1.35, 0, -2.0), (0.25, 0.88, 0.42)),
}
# The patient's joints, in the order of the pose files, from the centre of the table's top. The right knee is raised.
_LYING = np.array(
    [
        [-0.78, -0.62, -0.56, -0.56, 0.0, 0.0, -0.28, -0.28, -0.03, -0.03, 0.44, 0.4, 0.85, 0.78],
        [0.12, 0.1, 0.1, 0.1, 0.1, 0.1, 0.06, 0.06, 0.06, 0.06, 0.07, 0.24, 0.07, 0.06],
        [0, 0, -0.18, 0.18, -0.09, 0.09, -0.23, 0.23, -0.23, 0.23, -0.1, 0.06, -0.1, 0.08],
    ]
).T
_KNEE = 11


def lying_joints(table: Furniture) -> Array:
    return np.asarray(table.centre_m + table.half_m[1] * UP + _LYING)


def knee(table: Furniture) -> Array:
    """The top of the knee that is operated on."""
    return np.asarray(lying_joints(table)[_KNEE] + 0.06 * UP)


@dataclass(frozen=True)
class Theatre:
    plan: Mapping[str, Furniture]
    lamp_m: Array

    @classmethod
    def arrange(cls, first_camera_m: Array, rng: np.random.Generator) -> "Theatre":
        shift = rng.uniform(-0.1, 0.1, 3) * [1, 0, 1]
        plan = {
            name: Furniture(centre + shift + rng.uniform(-0.04, 0.04, 3) * [1, 0, 1], half * rng.uniform(0.97, 1.03, 3))
            for name, (centre, half) in _PLAN.items()
        }
        # The lamp hangs between the corner camera and the knee, so only the camera above sees the wound.
        return cls(plan, 0.4 * (knee(plan[TABLE]) + 0.08 * UP) + 0.6 * first_camera_m)

    def furniture(self, graph: SceneGraph, rng: np.random.Generator) -> dict[str, Furniture]:
        """What stands in the room. The table is on its way in or out unless it is next to the machine."""
        present = {name: piece for name, piece in self.plan.items() if name in graph.entities}
        if TABLE in present and Relation(TABLE, "CloseTo", MACHINE) not in graph.relations:
            offset = rng.uniform((0.45, 0, 0.25), (0.7, 0, 0.7))
            present[TABLE] = present[TABLE]._replace(centre_m=present[TABLE].centre_m + offset)
        return present

    def fittings(self) -> list[Solid]:
        return [
            rod(self.lamp_m, self.lamp_m, 0.125, (0.9, 0.9, 0.86)),
            rod(self.lamp_m, self.lamp_m + np.array([0.5, 0.9, 0.5]), 0.012, STEEL),
            box((-2.6, 0, 2.45), (0.2, 0.9, 2.95), (0.88, 0.88, 0.85)),
        ]


def build_furniture(name: str, piece: Furniture) -> list[Solid]:
    top = float(piece.half_m[1])
    if name == MACHINE:
        return [piece.slab(0.05, 1.0, (0.85, 0.84, 0.76)), piece.slab(1.0, top, DARK, inset=0.1)]
    if name == TABLE:
        return [piece.slab(top - 0.14, top, DRAPE), piece.slab(0, top - 0.14, STEEL, inset=0.17)]
    feet = [piece.nearest(piece.centre_m + np.array([x, 0, z]), inset=0.04) for x in (-9, 9) for z in (-9, 9)]
    cloth = (0.3, 0.45, 0.72) if name == TRAY else (0.3, 0.58, 0.45)
    legs = [rod(foot, foot + (top - 0.05) * UP, 0.02, STEEL) for foot in feet]
    return [piece.slab(top - 0.1, top, cloth), piece.slab(top, top + 0.02, STEEL, inset=0.14), *legs]
