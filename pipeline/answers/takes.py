"""One take's graphs, with whatever is known of its roles and phases."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter

import numpy as np

from ..core.arrays import Array
from ..core.graphs import Annotations, Graphs, SceneGraph
from ..core.takes import ScanId, Take
from ..core.timing import Timeline


@dataclass(frozen=True)
class TakeGraphs:
    take: Take
    scans: list[ScanId]
    graphs: list[SceneGraph]
    starts_s: list[float]
    ends_s: list[float]
    roles: list[Mapping[str, str]]
    phases: list[str | None]

    def names(self, entity: str) -> bool:
        return any(entity in graph.entities for graph in self.graphs)

    def has_boxes(self) -> bool:
        return any(box for graph in self.graphs for box in graph.entities.values())

    def shares(self) -> Array:
        """How much of the take has passed at each scan."""
        return np.asarray(np.subtract(self.starts_s, self.starts_s[0]) / (self.ends_s[-1] - self.starts_s[0]))

    def as_predicted(self, lost_share: float) -> "TakeGraphs":
        """As a method might give them: with some relations lost, no boxes, and only the entities that are left."""
        rng = random.Random(0)
        graphs = []
        for graph in self.graphs:
            kept = tuple(relation for relation in graph.relations if rng.random() >= lost_share)
            graphs.append(SceneGraph(dict.fromkeys(sorted({end for s, _, o in kept for end in (s, o)})), kept))
        return replace(self, graphs=graphs)


def by_take(graphs: Graphs, timeline: Timeline, known: Annotations) -> list[TakeGraphs]:
    takes = []
    for take, own in groupby(sorted(graphs), attrgetter("take")):
        scans = list(own)
        takes.append(
            TakeGraphs(
                take,
                scans,
                graphs=[graphs[scan] for scan in scans],
                starts_s=list(map(timeline.start_s, scans)),
                ends_s=list(map(timeline.end_s, scans)),
                roles=[known.roles.get(scan, {}) for scan in scans],
                phases=list(map(known.phases.get, scans)),
            )
        )
    return takes


def indicators(rows: Sequence[Iterable[str]], names: Sequence[str]) -> Array:
    """[rows, names]: which of these names each row has."""
    columns = {name: column for column, name in enumerate(names)}
    table = np.zeros((len(rows), len(names)))
    for values, own in zip(table, rows):
        values[[columns[name] for name in own if name in columns]] = 1
    return table


def window_means(values: Array, times_s: Array, from_s: float, to_s: float) -> Array:
    """For each row, the mean of those from `from_s` to before `to_s` after it. Zero if there are none."""
    sums = np.concatenate([np.zeros_like(values[:1]), values.cumsum(axis=0)])
    first, last = (np.searchsorted(times_s, times_s + offset_s) for offset_s in (from_s, to_s))
    return np.asarray((sums[last] - sums[first]) / np.maximum(last - first, 1)[:, None])
