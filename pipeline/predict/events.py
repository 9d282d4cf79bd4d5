"""The event log: who did what to whom, from when to when."""

from statistics import fmean

import pandas as pd

from ..core.graphs import Graphs, events_of
from ..core.timing import EVEN, Timeline

COLUMNS = ["subject", "predicate", "object", "start_s", "end_s", "mean_score"]


def event_log(graphs: Graphs, timeline: Timeline = EVEN) -> pd.DataFrame:
    """For the graphs of one take: a row for each unbroken sequence of scans with one relation."""
    rows = []
    for relation, scans in events_of({scan: graph.scores for scan, graph in graphs.items()}, timeline):
        score = fmean(graphs[scan].scores[relation] for scan in scans)
        rows.append((*relation, timeline.start_s(scans[0]), timeline.end_s(scans[-1]), round(score, 3)))
    return pd.DataFrame(rows, columns=COLUMNS).sort_values(["start_s", *COLUMNS[:3]])
