"""One take, told in roles, phases and actions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

from ..core.graphs import Relation, events_of
from ..core.manifest import Manifest
from ..core.takes import ScanId
from ..core.timing import Timeline
from .actions import Action, actions_of
from .learnt import Learnt
from .looks import Photos, looks_of
from .roles import NO_ROLE, Cast, Person
from .takes import TakeGraphs
from .tracking import follow, without_doubles


class Phase(NamedTuple):
    name: str
    first: int
    last: int
    """Scan numbers, both included."""
    start_s: float
    end_s: float


def identity(person: Person) -> str:
    """A role stands for one person through a take, also across losses that a track does not outlast."""
    return f"person {person.track + 1}" if person.role == NO_ROLE else person.role


def phase_spans(take: TakeGraphs, phases: Sequence[str | None]) -> Iterator[Phase]:
    for name, own in groupby(range(len(phases)), phases.__getitem__):
        places = list(own)
        first, last = places[0], places[-1]
        if name is not None:
            yield Phase(
                name, take.scans[first].number, take.scans[last].number, take.starts_s[first], take.ends_s[last]
            )


def named_relations(take: TakeGraphs, names: Sequence[Mapping[str, str]], quiet: str) -> dict[ScanId, set[Relation]]:
    """Under these names for each scan's people, and without the quiet predicate."""
    return {
        scan: {Relation(own.get(s, s), p, own.get(o, o)) for s, p, o in graph.relations if p != quiet and s != o}
        for scan, graph, own in zip(take.scans, take.graphs, names)
    }


@dataclass(frozen=True)
class Story:
    take: TakeGraphs
    learnt: Learnt
    casts: list[Cast]
    phases: list[str]
    """Of each scan. Empty if none have been learnt."""
    actions: list[Action]

    def phase_spans(self) -> list[Phase]:
        """Each lasts until the next, also over scans that have no prediction."""
        spans = list(phase_spans(self.take, self.phases))
        return [own._replace(last=later.first - 1, end_s=later.start_s) for own, later in pairwise(spans)] + spans[-1:]

    @classmethod
    def of(
        cls, take: TakeGraphs, learnt: Learnt, manifest: Manifest, timeline: Timeline, photos: Photos | None
    ) -> "Story":
        if take.has_boxes():
            take = replace(take, graphs=without_doubles(take.graphs, take.starts_s))
        if learnt.roles and manifest.patient and not take.names(manifest.patient):
            take = learnt.roles.with_name(take, manifest.patient)
        if learnt.roles:
            casts = learnt.roles.assign(take, looks_of(take, photos) if photos else {})
        else:
            tracks = follow(take.graphs, take.starts_s)
            casts = [{name: Person(track, NO_ROLE) for name, track in own.items()} for own in tracks]
        names = [{name: identity(person) for name, person in cast.items()} for cast in casts]
        actions = actions_of(
            events_of(named_relations(take, names, manifest.quiet), timeline), timeline, learnt.lasting
        )
        return cls(take, learnt, casts, learnt.phases.assign(take) if learnt.phases else [], actions)
