"""The network's scores before any decision, and `predictions.h5`, which holds them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from pydantic import BaseModel

from ..files import reading, require_format
from ..graphs import Box, SceneId, to_box
from ..manifest import Manifest
from ..provenance import Inputs
from ..sources.cameras import Array
from ..timing import Timeline

FORMAT = 2


class DenseScene(NamedTuple):
    presence: Array
    """[E]"""
    boxes: Array
    """[E, 4] as fractions of the model's first view; NaN for no box."""
    scores: Array
    """[E, E, Z] subject by object"""


Dense = dict[SceneId, DenseScene]


class Origin(BaseModel):
    """What a report must know about predictions, wherever their files have been taken."""

    inputs: Inputs = {}
    precision: str | None = None
    view: int
    text_model: str | None
    simulated: bool
    """Whether the model was trained on simulated data, or shown it."""
    trained_on: list[int]
    """Which of the predicted takes, by the numbers that they have here."""
    tuned_on: list[int]
    history_is_whole: bool = True
    stopped_at: tuple[int, int] | None = None
    """The steps taken and planned, if the run is unfinished."""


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
        arrays = dict(zip(DenseScene._fields, map(np.stack, zip(*dense.values()))))
        queries = range(arrays["presence"].shape[1])
        arrays["names"] = np.array([[found.get(query, "").encode() for query in queries] for found in names])
        arrays |= {"scenes": np.array(list(dense)), "times_s": np.array(list(map(timeline.start_s, dense)), float)}
        for name, values in arrays.items():
            file.create_dataset(name, data=values, compression="gzip", compression_opts=1, fletcher32=True)


def _read(path: Path, *arrays: str) -> tuple[dict[SceneId, tuple[Array, ...]], Origin]:
    with reading(path, "dense predictions"), h5py.File(path, "r") as file:
        require_format(file.attrs["format"], FORMAT, path)
        rows = zip(map(SceneId._make, file["scenes"][:].tolist()), zip(*(file[name][:] for name in arrays)))
        return dict(rows), Origin.model_validate_json(file.attrs["origin"])


def read_dense(path: Path) -> Predicted:
    rows, origin = _read(path, *DenseScene._fields)
    return Predicted({scene: DenseScene(*row) for scene, row in rows.items()}, origin)


def read_entities(path: Path) -> tuple[dict[SceneId, dict[str, Box | None]], Origin]:
    """The entities that were found in each scan, under their names in the official file."""
    rows, origin = _read(path, "names", "boxes")
    return {s: {name.decode(): to_box(box) for name, box in zip(*row) if name} for s, row in rows.items()}, origin
