"""The event log: who did what to whom, from when to when."""

from collections.abc import Iterator
from itertools import groupby

import pandas as pd

from ..graphs import Graphs

COLUMNS = ["subject", "predicate", "object", "start_s", "end_s", "mean_score"]


def runs(scans: list[int]) -> Iterator[list[int]]:
    """Sorted scan numbers, cut where they are not consecutive."""
    for _, run in groupby(enumerate(scans), lambda entry: entry[1] - entry[0]):
        yield [scan for _, scan in run]


def event_log(graphs: Graphs, take: int) -> pd.DataFrame:
    """A row for each unbroken run of one relation. A scan is one second, and `end_s` is the first without it."""
    scores: dict[tuple[str, str, str], dict[int, float]] = {}
    for scene in sorted(scene for scene in graphs if scene.take == take):
        for relation, score in graphs[scene].scores.items():
            scores.setdefault(relation, {})[scene.scan] = score
    rows = [
        (*relation, run[0], run[-1] + 1, round(sum(by_scan[scan] for scan in run) / len(run), 3))
        for relation, by_scan in scores.items()
        for run in runs(list(by_scan))
    ]
    return pd.DataFrame(rows, columns=COLUMNS).sort_values(["start_s", *COLUMNS[:3]])
