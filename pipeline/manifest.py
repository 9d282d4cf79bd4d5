"""A dataset's splits, vocabulary, phrases and rig."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PositiveFloat, model_validator

from ..model.settings import Settings
from .errors import InputError, suggestion
from .files import MANIFESTS, read_toml, reading
from .sources.cameras import Camera

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
STAFF = "human"
STAFF_NAME = re.compile(rf"{STAFF}_(\d+)")
MAX_STAFF = 8


def is_staff(name: str) -> bool:
    return STAFF_NAME.fullmatch(name) is not None


def staff_name(number: int) -> str:
    return f"{STAFF}_{number}"


def class_of(name: str) -> str:
    return STAFF if is_staff(name) else name


def parse_split(name: str) -> Split:
    for split in SPLITS:
        if name.lower() in (split, "validation" if split == "val" else split):
            return split
    raise InputError(f"There is no split {name!r}. {suggestion(name, SPLITS)}")


class Entity(Settings):
    phrase: str
    instance: int | None = None


class Staff(Settings):
    phrase: str
    first_instance: int = 10


class Manifest(Settings):
    name: str
    terms: str = "Not stated."
    simulated: bool = False
    units_per_metre: PositiveFloat
    interval_s: PositiveFloat = 1.0
    """From one scan to the next."""
    patient: str | None = None
    splits: dict[Split, tuple[int, ...]]
    scans: dict[int, int] = Field(default_factory=dict)
    staff: Staff
    entities: Annotated[dict[str, Entity], Field(max_length=32)]
    predicates: Annotated[dict[str, str], Field(min_length=1, max_length=100)]
    rig: dict[int, Camera] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_are_unambiguous(self) -> Self:
        takes = Counter(take for split in self.splits.values() for take in split)
        if repeated := sorted(take for take, count in takes.items() if count > 1):
            raise ValueError(f"takes {repeated} are listed more than once in the splits")
        if "none" in self.predicates or STAFF in map(class_of, self.entities):
            raise ValueError(f"'none' and '{STAFF}_N' are reserved names")
        if self.patient is not None and self.patient not in self.entities:
            raise ValueError(f"the patient, {self.patient!r}, must be one of the entities")
        return self

    @property
    def classes(self) -> list[str]:
        return [*self.entities, STAFF]

    @property
    def vocabulary(self) -> tuple[list[str], list[str]]:
        """The names that the numbers in caches and weights stand for."""
        return list(self.entities), list(self.predicates)

    def slot_names(self, staff: int) -> list[str]:
        """Names along the entity axis: the classes that occur once, then `staff` people."""
        return [*self.entities, *map(staff_name, range(staff))]

    @property
    def own_rig(self) -> dict[int, Camera]:
        """A rig that users wrote for their room stands in for calibration files. 4D-OR's is no guide to any take."""
        return {} if self.name == "4D-OR" else dict(self.rig)

    def split_of(self, take: int) -> Split | None:
        return next((split for split, takes in self.splits.items() if take in takes), None)


def load_manifest(path: Path | None = None) -> Manifest:
    """The manifest at `path`, or 4D-OR's."""
    path = path or MANIFESTS / "4d-or.toml"
    with reading(path, "manifest"):
        return Manifest.model_validate(read_toml(path, "manifest"))


def instance_of(name: str, manifest: Manifest) -> int | None:
    """An entity's number in the instance labels."""
    staff = STAFF_NAME.fullmatch(name)
    return manifest.staff.first_instance + int(staff[1]) if staff else manifest.entities[name].instance
