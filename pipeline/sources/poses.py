"""4D-OR's pose annotations."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from ..errors import InputError
from ..files import read_json, reading
from ..manifest import staff_name
from .cameras import Array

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


class _Joint(BaseModel):
    person: str = Field(alias="humanName")
    point3d: _Point


class _Annotation(BaseModel):
    labels: list[_Joint]


def read_poses(path: Path, patient: str | None) -> dict[str, Array]:
    """Joints [J, 3] in metres by entity name. Staff are numbered by sorting their names, scan by scan."""
    with reading(path, "pose file"):
        annotation = _Annotation.model_validate(read_json(path, "pose file"))
    joints = defaultdict(list)
    for joint in annotation.labels:
        at = joint.point3d.location
        joints[" ".join(joint.person.split())].append((at.x, at.y, at.z))
    for name, found in joints.items():
        # A slip in one joint's name would make a new person, and shift everyone's number.
        if len(found) < 3:
            raise InputError(f"{path}: {name!r} has only {len(found)} of {len(JOINTS)} joints. Is the name misspelt?")
    names = {name: staff_name(number) for number, name in enumerate(sorted(joints.keys() - {patient}))}
    return {names.get(name, name): np.array(at) @ WORLD_FROM_TOOL.T + TOOL_ORIGIN_M for name, at in joints.items()}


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
