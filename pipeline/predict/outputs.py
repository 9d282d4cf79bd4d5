"""A folder of predictions: the official file, the dense scores and an event log for each take."""

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

from ..core.manifest import Manifest
from ..core.tables import write_csv
from ..core.takes import ScanId, Take
from ..core.timing import Timeline
from ..core.writing import publishing
from ..scoring.official import write_official
from .decoding import Decoded, graphs_of
from .dense import Predicted, write_dense
from .events import event_log

OFFICIAL = "predictions.json"
DENSE = "predictions.h5"


def _log_name(take: Take) -> str:
    return f"events_take{take}.csv" if isinstance(take, int) else f"events_of_{take}.csv"


def write_predictions(
    out: Path, predicted: Predicted, decoded: Mapping[ScanId, Decoded], manifest: Manifest, timeline: Timeline
) -> None:
    graphs = graphs_of(decoded)
    logs = {_log_name(take): dict(own) for take, own in groupby(graphs.items(), lambda entry: entry[0].take)}
    earlier_logs = [*out.glob("events_take*.csv"), *out.glob("events_of_*.csv")]
    other_logs = [path.name for path in earlier_logs if path.name not in logs]
    with publishing(out, "predictions", [OFFICIAL, *logs, DENSE], other_logs) as draft:
        write_official(draft / OFFICIAL, graphs, manifest)
        for name, own in logs.items():
            write_csv(draft / name, event_log(own, timeline))
        write_dense(
            draft / DENSE, predicted, [decoded[scan].listed_names() for scan in predicted.dense], manifest, timeline
        )
