"""A folder of predictions: the official file, the dense scores and an event log for each take."""

from itertools import groupby
from pathlib import Path

from ..graphs import Graphs
from ..manifest import Manifest
from ..tables import write_csv
from ..timing import Timeline
from ..writing import publishing
from .decoding import Decoding, run_decoders
from .dense import Predicted, write_dense
from .events import event_log
from .official import write_official

OFFICIAL, DENSE, EVENTS = "predictions.json", "predictions.h5", "events_take{}.csv"


def write_predictions(
    out: Path, predicted: Predicted, decoding: Decoding, manifest: Manifest, timeline: Timeline
) -> Graphs:
    decoded = dict(run_decoders(predicted.dense, decoding, manifest, timeline))
    graphs = {scene: result.graph for scene, result in decoded.items()}
    logs = {EVENTS.format(take): dict(own) for take, own in groupby(graphs.items(), lambda entry: entry[0].take)}
    other_logs = [path.name for path in out.glob(EVENTS.format("*")) if path.name not in logs]
    with publishing(out, "predictions", [OFFICIAL, *logs, DENSE], other_logs) as draft:
        write_official(draft / OFFICIAL, graphs, manifest)
        for name, own in logs.items():
            write_csv(draft / name, event_log(own, timeline))
        write_dense(draft / DENSE, predicted, [decoded[scene].names for scene in predicted.dense], manifest, timeline)
    return graphs
