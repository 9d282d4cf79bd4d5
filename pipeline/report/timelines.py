"""When each predicate is true and when it is predicted, for the report's page and the video."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..core.graphs import Relation, SceneGraph
from ..core.takes import ScanId
from ..core.timing import Timeline

Pairs = tuple[tuple[str, str], ...]


MAX_LISTED = 4


def _listed(pairs: Pairs, others: Pairs) -> str:
    """Of many, only those that the `others` lack are named."""
    named = [" → ".join(pair) for pair in pairs if len(pairs) <= MAX_LISTED or pair not in others]
    shared = len(pairs) - len(named)
    return ", ".join(named + [f"{shared} in common"] * bool(shared)) or "none"


class Segment(NamedTuple):
    """A time in which the same pairs have a predicate."""

    start_s: float
    end_s: float
    true: Pairs
    predicted: Pairs

    def describe(self) -> str:
        return f"True: {_listed(self.true, self.predicted)}\nPredicted: {_listed(self.predicted, self.true)}"


def _by_predicate(relations: Iterable[Relation]) -> dict[str, Pairs]:
    pairs: dict[str, Pairs] = {}
    for subject, predicate, target in relations:
        pairs[predicate] = (*pairs.get(predicate, ()), (subject, target))
    return pairs


def segments(
    scans: Sequence[ScanId],
    truth: Mapping[ScanId, SceneGraph],
    predicted: Mapping[ScanId, SceneGraph],
    predicates: Iterable[str],
    timeline: Timeline,
) -> dict[str, list[Segment]]:
    """For the scans of one take. Both sides must have the same names for people."""
    rows: dict[str, list[Segment]] = {predicate: [] for predicate in predicates}
    for scan in scans:
        start_s, end_s = timeline.start_s(scan), timeline.end_s(scan)
        true, found = (_by_predicate(side[scan].relations if scan in side else ()) for side in (truth, predicted))
        for predicate in (true.keys() | found.keys()) & rows.keys():
            row, now = rows[predicate], Segment(start_s, end_s, true.get(predicate, ()), found.get(predicate, ()))
            if row and (row[-1].end_s, row[-1].true, row[-1].predicted) == (start_s, now.true, now.predicted):
                now = now._replace(start_s=row.pop().start_s)
            row.append(now)
    return rows
