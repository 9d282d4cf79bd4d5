"""Gives numbered people their roles. What each role does is learnt from labels, and judged over a person's track."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from ..core.arrays import Array
from ..core.manifest import STAFF, class_of
from .looks import Looks, likeness
from .takes import TakeGraphs, indicators, window_means
from .tracking import Tracks, follow, overlap, traits_of

NO_ROLE = "none"
LOST_SHARE = 0.15
SPANS_S = (0.5, 8, 40)
"""A person is described by their relations within so long before and after."""
REGULARISATION = 50.0
SWITCH_COST, LOSS_S = 30.0, 5.0
"""Of a track changing its role, in nats: tracks do jump from one person to another. A loss of so long halves it."""
MIN_OVERLAP, JUMP_COST = 0.5, 4.0
"""The cost falls to the second where a box overlaps the one before by less than the first."""
SIGN_S, MIN_SIGN_SHARE = 8.0, 0.25
MAX_SHARED = 0.05
"""A role that two people have at once in fewer scans than this share is given to one at a time."""


class Person(NamedTuple):
    track: int
    role: str


Cast = dict[str, Person]
"""By the names in one scan."""


class _Track(NamedTuple):
    """With an entry for each scan that it is seen in."""

    places: list[int]
    names: list[str]
    traits: list[set[str]]
    jumps: list[int]
    """The entries at which its box has jumped. One person may have left there as another came."""


def _tracks(take: TakeGraphs, numbers: Tracks) -> dict[int, _Track]:
    tracks: dict[int, _Track] = {}
    for place, (graph, found) in enumerate(zip(take.graphs, numbers)):
        traits = traits_of(graph)
        for name in sorted(traits.keys() & found.keys()):
            track = tracks.setdefault(found[name], _Track([], [], [], []))
            before = take.graphs[track.places[-1]].entities[track.names[-1]] if track.places else None
            if before and graph.entities[name] and overlap(before, graph.entities[name]) < MIN_OVERLAP:
                track.jumps.append(len(track.places))
            track.places.append(place)
            track.names.append(name)
            track.traits.append(traits[name])
    return tracks


def _true_tracks(take: TakeGraphs) -> Tracks:
    """A track for each role, or as many as have it at once."""
    numbers: dict[tuple[str, int], int] = {}
    return [
        {
            name: numbers.setdefault((role, rank), len(numbers))
            for role in sorted({*roles.values()})
            for rank, name in enumerate(sorted(name for name in roles if roles[name] == role))
        }
        for roles in take.roles
    ]


def _features(track: _Track, take: TakeGraphs, traits: Sequence[str]) -> Array:
    """The roots make a short action count. Nothing reaches across a jump."""
    jumped = np.searchsorted(track.jumps, range(len(track.places)), side="right")
    times_s = np.take(take.starts_s, track.places) + jumped * 2 * max(SPANS_S)
    own = indicators(track.traits, traits)
    return np.asarray(np.sqrt(np.hstack([window_means(own, times_s, -span_s, span_s) for span_s in SPANS_S])))


def _switch_costs(track: _Track, take: TakeGraphs) -> Array:
    lost_s = np.take(take.starts_s, track.places)[1:] - np.take(take.ends_s, track.places)[:-1]
    costs: Array = SWITCH_COST / (1 + lost_s / LOSS_S)
    costs[np.array(track.jumps, int) - 1] = JUMP_COST
    return costs


def _best_through(evidence: Array, costs: Array) -> Array:
    """[scans, roles]: the score of the track's best sequence of roles that has this role in this scan."""

    def carried(rows: Array, costs: Array) -> Array:
        scores = np.zeros_like(rows)
        for place in range(1, len(rows)):
            before = scores[place - 1] + rows[place - 1]
            scores[place] = np.maximum(before - before.max(), -costs[place - 1])
        return scores

    return np.asarray(carried(evidence, costs) + evidence + carried(evidence[::-1], costs[::-1])[::-1])


class RoleModel(BaseModel):
    roles: list[str]
    shared: list[str]
    """The roles that several people can have at once."""
    traits: list[str]
    weights: list[list[float]]
    biases: list[float]
    own_signs: dict[str, list[str]]
    """For each named entity, what it does or gets that numbered people hardly ever do."""
    usual: list[str]
    """The commonest role in each tenth of a take: the baseline that only looks at the clock."""

    def _choose(self, scores: Array) -> list[str]:
        """The best role for each person of one scan."""
        people = len(scores)
        columns = [at for at, role in enumerate(self.roles) for _ in range(people if role in self.shared else 1)]
        chosen = dict(zip(*linear_sum_assignment(scores[:, columns], maximize=True)))
        return [self.roles[columns[chosen[person]]] if person in chosen else NO_ROLE for person in range(people)]

    def _casts(self, take: TakeGraphs, tracks: Mapping[int, _Track], evidence: Mapping[int, Array]) -> list[Cast]:
        seen: list[dict[tuple[str, int], Array]] = [{} for _ in take.scans]
        for number, track in tracks.items():
            smoothed = _best_through(evidence[number], _switch_costs(track, take))
            for place, name, scores in zip(track.places, track.names, smoothed):
                seen[place][name, number] = scores
        casts: list[Cast] = []
        for people in seen:
            roles = self._choose(np.array(list(people.values()))) if people else []
            casts.append({name: Person(track, role) for (name, track), role in zip(people, roles)})
        return casts

    def assign(self, take: TakeGraphs, looks: Looks) -> list[Cast]:
        """What people do shows how each role looks in this take. Their looks then decide where that does not."""
        tracks = _tracks(take, follow(take.graphs, take.starts_s))
        weights = np.array(self.weights).T
        evidence = {
            number: log_softmax(_features(track, take, self.traits) @ weights + self.biases, axis=1)
            for number, track in tracks.items()
        }
        casts = self._casts(take, tracks, evidence)
        if looks:
            like = likeness(looks, [casts[place][name].role for place, name in looks], self.roles)
            for number, track in tracks.items():
                for row, sighting in zip(evidence[number], zip(track.places, track.names)):
                    row += like.get(sighting, 0)
            casts = self._casts(take, tracks, evidence)
        for track in tracks.values():
            _bridge_losses(track, casts)
        return casts

    def with_name(self, take: TakeGraphs, entity: str) -> TakeGraphs:
        """Gives its name back to an entity that a method has numbered among the staff, as some do the patient."""
        signs = self.own_signs.get(entity, [])
        best: dict[int, tuple[float, str]] = {}
        for track in _tracks(take, follow(take.graphs, take.starts_s)).values():
            shows = indicators(track.traits, signs).any(axis=1, keepdims=True).astype(float)
            shares = (shows + window_means(shows, np.take(take.starts_s, track.places), -SIGN_S, SIGN_S)) / 2
            for place, name, share in zip(track.places, track.names, shares[:, 0].tolist()):
                if share > best.get(place, (MIN_SIGN_SHARE, ""))[0]:
                    best[place] = share, name
        graphs = [graph.renamed({best[at][1]: entity}) if at in best else graph for at, graph in enumerate(take.graphs)]
        return replace(take, graphs=graphs)

    def by_the_clock(self, take: TakeGraphs) -> list[Cast]:
        tenths = (take.shares() * len(self.usual)).astype(int)
        return [
            {name: Person(0, self.usual[tenth]) for name in traits_of(graph)}
            for graph, tenth in zip(take.graphs, tenths)
        ]


def _bridge_losses(track: _Track, casts: list[Cast]) -> None:
    """Someone who is related to nothing for a moment is still there, unless their name or role has gone to another."""
    for (before, name), (after, later_name) in pairwise(zip(track.places, track.names)):
        person = casts[before][name]
        if after > before + 1 and casts[after][later_name] == person:
            for cast in casts[before + 1 : after]:
                if name not in cast and person.role not in {other.role for other in cast.values()}:
                    cast[name] = person


def _usual_roles(takes: Sequence[TakeGraphs]) -> Iterator[str]:
    counts = [Counter[str]() for _ in range(10)]
    for take in takes:
        for share, roles in zip(take.shares(), take.roles):
            counts[int(share * len(counts))].update(roles.values())
    return (max(sorted(own), key=own.__getitem__, default=NO_ROLE) for own in counts)


def _own_signs(takes: Sequence[TakeGraphs]) -> dict[str, list[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for subject, predicate, target in (own for take in takes for graph in take.graphs for own in graph.relations):
        counts[class_of(subject)][f"does {predicate}"] += 1
        counts[class_of(target)][f"gets {predicate}"] += 1
    staff = counts.pop(STAFF, Counter())
    return {name: sorted(sign for sign in own if own[sign] > 20 * staff[sign]) for name, own in sorted(counts.items())}


def learn_roles(takes: Sequence[TakeGraphs]) -> RoleModel | None:
    """None if the labels do not give at least two roles."""
    from sklearn.linear_model import LogisticRegression

    takes = [take.as_predicted(LOST_SHARE) for take in takes if any(take.roles)]
    tracks = [(take, track) for take in takes for track in _tracks(take, _true_tracks(take)).values()]
    labels = np.array(
        [take.roles[at].get(name, "") for take, track in tracks for at, name in zip(track.places, track.names)]
    )
    has_role = ~np.isin(labels, ["", NO_ROLE])
    if len({*labels[has_role]}) < 2:
        return None
    traits = sorted({trait for _, track in tracks for own in track.traits for trait in own})
    features = np.vstack([_features(track, take, traits) for take, track in tracks])
    fitted = LogisticRegression(alpha=REGULARISATION, class_weight="balanced", max_iter=200, tol=1e-3)
    fitted.fit(features[has_role], labels[has_role])
    weights, biases = fitted.coef_, fitted.intercept_
    if len(fitted.classes_) == 2:  # It then gives only the second's.
        weights, biases = np.vstack([-weights, weights]) / 2, np.concatenate([-biases, biases]) / 2
    counts = [Counter(roles.values()) for take in takes for roles in take.roles]
    return RoleModel(
        roles=fitted.classes_.tolist(),
        shared=[
            role
            for role in fitted.classes_.tolist()
            if sum(own[role] > 1 for own in counts) > MAX_SHARED * sum(role in own for own in counts)
        ],
        traits=traits,
        weights=weights.round(5).tolist(),
        biases=biases.round(5).tolist(),
        own_signs=_own_signs(takes),
        usual=list(_usual_roles(takes)),
    )
