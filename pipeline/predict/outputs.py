"""A folder of predictions: the official file, the dense scores and an event log for each take."""

from pathlib import Path

from ..files import owning
from ..graphs import Graphs
from ..manifest import Manifest
from ..tables import write_csv
from .decoding import Decoding, run_decoders
from .dense import Dense, Origin, write_dense
from .events import event_log
from .official import write_official

OFFICIAL, DENSE = "predictions.json", "predictions.h5"


def write_predictions(out: Path, dense: Dense, decoding: Decoding, manifest: Manifest, origin: Origin) -> Graphs:
    decoded = dict(run_decoders(dense, decoding, manifest))
    graphs = {scene: result.graph for scene, result in decoded.items()}
    logs = {f"events_take{scene.take}.csv": scene.take for scene in graphs}
    with owning(out, "predictions", [OFFICIAL, DENSE, *logs]):
        write_official(out / OFFICIAL, graphs, manifest)
        for name, take in logs.items():
            write_csv(out / name, event_log(graphs, take))
        write_dense(out / DENSE, dense, [decoded[scene].names for scene in dense], manifest, origin)
    return graphs
