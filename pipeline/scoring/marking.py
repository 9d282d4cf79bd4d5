"""The official rule: one true and one predicted label for every ordered pair of true entities. See docs/metrics.md."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.graphs import SceneGraph
from ..core.manifest import Manifest, is_staff
from .matching import Renaming, Rule, unboxed_staff

Pair = tuple[str, str]
UNSCORED = -1


class Marks(NamedTuple):
    """Rows of the confusion matrix."""

    rows: list[int]
    """Of each predicted pair, or `UNSCORED`."""
    missed: list[int]
    """Of the true relations that no predicted pair stands for."""


class Marker:
    """The confusion matrix has a column for each predicate and `none`, and a further row for surplus people."""

    def __init__(self, manifest: Manifest, rule: Rule) -> None:
        self.rule = rule
        self.labels = [*manifest.predicates, "none"]
        self.numbers = {label: number for number, label in enumerate(self.labels)}
        self.none = self.numbers["none"]
        self.surplus = len(self.labels)
        self.shape = (len(self.labels) + 1, len(self.labels))

    def mark(self, pairs: Iterable[Pair], true: SceneGraph, names: Renaming) -> Marks:
        open_pairs = true.by_pair()
        # Where relations decide who is who, spare people would be free guesses.
        surplus_counts = self.rule == "best" or (self.rule == "boxes" and bool(unboxed_staff(true)))
        rows = []
        for subject, target in pairs:
            if subject in names and target in names and subject != target:
                rows.append(self.numbers[open_pairs.pop((names[subject], names[target]), "none")])
            elif surplus_counts and any(is_staff(end) and end not in names for end in (subject, target)):
                rows.append(self.surplus)
            else:
                rows.append(UNSCORED)
        return Marks(rows, [self.numbers[predicate] for predicate in open_pairs.values()])

    def confusion(self, rows: Array, columns: Array) -> Array:
        """Of pairs with these true and predicted labels."""
        cells = (rows * len(self.labels) + columns)[rows != UNSCORED]
        return np.bincount(cells, minlength=math.prod(self.shape)).reshape(self.shape)
