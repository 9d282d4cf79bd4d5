"""Scene graphs: the labels, the predictions and what the scorer compares."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .errors import InputError, suggestion
from .manifest import STAFF, Manifest, class_of
from .takes import ScanId
from .timing import Timeline

Box = tuple[float, float, float, float]
"""x0, y0, x1, y1 in the first view, as fractions of its width and height."""


def to_box(corners: Iterable[float]) -> Box | None:
    """Arrays mark a missing box with NaN."""
    x0, y0, x1, y1 = map(float, corners)
    return None if math.isnan(x0) else (x0, y0, x1, y1)


def box_from_xywh(box_px: Sequence[float], size_px: Sequence[float]) -> Box | None:
    """From COCO's form, cut to the photo. None if nothing is left."""
    left, top, width, height = box_px
    x0, x1 = max(left / size_px[0], 0), min((left + width) / size_px[0], 1)
    y0, y1 = max(top / size_px[1], 0), min((top + height) / size_px[1], 1)
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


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

    def to_json(self) -> str:
        """`{"entities": {name: box or null}, "relations": [{"subject", "predicate", "object", "score"}]}`"""
        relations = [relation._asdict() | {"score": self.scores.get(relation)} for relation in self.relations]
        return json.dumps({"entities": dict(self.entities), "relations": relations}, ensure_ascii=False)

    def renamed(self, names: Mapping[str, str]) -> "SceneGraph":
        """An entity that `names` lacks keeps its own."""
        new = {
            r: Relation(names.get(r.subject, r.subject), r.predicate, names.get(r.object, r.object))
            for r in self.relations
        }
        return SceneGraph(
            {names.get(name, name): box for name, box in self.entities.items()},
            tuple(sorted(new.values())),
            {new[relation]: score for relation, score in self.scores.items()},
        )

    def by_pair(self) -> dict[tuple[str, str], str]:
        return {(subject, target): predicate for subject, predicate, target in self.relations}


Graphs = dict[ScanId, SceneGraph]


def checked_graph(entities: Iterable[str], relations: Iterable[Relation], manifest: Manifest) -> SceneGraph:
    """A graph from a user's file, without boxes, in an order that does not depend on the file's."""
    names = sorted(set(entities))
    for name in names:
        if class_of(name) not in manifest.classes or name == STAFF:
            raise InputError(f"unknown entity {name!r}. {suggestion(name, manifest.slot_names(1))}")
    ordered = tuple(sorted(set(relations)))
    seen: dict[tuple[str, str], str] = {}
    for subject, predicate, target in ordered:
        if predicate not in manifest.predicates:
            raise InputError(f"unknown predicate {predicate!r}. {suggestion(predicate, manifest.predicates)}")
        if (first := seen.setdefault((subject, target), predicate)) != predicate:
            raise InputError(f"two predicates for the pair ({subject}, {target}): {first} and {predicate}. Keep one.")
    return SceneGraph(dict.fromkeys(names), ordered)


def events_of(
    relations: Mapping[ScanId, Iterable[Relation]], timeline: Timeline
) -> list[tuple[Relation, list[ScanId]]]:
    """Each unbroken sequence of scans in which a relation holds."""
    scans_of: dict[Relation, list[ScanId]] = {}
    for scan in sorted(relations):
        for relation in relations[scan]:
            scans_of.setdefault(relation, []).append(scan)
    return [(relation, event) for relation, scans in scans_of.items() for event in timeline.events(scans)]


def loose_name(name: str) -> str:
    """Under `rules.related_only`, names are compared in lower case, with spaces as underscores."""
    return "_".join(name.lower().split())


def predicate_named(name: str, manifest: Manifest) -> str:
    """The manifest's spelling of its `loose_name`."""
    if name in manifest.predicates:
        return name
    return next((own for own in manifest.predicates if loose_name(own) == loose_name(name)), name)


@dataclass
class Annotations:
    """What labels say of a scan besides its graph."""

    roles: dict[ScanId, Mapping[str, str]] = field(default_factory=dict)
    """Of its numbered people."""
    phases: dict[ScanId, str] = field(default_factory=dict)
