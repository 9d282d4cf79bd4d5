"""Decides which predicted person is which true person. Their numbers are arbitrary on both sides."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..core.arrays import Array
from ..core.graphs import Graphs, SceneGraph
from ..core.manifest import is_staff
from .assignment import best_assignment

Rule = Literal["boxes", "best", "names"]
Renaming = dict[str, str]
"""Predicted person to true person, for those who are matched."""

MIN_OVERLAP = 0.1
_RIGHT, _RELATED = 1000, 1
"""A right predicate outweighs any number of pairs that are merely related on both sides."""


def overlaps(a: Array, b: Array) -> Array:
    """Intersection over union of boxes [m, 4] and [n, 4], as [m, n]; zero where either is NaN."""
    a = a[:, None]
    b = b[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(axis=-1)
    areas = (a[..., 2:] - a[..., :2]).prod(axis=-1) + (b[..., 2:] - b[..., :2]).prod(axis=-1)
    return np.asarray(np.nan_to_num(shared / (areas - shared + 1e-12)))


def box_array(graph: SceneGraph, names: list[str]) -> Array:
    return np.array([graph.entities[name] or [np.nan] * 4 for name in names], float).reshape(-1, 4)


def staff_of(graph: SceneGraph) -> list[str]:
    return sorted(filter(is_staff, graph.entities))


def unboxed_staff(graph: SceneGraph) -> list[str]:
    return [name for name in staff_of(graph) if not graph.entities[name]]


def by_boxes(predicted: SceneGraph, true: SceneGraph) -> Renaming:
    """The greatest total overlap. True people without a box are then matched by their relations."""
    ours = staff_of(predicted)
    theirs = staff_of(true)
    affinity = overlaps(box_array(predicted, ours), box_array(true, theirs))
    affinity = affinity * (affinity >= MIN_OVERLAP)
    met = {ours[i]: theirs[j] for i, j in zip(*linear_sum_assignment(affinity, maximize=True)) if affinity[i, j] > 0}
    return met | _by_fit(predicted, true, unboxed_staff(true), met)


def _by_relations(graph: SceneGraph) -> list[str]:
    """The staff in an order that their relations fix, so that ties do not hang on their numbers."""
    described: dict[str, list[tuple[str, ...]]] = {name: [] for name in staff_of(graph)}
    for subject, predicate, target in graph.relations:
        described.get(subject, []).append(("does", predicate, "" if target in described else target))
        described.get(target, []).append(("gets", predicate, "" if subject in described else subject))
    return sorted(described, key=lambda name: sorted(described[name]))


def _by_fit(predicted: SceneGraph, true: SceneGraph, wanted: list[str], matched: Renaming) -> Renaming:
    """Partners for the `wanted` true people, with the most right relations, given the people that are `matched`."""
    if not wanted:
        return {}
    ours = [name for name in _by_relations(predicted) if name not in matched]
    if not ours:
        return {}
    theirs = [name for name in _by_relations(true) if name in wanted] + [name for name in wanted if not is_staff(name)]
    fixed = {name: name for name in true.entities if not is_staff(name) and name not in wanted} | matched
    size = max(len(ours), len(theirs))  # Nobodies pad the prediction, so that every true person has a partner.
    codes: dict[str, int] = {}

    def table(graph: SceneGraph, people: list[str], rows: int, others: Iterable[str]) -> Array:
        slots = {name: slot for slot, name in enumerate(people)} | {name: rows + i for i, name in enumerate(others)}
        labels = np.zeros((rows + len(fixed),) * 2, int)
        for subject, predicate, target in graph.relations:
            if subject in slots and target in slots and subject != target:
                labels[slots[subject], slots[target]] = codes.setdefault(predicate, len(codes) + 1)
        return labels

    count = len(theirs)
    t = table(true, theirs, count, fixed.values())
    p = table(predicted, ours, size, fixed)
    one_way = (t[:, :, None, None] > 0) * (_RIGHT * (t[:, :, None, None] == p) + _RELATED * (p > 0))
    gain = one_way + one_way.transpose(1, 0, 3, 2)  # [true a, true b, predicted a, predicted b]
    with_fixed = np.einsum("akik->ai", gain[:count, count:, :size, size:])
    partners = best_assignment(with_fixed, gain[:count, :count, :size, :size])
    return {ours[partner]: theirs[person] for person, partner in enumerate(partners) if partner < len(ours)}


def by_best_fit(predicted: SceneGraph, true: SceneGraph, patient: str | None) -> Renaming:
    """The renumbering with the most right relations. Some methods call the patient human_N."""
    unnamed = [name for name in true.entities if name == patient and name not in predicted.entities]
    return _by_fit(predicted, true, staff_of(true) + unnamed, {})


def match(predicted: SceneGraph, true: SceneGraph, rule: Rule, patient: str | None) -> Renaming:
    """Every predicted entity that stands for a true one, people or not."""
    same = {name: name for name in predicted.entities if name in true.entities}
    if rule == "names":
        return same
    people = by_boxes(predicted, true) if rule == "boxes" else by_best_fit(predicted, true, patient)
    return {name: name for name in same if not is_staff(name)} | people


def can_match_boxes(predicted: Graphs, truth: Graphs) -> bool:
    """Whether the predictions come with boxes, and the true staff do too, at least now and then."""
    staff = [box for graph in truth.values() for name, box in graph.entities.items() if is_staff(name)]
    return any(box for graph in predicted.values() for box in graph.entities.values()) and (any(staff) or not staff)
