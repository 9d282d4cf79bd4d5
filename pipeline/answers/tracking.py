"""Follows numbered people from scan to scan, by their boxes and by what they are related to. It never looks ahead."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations, count, pairwise

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..core.graphs import Box, SceneGraph
from ..core.manifest import class_of, is_staff
from ..scoring.matching import overlaps

MAX_LOSS_S = 30.0
"""Someone who is not seen for longer comes back as another person."""
MEMORY = 0.85
"""The weight of the past in what a person is known for."""
STEP = 0.08
"""About how far a box moves in a second, as a share of the frame."""
BOX_WEIGHT, RECENCY_WEIGHT = 1.5, 0.2
RENAMING_COST = 0.6
MIN_AFFINITY = 0.1
STEADY_NAMES = 0.75
DOUBLE_SCANS, DOUBLE_OVERLAP = 4, 0.5

Tracks = list[dict[str, int]]
"""For each scan of a take, the track of each numbered person in it."""


def overlap(one: Box | None, other: Box | None) -> float:
    return float(overlaps(np.array([one]), np.array([other])).item()) if one and other else 0.0


def traits_of(graph: SceneGraph) -> dict[str, set[str]]:
    """Whom each numbered person is with, and what they do. Nothing in it depends on the numbers."""
    traits: dict[str, set[str]] = {name: set() for name in graph.entities if is_staff(name)}
    for subject, predicate, target in graph.relations:
        if subject in traits:
            traits[subject] |= {f"with {class_of(target)}", f"does {predicate}", f"{predicate} {class_of(target)}"}
        if target in traits:
            traits[target] |= {f"with {class_of(subject)}", f"gets {predicate}"}
    return traits


@dataclass
class _Person:
    name: str
    seen_s: float
    box: Box | None = None
    known_for: dict[str, float] = field(default_factory=dict)

    def likeness(self, traits: set[str]) -> float:
        """A cosine."""
        length = math.hypot(*self.known_for.values()) * math.sqrt(len(traits))
        return sum(self.known_for.get(trait, 0.0) for trait in traits) / length if length else 0.0

    def nearness(self, box: Box | None, elapsed_s: float) -> float:
        if box is None or self.box is None:
            return 0.0
        reach = STEP * math.sqrt(max(elapsed_s, 1.0))
        return STEP / reach / (1 + (math.dist(box, self.box) / (2 * reach)) ** 2)

    def see(self, name: str, time_s: float, box: Box | None, traits: set[str]) -> None:
        self.name = name
        self.seen_s = time_s
        self.box = box or self.box
        self.known_for = {trait: MEMORY * weight for trait, weight in self.known_for.items() if weight > 0.01}
        for trait in traits:
            self.known_for[trait] = self.known_for.get(trait, 0.0) + 1


class Tracker:
    def __init__(self, trust_names: bool = False) -> None:
        self.renaming_cost = RENAMING_COST * trust_names
        self.people: dict[int, _Person] = {}
        """By track, until they are given up."""
        self._new_tracks = count()

    def _affinity(self, person: _Person, name: str, time_s: float, box: Box | None, traits: set[str]) -> float:
        elapsed_s = time_s - person.seen_s
        return (
            person.likeness(traits)
            + BOX_WEIGHT * person.nearness(box, elapsed_s)
            - self.renaming_cost * (name != person.name and box is None)
            + RECENCY_WEIGHT / max(elapsed_s, 1.0)
        )

    def push(self, graph: SceneGraph, time_s: float) -> dict[str, int]:
        self.people = {track: own for track, own in self.people.items() if time_s - own.seen_s <= MAX_LOSS_S}
        traits = traits_of(graph)
        names, tracks = list(traits), list(self.people)
        affinities = [
            [
                self._affinity(person, name, time_s, graph.entities[name], traits[name])
                for person in self.people.values()
            ]
            for name in names
        ]
        gains = np.reshape(affinities, (len(names), len(tracks))).clip(min=MIN_AFFINITY)
        pairs = zip(*linear_sum_assignment(gains, maximize=True))
        found = {names[row]: tracks[column] for row, column in pairs if gains[row, column] > MIN_AFFINITY}
        for name in names:
            if name not in found:
                found[name] = next(self._new_tracks)
            person = self.people.setdefault(found[name], _Person(name, time_s))
            person.see(name, time_s, graph.entities[name], traits[name])
        return found


def _names_are_steady(tracks: Tracks) -> bool:
    kept = [before.get(name) == track for before, now in pairwise(tracks) for name, track in now.items()]
    return sum(kept) >= STEADY_NAMES * len(kept)


def follow(graphs: Sequence[SceneGraph], times_s: Sequence[float]) -> Tracks:
    """Through one take. A method's numbers stand in for boxes if they mostly stay with the same people."""
    tracks = list(map(Tracker().push, graphs, times_s))
    return list(map(Tracker(trust_names=True).push, graphs, times_s)) if _names_are_steady(tracks) else tracks


def without_doubles(graphs: Sequence[SceneGraph], times_s: Sequence[float]) -> list[SceneGraph]:
    """A detector may find someone twice. Whoever appears for a moment on top of another person is left out."""
    tracks = follow(graphs, times_s)
    cleaned = []
    for place, (graph, found) in enumerate(zip(graphs, tracks)):
        around = tracks[max(0, place - DOUBLE_SCANS) : place + DOUBLE_SCANS + 1]
        seen = {name: sum(track in own.values() for own in around) for name, track in found.items()}
        doubles = {
            name
            for name, other in combinations(sorted(found, key=seen.__getitem__), 2)
            if seen[name] <= DOUBLE_SCANS and overlap(graph.entities[name], graph.entities[other]) > DOUBLE_OVERLAP
        }
        relations = tuple(own for own in graph.relations if not {own.subject, own.object} & doubles)
        cleaned.append(SceneGraph({n: box for n, box in graph.entities.items() if n not in doubles}, relations))
    return cleaned
