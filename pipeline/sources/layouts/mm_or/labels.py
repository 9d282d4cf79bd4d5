"""MM-OR's scene graphs: the published files, and the raw ones that they were made from."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt, TypeAdapter

from ....core.errors import InputError, Problems, naming_place, short_list
from ....core.files import read_json, reading
from ....core.graphs import Relation, SceneGraph, checked_graph, loose_name, predicate_named
from ....core.manifest import Manifest
from ...label_files import Labels, begins_with_key, label_files

WHERE_TO_GET = (
    "The published scene graphs are in scene_graph_generation/data/ of https://github.com/egeozsoy/MM-OR. "
    "Name that folder with --labels."
)
PATIENT, TABLE = "patient", "operating_table"
RAW_NAMES = {"ot": TABLE, "ae": "anesthesia_equipment", "anest": "anaesthetist"}
RAW_PREDICATES = {"operating": "manipulating"}
Triplet = tuple[str, str, str]


class _Record(BaseModel):
    take_name: str
    frame_id: NonNegativeInt
    relationships: list[Triplet]
    """Subject, object and predicate."""
    simulated: bool = False


class _RawFile(BaseModel):
    rel_annotations: list[Triplet]
    """Subject, predicate and object."""


_RECORDS = TypeAdapter(list[_Record])


def _graph(triplets: Iterable[Triplet], manifest: Manifest) -> SceneGraph:
    """A relation of an entity with itself is not scored, but makes it one of the scan's."""
    relations = [Relation(loose_name(s), predicate_named(p, manifest), loose_name(o)) for s, p, o in triplets]
    entities = {end for subject, _, target in relations for end in (subject, target)}
    return checked_graph(entities, (own for own in relations if own.subject != own.object), manifest)


def as_published(raw: Iterable[Triplet]) -> set[Triplet]:
    """The authors' conversion. It renames, and adds the relations to the operating table that annotators left out."""

    def entity(name: str) -> str:
        name = loose_name(name).replace("-", "_")
        return RAW_NAMES.get(name, name)

    def predicate(name: str) -> str:
        name = name.strip()
        return RAW_PREDICATES.get(name.lower(), name[:1].lower() + name[1:])

    triplets = {(entity(s), predicate(p), entity(o)) for s, p, o in raw}
    pairs = {(subject, target) for subject, _, target in triplets}
    if any({PATIENT, TABLE} & {*pair} for pair in pairs):
        triplets.add((PATIENT, "lyingOn", TABLE))
    near = {end for pair in pairs if PATIENT in pair for end in pair} - {PATIENT, TABLE}
    return triplets | {(name, "closeTo", TABLE) for name in near if (name, TABLE) not in pairs}


def read_raw(path: Path, manifest: Manifest) -> SceneGraph:
    with reading(path, "label file"):
        raw = _RawFile.model_validate(read_json(path, "label file")).rel_annotations
    with naming_place(f"{path}, with the relations to the operating table that the conversion adds"):
        return _graph(as_published(raw), manifest)


def recognise_labels(file: Path) -> bool:
    return begins_with_key(file, "take_name")


def _read_file(file: Path, manifest: Manifest, labels: Labels) -> None:
    with reading(file, "label file"):
        content = read_json(file, "label file")
        if isinstance(content, dict) and "scans" in content:
            raise ValueError("it is 4D-OR's own, and not one of MM-OR's")
        records = _RECORDS.validate_python(content)
    faults: dict[str, list[str]] = {}
    for record in records:
        key = f"{record.take_name}_{record.frame_id:06d}"
        labels.simulated |= record.simulated
        try:
            graph = _graph(((s, p, o) for s, o, p in record.relationships), manifest)
            labels.add(file, manifest.rules.scan_named(key), graph)
        except InputError as error:
            faults.setdefault(str(error), []).append(key)
    if faults:
        raise InputError("\n".join(f"{file}: scan {short_list(keys, 1)}: {fault}" for fault, keys in faults.items()))


def read_labels(path: Path, manifest: Manifest, problems: Problems) -> Labels:
    """Every record of the published files under `path`, with those of 4D-OR."""
    labels = Labels()
    for file in label_files(path):
        with problems.collect():
            _read_file(file, manifest, labels)
    labels.graphs = dict(sorted(labels.graphs.items()))
    return labels


def require_labels(path: Path, manifest: Manifest) -> Labels:
    problems = Problems()
    labels = read_labels(path, manifest, problems)
    problems.raise_errors()
    return labels
