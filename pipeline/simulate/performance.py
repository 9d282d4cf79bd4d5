"""Turns a take's cues into solids and poses, scan by scan."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.manifest import Manifest, instance_of, is_staff
from .acting import Actor, build_body
from .room import Theatre, build_furniture, lying_joints
from .script import PATIENT, TABLE, Cue
from .shapes import Solid
from .staging import Staging


class Scene(NamedTuple):
    solids: list[Solid]
    joints_m: dict[str, Array]
    """By entity name."""


def cast_of(cue: Cue) -> dict[str, str]:
    """A different role for each member of staff. In real labels one can be missing or repeated."""
    roles: dict[str, str] = {}
    for name in filter(is_staff, cue.graph.entities):
        role = cue.roles.get(name) or "visitor"
        roles[name] = role if role not in roles.values() else f"{role} ({name})"
    return roles


def perform(cues: Sequence[Cue], manifest: Manifest, rng: np.random.Generator) -> Iterator[Scene]:
    room = Theatre.arrange(np.array(manifest.rig[1].position_m), rng)
    stage = Staging(rng)
    actors: dict[str, Actor] = {}
    for cue in cues:
        roles = cast_of(cue)
        furniture = room.furniture(cue.graph, rng)
        links = {
            role: {roles.get(target, target): p for subject, p, target in cue.graph.relations if subject == name}
            for name, role in roles.items()
        }
        places = stage.place(links, furniture)
        built = {name: build_furniture(name, piece) for name, piece in furniture.items()}
        joints_m = {}
        loose = room.fittings()
        if PATIENT in cue.graph.entities:
            joints_m[PATIENT] = lying_joints(furniture.get(TABLE, room.plan[TABLE]))
            built[PATIENT] = build_body(joints_m[PATIENT], None)
        for name, role in roles.items():
            if role not in actors:
                actors[role] = Actor(rng)
            joints_m[name], tools = actors[role].play(places[role], links[role], furniture, places)
            built[name] = build_body(joints_m[name], actors[role].scrubs)
            loose += tools
        owned = [solid._replace(instance=instance_of(name, manifest)) for name in built for solid in built[name]]
        yield Scene(owned + loose, joints_m)
