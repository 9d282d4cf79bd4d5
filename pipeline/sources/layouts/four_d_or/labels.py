"""4D-OR's scene-graph label files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from ....core.errors import InputError, Problems, naming_place
from ....core.files import read_json, reading
from ....core.graphs import Graphs, Relation, SceneGraph, checked_graph
from ....core.manifest import MAX_STAFF, Manifest, Split, is_staff, staff_name
from ....core.takes import ScanId, Take
from ...folders import Folder

LABEL_FILES: dict[Split, str] = {
    "train": "relationships_train.json",
    "val": "relationships_validation.json",
    "test": "relationships_test.json",
}
WHERE_TO_GET = (
    "The scene graphs are not in the 4D-OR download: they are in data/ of https://github.com/egeozsoy/4D-OR. "
    "Name that folder with --labels."
)


class _Record(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)
    take_idx: NonNegativeInt
    scan: NonNegativeInt
    objects: dict[int, str] | None = None
    relationships: list[tuple[int, int, int, str]] | None = None
    human_idx_to_name: dict[str, str | None] | None = None


class _LabelFile(BaseModel):
    scans: list[_Record]
    simulated: bool = False


@dataclass
class Labels:
    graphs: Graphs = field(default_factory=dict)
    roles: dict[ScanId, Mapping[str, str | None]] = field(default_factory=dict)
    simulated: bool = False
    files: dict[Path, set[Take]] = field(default_factory=dict)
    """The takes that each file labels."""


def _graph(record: _Record, manifest: Manifest) -> SceneGraph:
    objects = record.objects
    rows = [] if record.objects == {} and not record.relationships else record.relationships
    if objects is None or rows is None:
        raise InputError("the record needs both `objects` and `relationships`.")
    if unknown := {end for row in rows for end in row[:2]} - objects.keys():
        raise InputError(f"a relation refers to object {min(unknown)}, which the scan does not list.")
    if len(set(objects.values())) < len(objects):
        raise InputError("two objects have the same name.")
    if any(row[0] == row[1] for row in rows):
        raise InputError("a relation joins an object to itself.")
    if {name for name in objects.values() if is_staff(name)} - set(map(staff_name, range(MAX_STAFF))):
        raise InputError(f"staff must be named {staff_name(0)} to {staff_name(MAX_STAFF - 1)}.")
    relations = (Relation(objects[subject], name, objects[target]) for subject, target, _, name in rows)
    return checked_graph(objects.values(), relations, manifest)


def label_files(path: Path) -> list[Path]:
    """`path` if it is a file; else the label files in that folder, or in the `data` folder of a 4D-OR clone."""
    if not path.is_dir():
        return [path]
    folder = Folder(path)
    found = (folder.find(f"{inner}{name}") for inner in ("", "data/") for name in LABEL_FILES.values())
    return [file for file in found if file]


def find_labels(root: Path, data: Path) -> Path | None:
    """The nearest of the places where people keep label files: in the download, beside it, or in a clone around it.

    `root` holds the takes. It is the folder `data` that the user named, or lies within it.
    """
    near = [folder for folder in (root, data, data.parent) if os.access(folder, os.R_OK)]
    places = [place for folder in near for place in (Folder(folder).file("labels"), folder)]
    places += [clone / "data" for clone in root.parents[:3]]
    return next(
        (place for place in places if os.access(place, os.R_OK) and place.is_dir() and label_files(place)), None
    )


def read_labels(path: Path, manifest: Manifest, problems: Problems) -> Labels:
    """Every labelled scan under `path`. Records that only name a scan, as in the dummy test file, are not labels."""
    labels = Labels()
    for file in label_files(path):
        with problems.collect(), reading(file, "label file"):
            content = _LabelFile.model_validate(read_json(file, "label file"))
            labels.simulated |= content.simulated
            for record in content.scans:
                if record.objects is None and not record.relationships:
                    continue
                scan = ScanId(record.take_idx, record.scan)
                with problems.collect(), naming_place(f"{file}: scan {scan}"):
                    graph = _graph(record, manifest)
                    if labels.graphs.setdefault(scan, graph) != graph:
                        raise InputError("it is labelled twice, in different ways.")
                    labels.files.setdefault(file, set()).add(scan.take)
                    labels.roles[scan] = record.human_idx_to_name or {}
    # A take in which every scan is empty is a placeholder.
    labelled = {scan.take for scan, graph in labels.graphs.items() if graph.entities}
    labels.graphs = {scan: graph for scan, graph in sorted(labels.graphs.items()) if scan.take in labelled}
    labels.files = {file: takes & labelled for file, takes in labels.files.items() if takes & labelled}
    return labels


def require_labels(path: Path, manifest: Manifest) -> Labels:
    if not label_files(path):
        raise InputError(
            f"{path} holds no labels in 4D-OR's files, such as {LABEL_FILES['val']}. "
            "Labels of another kind are scored from their cache: give --cache in place of --labels."
        )
    problems = Problems()
    labels = read_labels(path, manifest, problems)
    problems.raise_errors()
    if not labels.graphs:
        raise InputError(f"{path} holds no labels; the dummy test file only names its scans. {WHERE_TO_GET}")
    return labels


def label_record(scan: ScanId, graph: SceneGraph, roles: Mapping[str, str], manifest: Manifest) -> dict[str, object]:
    """One record of a label file."""
    ids = {name: number for number, name in enumerate(sorted(graph.entities), start=1)}
    predicates = list(manifest.predicates)
    return {
        "take_idx": scan.take,
        "scan": f"{scan.number:06d}",
        "objects": {str(number): name for name, number in ids.items()},
        "relationships": [[ids[s], ids[o], predicates.index(p), p] for s, p, o in graph.relations],
        "human_idx_to_name": roles,
    }
