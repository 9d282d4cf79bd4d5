"""Scene graphs as fixed-size arrays, along the entity axis of `Manifest.slot_names`."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.graphs import Box, Relation, SceneGraph, to_box
from ..core.manifest import Manifest

NONE = -1


class GraphArrays(NamedTuple):
    present: Array
    """[E] bool"""
    boxes: Array
    """[E, 4] x0, y0, x1, y1 as fractions of the first view; NaN for no box."""
    predicates: Array
    """[E, E] subject by object: the predicate's number, or `NONE`."""
    box_unknown: Array
    """[E] bool: no file gave the entity's box, so it may be in view without one."""
    labelled: Array
    """[1] bool. A scan can be labelled as empty."""

    @classmethod
    def of_older_block(cls, present: Array, boxes: Array, predicates: Array) -> "GraphArrays":
        return cls(present, boxes, predicates, np.zeros_like(present), np.array([present.any()]))


def to_arrays(
    graph: SceneGraph | None,
    manifest: Manifest,
    box_unknown: Collection[str] = (),
    other_boxes: Mapping[str, Box | None] | None = None,
) -> GraphArrays:
    """`other_boxes` are of entities that the graph does not list."""
    slots = {name: slot for slot, name in enumerate(manifest.slot_names())}
    count = len(slots)
    predicates = list(manifest.predicates)
    arrays = GraphArrays(
        np.zeros(count, bool),
        np.full((count, 4), np.nan, np.float32),
        np.full((count, count), NONE, np.int8),
        np.array([name in box_unknown for name in slots]),
        np.array([graph is not None]),
    )
    if graph is not None:
        for name, box in {**(other_boxes or {}), **graph.entities}.items():
            arrays.present[slots[name]] = name in graph.entities
            arrays.boxes[slots[name]] = box or np.nan
        for subject, predicate, target in graph.relations:
            arrays.predicates[slots[subject], slots[target]] = predicates.index(predicate)
    return arrays


def to_graph(arrays: GraphArrays, manifest: Manifest) -> SceneGraph:
    names = manifest.slot_names()
    predicates = list(manifest.predicates)
    boxes = [to_box(corners) for corners in arrays.boxes.tolist()]
    relations = (
        Relation(names[subject], predicates[arrays.predicates[subject, target]], names[target])
        for subject, target in np.argwhere(arrays.predicates != NONE).tolist()
    )
    return SceneGraph({names[slot]: boxes[slot] for slot in np.flatnonzero(arrays.present)}, tuple(sorted(relations)))
