"""The network's scores before any decision, and `predictions.h5`, which holds them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from ..files import reading, replacing, require_format
from ..graphs import SceneId
from ..manifest import Manifest
from ..sources.cameras import Array

FORMAT = 1
PRESENT = 0.5


class DenseScene(NamedTuple):
    presence: Array
    """[E]"""
    boxes: Array
    """[E, 4] as fractions of the first view; NaN for no box."""
    scores: Array
    """[E, E, Z] subject by object"""

    def names(self, manifest: Manifest) -> dict[int, str]:
        """The name of each query that found something. Staff are numbered from the left of the picture."""
        unique, found = len(manifest.entities), np.flatnonzero(self.presence > PRESENT)
        staff = sorted(found[found >= unique].tolist(), key=lambda slot: np.nan_to_num(self.boxes[slot, 0], nan=2))
        names = manifest.slot_names(len(staff))
        return {slot: names[slot] for slot in found[found < unique].tolist()} | dict(zip(staff, names[unique:]))


Dense = dict[SceneId, DenseScene]


def write_dense(path: Path, dense: Dense, manifest: Manifest, notes: Mapping[str, str | bool]) -> None:
    with replacing(path) as partial, h5py.File(partial, "w") as file:
        queries = len(next(iter(dense.values())).presence)
        slots: Sequence[str] = [*manifest.entities, *["staff"] * (queries - len(manifest.entities))]
        file.attrs.update({"format": FORMAT, "queries": slots, "predicates": list(manifest.predicates), **notes})
        file["scenes"] = np.array(list(dense))
        for name, values in zip(DenseScene._fields, zip(*dense.values())):
            file.create_dataset(name, data=np.stack(values), compression="gzip", compression_opts=1, fletcher32=True)


def read_dense(path: Path) -> tuple[Dense, dict[str, object]]:
    with reading(path, "dense predictions"), h5py.File(path, "r") as file:
        require_format(file.attrs["format"], FORMAT, path)
        rows = map(DenseScene._make, zip(*(file[name][:] for name in DenseScene._fields)))
        return dict(zip(map(SceneId._make, file["scenes"][:].tolist()), rows)), dict(file.attrs)
