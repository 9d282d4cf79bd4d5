"""The network's scores before any decision, and `predictions.h5`, which holds them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from pydantic import BaseModel

from ..core.arrays import Array
from ..core.files import reading, require_format
from ..core.graphs import Box, to_box
from ..core.manifest import Manifest
from ..core.provenance import Inputs
from ..core.takes import ScanId, Take, take_named
from ..core.timing import Timeline
from ..transforms.frames import Placement

FORMAT = 2


class DenseScan(NamedTuple):
    presence: Array
    """[E]"""
    boxes: Array
    """[E, 4] as fractions of the model's first view; NaN for no box."""
    scores: Array
    """[E, E, Z] subject by object"""

    def in_photo(self, placement: Placement, is_blind: bool = False) -> "DenseScan":
        """From the boxes as the network gives them. A blind network finds nothing."""
        return self._replace(presence=self.presence * (not is_blind), boxes=placement.boxes_in_photo(self.boxes))


Dense = dict[ScanId, DenseScan]


class Origin(BaseModel):
    """What a report must know about predictions, wherever their files have been taken."""

    inputs: Inputs = {}
    precision: str | None = None
    view: int
    text_model: str | None
    simulated: bool
    """Whether the model was trained on simulated data, or shown it."""
    trained_on: list[Take]
    """Which of the predicted takes, by the names that they have here."""
    tuned_on: list[Take]
    history_is_whole: bool = True
    stopped_at: tuple[int, int] | None = None
    """The steps taken and planned, if the run is unfinished."""
    incomplete: int = 0
    """How many of the scans lacked a photo or their cloud."""
    marks: dict[str, list[str]] = {}
    """By take, a sample of what its files are known by."""

    def about_others(self, marks: Mapping[Take, set[str]], place: Path) -> list[str]:
        """A caution if the takes with these `marks` share only their names with those that were predicted."""
        ours = {take: self.marks.get(str(take)) for take in marks}
        others = [take for take, own in ours.items() if own and marks[take] and marks[take].isdisjoint(own)]
        return [f"The predictions for takes {others} were made from other files than {place} has."] * bool(others)

    def about_missing(self) -> list[str]:
        caution = f"{self.incomplete:,} of the predicted scans lacked a photo or their cloud. See --allow-missing."
        return [caution] * bool(self.incomplete)


class Predicted(NamedTuple):
    dense: Dense
    origin: Origin


def write_dense(
    path: Path, predicted: Predicted, names: Sequence[dict[int, str]], manifest: Manifest, timeline: Timeline
) -> None:
    dense, origin = predicted
    with h5py.File(path, "w") as file:
        file.attrs.update(
            {"format": FORMAT, "predicates": list(manifest.predicates), "origin": origin.model_dump_json()}
        )
        arrays = dict(zip(DenseScan._fields, map(np.stack, zip(*dense.values()))))
        queries = range(arrays["presence"].shape[1])
        arrays["names"] = np.array([[found.get(query, "").encode() for query in queries] for found in names])
        arrays["scenes"] = np.array([(take if isinstance(take, int) else -1, number) for take, number, _ in dense])
        arrays["takes"] = np.array([str(scan.take).encode() for scan in dense])
        arrays["times_s"] = np.array([timeline.start_s(scan) for scan in dense], float)
        for name, values in arrays.items():
            file.create_dataset(name, data=values, compression="gzip", compression_opts=1, fletcher32=True)


def _read(path: Path, *arrays: str) -> tuple[dict[ScanId, tuple[Array, ...]], Origin]:
    with reading(path, "dense predictions"), h5py.File(path, "r") as file:
        require_format(file.attrs["format"], FORMAT, path)
        takes, numbers = file["scenes"][:].T.tolist()
        if "takes" in file:
            takes = [take_named(name.decode()) for name in file["takes"][:]]
        is_older = "times_s" not in file
        columns = ([None] * len(takes) if name == "times_s" and is_older else file[name][:] for name in arrays)
        rows = zip(map(ScanId, takes, numbers), zip(*columns))
        return dict(rows), Origin.model_validate_json(file.attrs["origin"])


def read_dense(path: Path) -> Predicted:
    rows, origin = _read(path, *DenseScan._fields)
    return Predicted({scan: DenseScan(*row) for scan, row in rows.items()}, origin)


class Details(NamedTuple):
    """What the official file leaves out of a scan, under the names that it has there."""

    boxes: dict[str, Box | None]
    queries: dict[str, int]
    scores: Array
    time_s: float | None


def read_details(path: Path) -> tuple[dict[ScanId, Details], Origin]:
    rows, origin = _read(path, "names", "boxes", "scores", "times_s")
    details = {}
    for scan, (names, boxes, scores, time_s) in rows.items():
        queries = {name.decode(): query for query, name in enumerate(names) if name}
        found = {name: to_box(boxes[query]) for name, query in queries.items()}
        details[scan] = Details(found, queries, scores, None if time_s is None else float(time_s))
    return details, origin
