"""A dataset's splits, vocabulary, phrases and rig."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PositiveFloat, model_validator

from ...model.settings import Settings
from .cameras import Camera
from .errors import InputError, suggestion
from .files import MANIFESTS, read_toml, reading
from .room import GEOMETRY_TESTS, GeometryTest, Room
from .rules import Rules
from .takes import Take

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
STAFF = "human"
STAFF_NAME = re.compile(rf"{STAFF}_(\d+)")
MAX_STAFF = 8
BUILT_IN = {path.stem: path for path in sorted(MANIFESTS.glob("[!.]*.toml"))}
DEFAULT_MANIFEST = "4d-or"
MaskValue = Annotated[int, Field(ge=1, le=255)]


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
    mask: MaskValue | None = None


class Staff(Settings):
    phrase: str
    first_instance: int = 10
    masks: dict[str, MaskValue] = Field(default_factory=dict)
    """By role."""


class Manifest(Settings):
    name: str
    terms: str = "Not stated."
    simulated: bool = False
    units_per_metre: PositiveFloat = 1.0
    """Of the cloud files; in the plain layout, of the calibration."""
    interval_s: PositiveFloat = 1.0
    """From one scan to the next."""
    patient: str | None = None
    quiet: str = "CloseTo"
    """The predicate that is no action. Pictures show it as a bare line, and summaries leave it out."""
    splits: dict[Split, tuple[Take, ...]]
    left_out: tuple[Take, ...] = ()
    """Takes of a download that belong to no split."""
    partial_takes: tuple[Take, ...] = ()
    """Those that are known to lack some sensors' files. In any other, a missing file is a fault."""
    scans: dict[Take, int] = Field(default_factory=dict)
    staff: Staff | None = None
    """The people who have numbers in place of names, if there are any."""
    entities: Annotated[dict[str, Entity], Field(max_length=32)] = Field(default_factory=dict)
    predicates: Annotated[dict[str, str], Field(max_length=100)] = Field(default_factory=dict)
    """Recordings that are only predicted need no vocabulary."""
    rig: dict[int, Camera] = Field(default_factory=dict)
    room: Room = Room()
    rules: Rules = Rules()
    skip_tests: tuple[GeometryTest, ...] = ()

    @model_validator(mode="after")
    def _names_are_unambiguous(self) -> Self:
        takes = Counter(take for split in self.splits.values() for take in split)
        if repeated := sorted(take for take, count in takes.items() if count > 1):
            raise ValueError(f"takes {repeated} are listed more than once in the splits")
        if "none" in self.predicates or STAFF in map(class_of, self.entities):
            raise ValueError(f"'none' and '{STAFF}_N' are reserved names")
        if self.patient is not None and self.patient not in self.entities:
            raise ValueError(f"the patient, {self.patient!r}, must be one of the entities")
        if self.rules.related_only and self.staff:
            raise ValueError("rules.related_only is for people with names or roles, so there can be no [staff]")
        return self

    @property
    def classes(self) -> list[str]:
        return [*self.entities, STAFF] if self.staff else [*self.entities]

    @property
    def vocabulary(self) -> tuple[list[str], list[str]]:
        """The names that the numbers in caches and weights stand for."""
        return list(self.entities), list(self.predicates)

    @property
    def mask_values(self) -> dict[str, int]:
        """Of the entities that masks show."""
        return {name: entity.mask for name, entity in self.entities.items() if entity.mask}

    def slot_names(self, staff: int = MAX_STAFF) -> list[str]:
        """Names along the entity axis: the classes that occur once, then `staff` people if it has any."""
        return [*self.entities, *map(staff_name, range(staff if self.staff else 0))]

    @property
    def built_in(self) -> Path | None:
        """The manifest that comes with tritemp for this dataset, if it is a published one."""
        return BUILT_IN.get(self.name.lower())

    @property
    def own_rig(self) -> dict[int, Camera]:
        """A rig that users wrote stands in for calibration files. A published dataset's is no guide to any take."""
        return {} if self.built_in else dict(self.rig)

    def split_of(self, take: Take) -> Split | None:
        return next((split for split, takes in self.splits.items() if take in takes), None)


def manifest_path(name: str | Path) -> Path:
    """Of a file, or else of the built-in manifest of this name."""
    return Path(name) if Path(name).is_file() else BUILT_IN.get(str(name).lower(), Path(name))


def load_manifest(name: str | Path | None = None) -> Manifest:
    path = manifest_path(name) if name else BUILT_IN[DEFAULT_MANIFEST]
    with reading(path, "manifest"):
        return Manifest.model_validate(read_toml(path, "manifest"))


def instance_of(name: str, manifest: Manifest) -> int | None:
    """An entity's number in the instance labels."""
    if manifest.staff and (staff := STAFF_NAME.fullmatch(name)):
        return manifest.staff.first_instance + int(staff[1])
    return manifest.entities[name].instance


Trust = bool | Collection[str]
"""Which tests of the geometry to skip: all, none or these."""


def skipped_tests(trust: Trust, manifest: Manifest) -> frozenset[str]:
    if isinstance(trust, bool):
        return frozenset(GEOMETRY_TESTS if trust else manifest.skip_tests)
    named = [trust] if isinstance(trust, str) else list(trust)
    if unknown := [name for name in named if name not in GEOMETRY_TESTS]:
        raise InputError(f"There is no geometry test {unknown[0]!r}. {suggestion(unknown[0], GEOMETRY_TESTS)}")
    return frozenset([*named, *manifest.skip_tests])
