"""The event log: who did what to whom, from when to when."""

from collections import defaultdict
from statistics import fmean

import pandas as pd

from ..graphs import Graphs, Relation, SceneId
from ..timing import EVEN, Timeline

COLUMNS = ["subject", "predicate", "object", "start_s", "end_s", "mean_score"]


def event_log(graphs: Graphs, timeline: Timeline = EVEN) -> pd.DataFrame:
    """For the graphs of one take: a row for each unbroken run of one relation."""
    scores: dict[Relation, dict[SceneId, float]] = defaultdict(dict)
    for scene in sorted(graphs):
        for relation, score in graphs[scene].scores.items():
            scores[relation][scene] = score
    rows = [
        (*relation, timeline.start_s(run[0]), timeline.end_s(run[-1]), round(fmean(map(by_scene.__getitem__, run)), 3))
        for relation, by_scene in scores.items()
        for run in timeline.runs(list(by_scene))
    ]
    return pd.DataFrame(rows, columns=COLUMNS).sort_values(["start_s", *COLUMNS[:3]])
