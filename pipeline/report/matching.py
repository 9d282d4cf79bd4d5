"""Decides which predicted person is which true person. Their numbers are arbitrary on both sides."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import permutations
from typing import Literal

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..errors import InputError
from ..graphs import Graphs, SceneGraph
from ..manifest import is_staff
from ..sources.cameras import Array

Rule = Literal["boxes", "best", "names"]
Renaming = dict[str, str]
"""Predicted person to true person, for those who are matched."""

MIN_OVERLAP = 0.1
MAX_TRIALS = 50_000
_BOTH_UNSEEN = 1e-3
_RIGHT, _RELATED = 1000, 1
"""A right predicate outweighs any number of pairs that are merely related on both sides."""


def overlaps(a: Array, b: Array) -> Array:
    """Intersection over union of boxes [m, 4] and [n, 4], as [m, n]; zero where either is NaN."""
    a, b = a[:, None], b[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(axis=-1)
    areas = (a[..., 2:] - a[..., :2]).prod(axis=-1) + (b[..., 2:] - b[..., :2]).prod(axis=-1)
    return np.asarray(np.nan_to_num(shared / (areas - shared + 1e-12)))


def box_array(graph: SceneGraph, names: list[str]) -> Array:
    return np.array([graph.entities[name] or [np.nan] * 4 for name in names], float).reshape(-1, 4)


def _staff(graph: SceneGraph) -> list[str]:
    return sorted(filter(is_staff, graph.entities))


def by_boxes(predicted: SceneGraph, true: SceneGraph) -> Renaming:
    """The greatest total overlap. People without a box can only be matched with each other, in order of number."""
    ours, theirs = _staff(predicted), _staff(true)
    a, b = box_array(predicted, ours), box_array(true, theirs)
    affinity = overlaps(a, b)
    affinity = affinity * (affinity >= MIN_OVERLAP) + _BOTH_UNSEEN * np.outer(np.isnan(a[:, 0]), np.isnan(b[:, 0]))
    return {ours[i]: theirs[j] for i, j in zip(*linear_sum_assignment(affinity, maximize=True)) if affinity[i, j] > 0}


def _cover(edges: set[tuple[str, str]]) -> Iterator[str]:
    """A few people who between them take part in every relation among people."""
    while edges:
        busiest = Counter(sorted(name for edge in edges for name in edge)).most_common(1)[0][0]
        edges = {edge for edge in edges if busiest not in edge}
        yield busiest


def _by_relations(graph: SceneGraph) -> list[str]:
    """The staff in an order that their relations fix, so that ties do not hang on their numbers."""
    described: dict[str, list[tuple[str, ...]]] = {name: [] for name in _staff(graph)}
    for subject, predicate, target in graph.relations:
        described.get(subject, []).append(("does", predicate, "" if target in described else target))
        described.get(target, []).append(("gets", predicate, "" if subject in described else subject))
    return sorted(described, key=lambda name: sorted(described[name]))


def by_best_fit(predicted: SceneGraph, true: SceneGraph, patient: str | None) -> Renaming:
    """The renumbering with the most right relations, found exactly.

    Relations among people make this a quadratic assignment. But once the few people of `_cover` are placed, no two
    others are related, and the rest is a linear assignment. So only the placings of those few are tried in turn.
    """
    ours, theirs = _by_relations(predicted), _staff(true)
    if patient is not None and patient in true.entities and patient not in predicted.entities:
        theirs.append(patient)  # Some methods call the patient human_N.
    if not ours or not theirs:
        return {}
    things = sorted(true.entities.keys() - set(theirs))
    size = max(len(ours), len(theirs))  # Nobodies pad the prediction, so that every true person has a partner.
    codes: dict[str, int] = {}

    def table(graph: SceneGraph, people: list[str], rows: int) -> Array:
        slots = {name: slot for slot, name in enumerate(people)} | {name: rows + i for i, name in enumerate(things)}
        labels = np.zeros((rows + len(things),) * 2, int)
        for subject, predicate, target in graph.relations:
            if subject in slots and target in slots and subject != target:
                labels[slots[subject], slots[target]] = codes.setdefault(predicate, len(codes) + 1)
        return labels

    count = len(theirs)
    t, p = table(true, theirs, count)[:, :, None, None], table(predicted, ours, size)
    one_way = (t > 0) * (_RIGHT * (t == p) + _RELATED * (p > 0))
    gain = one_way + one_way.transpose(1, 0, 3, 2)  # [true a, true b, predicted a, predicted b]
    with_things = np.einsum("akik->ai", gain[:count, count:, :size, size:])
    among = {(s, o) for s, _, o in true.relations if s in theirs and o in theirs}
    core = [theirs.index(name) for name in _cover(among)]
    rest = [person for person in range(count) if person not in core]
    if math.perm(size, len(core)) > MAX_TRIALS:
        raise InputError(f"{len(ours)} predicted people are too many to renumber against {count} who are all related.")

    best, chosen = -1, {}
    for placed in permutations(range(size), len(core)):
        gains, total = with_things.copy(), 0
        for person, partner in zip(core, placed):
            total += gains[person, partner]
            gains += gain[:count, person, :size, partner]
        free = [partner for partner in range(size) if partner not in placed]
        gains = gains[rest][:, free]
        rows, columns = linear_sum_assignment(gains, maximize=True)
        if (total := total + gains[rows, columns].sum()) > best:
            best, chosen = total, dict(zip(placed, core)) | {free[j]: rest[i] for i, j in zip(rows, columns)}
    return {ours[partner]: theirs[person] for partner, person in chosen.items() if partner < len(ours)}


def match(predicted: SceneGraph, true: SceneGraph, rule: Rule, patient: str | None) -> Renaming:
    """Every predicted entity that stands for a true one, people or not."""
    same = {name: name for name in predicted.entities if name in true.entities}
    if rule == "names":
        return same
    people = by_boxes(predicted, true) if rule == "boxes" else by_best_fit(predicted, true, patient)
    return {name: name for name in same if not is_staff(name)} | people


def can_match_boxes(predicted: Graphs, truth: Graphs) -> bool:
    """Whether the predictions come with boxes, and every take's true staff do too."""
    staff = [
        (scene.take, box) for scene, graph in truth.items() for name, box in graph.entities.items() if is_staff(name)
    ]
    drawn = any(box for graph in predicted.values() for box in graph.entities.values())
    return drawn and {take for take, _ in staff} == {take for take, box in staff if box}
