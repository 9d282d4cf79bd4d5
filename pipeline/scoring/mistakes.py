"""The pairs that a prediction gets wrong."""

from collections.abc import Iterator
from typing import NamedTuple

from ..core.graphs import SceneGraph
from ..core.manifest import is_staff
from .marking import UNSCORED, Marker
from .matching import Renaming


class Mistake(NamedTuple):
    subject: str
    object: str
    truth: str
    prediction: str
    score: float | None


def predicted_names(true: SceneGraph, renaming: Renaming) -> dict[str, str]:
    """For the true entities. A person whom the prediction lacks is told apart from any that has the same number."""
    missed = {name: f"missed {name}" for name in true.entities if is_staff(name)}
    return missed | {theirs: ours for ours, theirs in renaming.items()}


def mistakes(predicted: SceneGraph, true: SceneGraph, renaming: Renaming, marker: Marker) -> Iterator[Mistake]:
    """Those that count in the scores, under the prediction's names."""
    true_pairs = true.renamed(predicted_names(true, renaming)).by_pair()
    marks = marker.mark([(subject, target) for subject, _, target in predicted.relations], true, renaming)
    for relation, row in zip(predicted.relations, marks.rows):
        truth = true_pairs.pop((relation.subject, relation.object), "none")
        if row != UNSCORED and truth != relation.predicate:
            yield Mistake(relation.subject, relation.object, truth, relation.predicate, predicted.scores.get(relation))
    yield from (Mistake(*pair, truth, "none", None) for pair, truth in true_pairs.items())
