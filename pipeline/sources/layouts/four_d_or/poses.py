"""4D-OR's pose annotations."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from ....core.arrays import Array
from ....core.errors import InputError
from ....core.files import read_json, reading
from ....core.manifest import is_staff, staff_name

JOINTS = (
    "head",
    "neck",
    *(side + joint for joint in ("shoulder", "hip", "elbow", "wrist", "knee", "foot") for side in ("left", "right")),
)
# The annotation tool's frame has z up, 20 units to the metre and its origin 2 m above the floor.
WORLD_FROM_TOOL = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]) / 20
TOOL_ORIGIN_M = np.array([0, 2, 0])


class _Location(BaseModel):
    x: FiniteFloat
    y: FiniteFloat
    z: FiniteFloat


class _Point(BaseModel):
    location: _Location


class _Named(BaseModel):
    person: str = Field(alias="humanName")


class _Joint(_Named):
    point3d: _Point


class _Annotation(BaseModel):
    labels: list[_Joint]


class _Names(BaseModel):
    labels: list[_Named]


def _tidy(name: str) -> str:
    return " ".join(name.split())


def read_names(path: Path) -> set[str]:
    with reading(path, "pose file"):
        return set(map(_tidy, {joint.person for joint in _Names.model_validate(read_json(path, "pose file")).labels}))


def read_people(path: Path) -> dict[str, Array]:
    """Joints [J, 3] in metres, by the name in the file."""
    with reading(path, "pose file"):
        annotation = _Annotation.model_validate(read_json(path, "pose file"))
    joints = defaultdict(list)
    for joint in annotation.labels:
        at = joint.point3d.location
        joints[_tidy(joint.person)].append((at.x, at.y, at.z))
    for name, found in joints.items():
        # A slip in one joint's name would make a new person, and shift everyone's number.
        if len(found) < 3:
            raise InputError(f"{path}: {name!r} has only {len(found)} of {len(JOINTS)} joints. Is the name misspelt?")
    return {name: np.array(at) @ WORLD_FROM_TOOL.T + TOOL_ORIGIN_M for name, at in joints.items()}


def posed_staff(names: Iterable[str], patient: str | None) -> list[str]:
    return sorted(name for name in names if name.lower() != (patient or "").lower())


def number_staff(staff: Sequence[str]) -> dict[str, str]:
    """4D-OR's rule: in the order of their names, scan by scan. Names that are numbers already stay."""
    return {name: name if all(map(is_staff, staff)) else staff_name(number) for number, name in enumerate(staff)}


def read_poses(path: Path, patient: str | None, staff_names: Mapping[str, str] | None = None) -> dict[str, Array]:
    """Joints [J, 3] in metres by entity name. With `staff_names`, staff who are not in it are left out."""
    people = read_people(path)
    staff = posed_staff(people, patient)
    names = number_staff(staff) if staff_names is None else staff_names
    poses = {names[name]: people[name] for name in staff if name in names}
    return poses | {str(patient): joints_m for name, joints_m in people.items() if name not in staff}


@dataclass(frozen=True)
class PoseFile:
    path: Path
    patient: str | None
    staff_names: Mapping[str, str] | None = None

    def covers(self, entity: str) -> bool:
        if is_staff(entity):
            return self.staff_names is None or entity in self.staff_names.values()
        return entity == self.patient

    def read(self) -> dict[str, Array]:
        return read_poses(self.path, self.patient, self.staff_names)

    def read_everyone(self) -> dict[str, Array]:
        return read_poses(self.path, self.patient)


def pose_record(people: dict[str, Array]) -> dict[str, Any]:
    """What `read_poses` reads, from each person's `JOINTS` in metres."""
    tool_from_world = np.linalg.inv(WORLD_FROM_TOOL)
    return {
        "labels": [
            {"humanName": name, "jointName": joint, "point3d": {"location": dict(zip("xyz", at))}}
            for name, joints_m in people.items()
            for joint, at in zip(JOINTS, ((joints_m - TOOL_ORIGIN_M) @ tool_from_world.T).round(3).tolist())
        ]
    }
