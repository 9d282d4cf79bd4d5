"""The event log: who did what to whom, from when to when."""

from collections import defaultdict
from statistics import fmean

import pandas as pd

from ..core.graphs import Graphs, Relation
from ..core.takes import ScanId
from ..core.timing import EVEN, Timeline

COLUMNS = ["subject", "predicate", "object", "start_s", "end_s", "mean_score"]


def event_log(graphs: Graphs, timeline: Timeline = EVEN) -> pd.DataFrame:
    """For the graphs of one take: a row for each unbroken sequence of scans with one relation."""
    scores: dict[Relation, dict[ScanId, float]] = defaultdict(dict)
    for scan in sorted(graphs):
        for relation, score in graphs[scan].scores.items():
            scores[relation][scan] = score
    rows = [
        (
            *relation,
            timeline.start_s(event[0]),
            timeline.end_s(event[-1]),
            round(fmean(map(by_scan.__getitem__, event)), 3),
        )
        for relation, by_scan in scores.items()
        for event in timeline.unbroken_sequences(list(by_scan))
    ]
    return pd.DataFrame(rows, columns=COLUMNS).sort_values(["start_s", *COLUMNS[:3]])
