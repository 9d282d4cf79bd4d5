"""The official prediction file: `{"4_000300_1": [[subject, predicate, object], ...]}`."""

from pathlib import Path

from pydantic import TypeAdapter

from ..core.errors import InputError, Problems, short_list
from ..core.files import read_json, reading, write_json
from ..core.graphs import Graphs, Relation, checked_graph
from ..core.manifest import SPLITS, Manifest, is_staff
from ..core.takes import ScanId

MAX_PEOPLE = 64
_FILE = TypeAdapter(dict[str, list[tuple[str, str, str]]])


def write_official(path: Path, graphs: Graphs, manifest: Manifest) -> None:
    splits = {take: SPLITS.index(manifest.split_of(take) or "test") for take in {scan.take for scan in graphs}}
    keys = {scan: f"{scan}_{splits[scan.take]}" for scan in graphs}
    write_json(path, {keys[scan]: graph.relations for scan, graph in graphs.items()}, indent=None)


def read_official(path: Path, manifest: Manifest) -> Graphs:
    with reading(path, "prediction file"):
        content = read_json(path, "prediction file")
        if isinstance(content, dict) and "scans" in content:
            raise ValueError("it is a label file. Are --predictions and --labels swapped?")
        scans = _FILE.validate_python(content)
    graphs: Graphs = {}
    faults: dict[str, list[str]] = {}
    for key, rows in sorted(scans.items()):
        try:
            scan = ScanId.parse(key)
            triplets = (Relation(*map(str.strip, row)) for row in rows)
            relations = [relation for relation in triplets if relation.predicate != "none"]
            graph = checked_graph({end for s, _, o in relations for end in (s, o)}, relations, manifest)
            if sum(map(is_staff, graph.entities)) > MAX_PEOPLE:
                raise InputError(f"more people than the limit of {MAX_PEOPLE}.")
            if graphs.setdefault(scan, graph) != graph:
                raise InputError("the scan is listed twice, with different relations.")
        except InputError as error:
            faults.setdefault(str(error), []).append(key)
    # One misspelt name recurs in every scan, and needs saying once.
    Problems([f"{path}: scan {short_list(keys, 1)}: {fault}" for fault, keys in faults.items()]).raise_errors()
    return graphs
