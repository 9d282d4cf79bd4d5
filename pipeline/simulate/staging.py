"""Puts each person where the scene graph says: close to some things, and clear of the others."""

from collections.abc import Mapping

import numpy as np

from ..core.arrays import Array
from .room import Furniture, knee
from .script import ASSISTANT, MACHINE, PATIENT, SIDE_TABLE, SURGEON, TABLE, TRAY

CLOSE_M = 0.48
CLEAR_M = 0.72
BODY_M = 0.24
_AXIS = np.arange(-2.5, 2.4, 0.05)
_FLOOR = np.array([(x, 0, z) for x in _AXIS for z in _AXIS])

Links = Mapping[str, str]
"""A person's predicate towards each entity that they are related to."""


def _length(vectors: Array) -> Array:
    return np.asarray(np.hypot(vectors[..., 0], vectors[..., 2]))


def _station(role: str, links: Links, furniture: Mapping[str, Furniture]) -> Array | None:
    """Where this person would stand if nobody were in the way. None leaves them free to wander."""
    if TABLE in furniture and links.keys() & {TABLE, PATIENT}:
        table = furniture[TABLE]
        if links.get(TABLE) == "Operating":
            return np.asarray(table.centre_m + np.array([table.half_m[0] + 0.3, 0, 0]))
        if MACHINE in links:
            return np.asarray(table.centre_m + np.array([-0.9, 0, 0.6]))
        offset = {SURGEON: (0.0, 0, 0.5), ASSISTANT: (-0.12, 0, -0.66)}.get(role, (-0.6, 0, 0.5))
        return np.asarray(knee(table) + offset)
    for name, offset in (SIDE_TABLE, (0.5, 0, -0.03)), (TRAY, (-0.7, 0, 0)), (MACHINE, (0, 0, 0.6)):
        if name in links and name in furniture:
            return np.asarray(furniture[name].centre_m + offset)
    return None


class Staging:
    """Remembers where people stood, so that they sway and wander instead of jumping about."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.sway: dict[str, Array] = {}
        self.last: dict[str, Array] = {}

    def _goal(self, role: str, links: Links, furniture: Mapping[str, Furniture]) -> Array:
        self.sway[role] = 0.8 * self.sway.get(role, np.zeros(3)) + self.rng.normal(0, 0.04, 3)
        if (station := _station(role, links, furniture)) is not None:
            return np.asarray(station + self.sway[role])
        start = self.last.get(role, self.rng.uniform(-2, 2, 3))
        return np.asarray(np.clip(start + self.rng.normal(0, 0.5, 3), -2.1, 2.0))

    def place(self, people: Mapping[str, Links], furniture: Mapping[str, Furniture]) -> dict[str, Array]:
        """Floor positions by role. Where a real label asks the impossible, the nearest compromise wins."""
        gaps = {name: _length(_FLOOR - piece.nearest(_FLOOR)) for name, piece in furniture.items()}
        placed: dict[str, Array] = {}
        for role in sorted(people, key=lambda role: (role != SURGEON, role != ASSISTANT, role)):
            links = people[role]
            cost = _length(_FLOOR - self._goal(role, links, furniture))
            for name, gap in gaps.items():
                wanted = name in links or (name == TABLE and PATIENT in links)
                cost += 10 * np.maximum(gap - CLOSE_M if wanted else CLEAR_M - gap, 0)
                cost += 50 * np.maximum(BODY_M - gap, 0)
            for other, position in placed.items():
                gap = _length(_FLOOR - position)
                cost += 30 * np.maximum(0.55 - gap, 0) + (3 * np.maximum(gap - 1.3, 0) if other in links else 0)
            placed[role] = _FLOOR[cost.argmin()] + self.rng.uniform(-0.02, 0.02, 3) * [1, 0, 1]
        self.last = placed
        return placed
