"""4D-OR's scene-graph label files."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from ....core.errors import InputError, Problems, naming_place
from ....core.files import read_json, reading
from ....core.graphs import Relation, SceneGraph, checked_graph
from ....core.manifest import MAX_STAFF, Manifest, is_staff, staff_name
from ....core.takes import ScanId
from ...label_files import LABEL_FILES, Labels, begins_with_key, label_files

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


def read_labels(path: Path, manifest: Manifest, problems: Problems) -> Labels:
    """Every labelled scan under `path`. Records that only name a scan, as in the dummy test file, are not labels."""
    labels = Labels()
    for file in label_files(path):
        with problems.collect(), reading(file, "label file"):
            if begins_with_key(file, "take_name"):
                raise ValueError("it is MM-OR's, which does not fit recordings in 4D-OR's layout")
            content = _LabelFile.model_validate(read_json(file, "label file"))
            labels.simulated |= content.simulated
            for record in content.scans:
                if record.objects is None and not record.relationships:
                    continue
                scan = ScanId(record.take_idx, record.scan)
                with problems.collect(), naming_place(f"{file}: scan {scan}"):
                    labels.add(file, scan, _graph(record, manifest))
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
