"""Where published label files lie. 4D-OR and MM-OR give theirs the same names."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..core.errors import InputError, Problems
from ..core.graphs import Graphs, SceneGraph
from ..core.manifest import Manifest, Split
from ..core.takes import ScanId, Take
from .dataset import Dataset
from .folders import Folder

LABEL_FILES: dict[Split, str] = {
    "train": "relationships_train.json",
    "val": "relationships_validation.json",
    "test": "relationships_test.json",
}
IN_A_CLONE = ("data", "scene_graph_generation/data")


@dataclass
class Labels:
    graphs: Graphs = field(default_factory=dict)
    roles: dict[ScanId, Mapping[str, str | None]] = field(default_factory=dict)
    simulated: bool = False
    files: dict[Path, set[Take]] = field(default_factory=dict)
    """The takes that each file labels."""

    def add(self, file: Path, scan: ScanId, graph: SceneGraph) -> None:
        if self.graphs.setdefault(scan, graph) != graph:
            raise InputError("it is labelled twice, in different ways.")
        self.files.setdefault(file, set()).add(scan.take)


def label_files(path: Path) -> list[Path]:
    """`path` if it is a file; else the label files in that folder, or in the clone of a dataset's code that it is."""
    if not path.is_dir():
        return [path]
    folder = Folder(path)
    inner = ["", *(f"{name}/" for name in IN_A_CLONE)]
    found = (folder.find(f"{place}{name}") for place in inner for name in LABEL_FILES.values())
    return [file for file in found if file]


def begins_with_key(path: Path, key: str) -> bool:
    """Whether a JSON file has this key near its start, in any of its encodings."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'"{key}"'.encode() in file.read(2**16).replace(b"\0", b"")


def _find_labels(root: Path, data: Path, is_wanted: Callable[[Path], bool]) -> Path | None:
    """The nearest of the places where people keep label files: in the download, beside it, or in a clone around it.

    `root` holds the takes. It is the folder `data` that the user named, or lies within it.
    """
    near = [folder for folder in (root, root.parent, data, data.parent) if os.access(folder, os.R_OK)]
    places = [place for folder in near for place in (Folder(folder).file("labels"), folder)]
    places += [clone / inner for clone in root.parents[:3] for inner in IN_A_CLONE]
    readable = (place for place in places if os.access(place, os.R_OK) and place.is_dir())
    return next((place for place in readable if any(map(is_wanted, label_files(place)))), None)


def labels_for(
    dataset: Dataset,
    named: Path | None,
    read: Callable[[Path, Manifest, Problems], Labels],
    is_wanted: Callable[[Path], bool],
    where_to_get: str,
    problems: Problems,
) -> Labels:
    """From the `named` file or folder, or else from wanted files near the recordings, if there are any."""
    data, manifest = dataset.named_folder, dataset.manifest
    if named is not None and not named.exists():
        raise InputError(f"--labels {named} does not exist. {where_to_get}")
    source = named or _find_labels(dataset.root, data, is_wanted)
    labels = read(source, manifest, problems) if source else Labels()
    if source and not named and not source.is_relative_to(data) and labels.simulated != manifest.simulated:
        raise InputError(
            f"The labels in {source} lie near {data}, but only one of the two is simulated. "
            "Name the right labels with --labels."
        )
    return labels
