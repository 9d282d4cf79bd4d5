"""Scene graphs: the labels, the predictions and what the scorer compares."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .errors import InputError, suggestion
from .manifest import Manifest, is_staff, staff_name

Box = tuple[float, float, float, float]
"""x0, y0, x1, y1 in the first view, as fractions of its width and height."""


def to_box(corners: Iterable[float]) -> Box | None:
    """Arrays mark a missing box with NaN."""
    x0, y0, x1, y1 = map(float, corners)
    return None if math.isnan(x0) else (x0, y0, x1, y1)


class SceneId(NamedTuple):
    take: int
    scan: int

    def __str__(self) -> str:
        return f"{self.take}_{self.scan:06d}"

    @classmethod
    def parse(cls, text: str) -> "SceneId":
        """Reads `4_000031`, with or without the split suffix of prediction files."""
        if not (match := re.fullmatch(r"(\d{1,9})_(\d{1,9})(_[012])?", text.strip())):
            raise InputError(f"{text!r} does not name a scan. Write take and scan like 4_000031.")
        return cls(int(match[1]), int(match[2]))


class Relation(NamedTuple):
    subject: str
    predicate: str
    object: str


@dataclass(frozen=True)
class SceneGraph:
    entities: Mapping[str, Box | None]
    relations: tuple[Relation, ...]
    scores: Mapping[Relation, float] = field(default_factory=dict)
    """The model's score for each relation; empty for labels."""

    def by_pair(self) -> dict[tuple[str, str], str]:
        return {(subject, target): predicate for subject, predicate, target in self.relations}


Graphs = dict[SceneId, SceneGraph]


def checked_graph(entities: Iterable[str], relations: Iterable[Relation], manifest: Manifest) -> SceneGraph:
    """A graph from a user's file, without boxes, in an order that does not depend on the file's."""
    names = sorted(set(entities))
    for name in names:
        if name not in manifest.entities and not is_staff(name):
            known = [*manifest.entities, staff_name(0)]
            raise InputError(f"unknown entity {name!r}. {suggestion(name, known)}")
    ordered = tuple(sorted(set(relations)))
    seen: dict[tuple[str, str], str] = {}
    for subject, predicate, target in ordered:
        if predicate not in manifest.predicates:
            raise InputError(f"unknown predicate {predicate!r}. {suggestion(predicate, manifest.predicates)}")
        if (first := seen.setdefault((subject, target), predicate)) != predicate:
            raise InputError(f"two predicates for the pair ({subject}, {target}): {first} and {predicate}. Keep one.")
    return SceneGraph(dict.fromkeys(names), ordered)
