"""The official prediction file: `{"4_000300_1": [[subject, predicate, object], ...]}`."""

from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from ..core.errors import InputError, Problems, short_list
from ..core.files import read_json, reading, write_json
from ..core.graphs import Graphs, Relation, SceneGraph, checked_graph, loose_name, predicate_named
from ..core.manifest import SPLITS, Manifest, is_staff
from ..core.takes import ScanId

MAX_PEOPLE = 64
Rows = list[tuple[str, str, str]]
_FILE = TypeAdapter(dict[str, Rows])


def _key(scan: ScanId, manifest: Manifest) -> str:
    split = manifest.split_of(scan.take)
    if not manifest.rules.take_suffix:
        return f"{scan}_{SPLITS.index(split or 'test')}"
    is_own = split is not None or scan.take in manifest.left_out
    return str(scan._replace(take=f"{scan.take}{manifest.rules.take_suffix}") if is_own else scan)


def write_official(path: Path, graphs: Graphs, manifest: Manifest) -> None:
    write_json(path, {_key(scan, manifest): graph.relations for scan, graph in graphs.items()}, indent=None)


def _strict_graph(rows: Rows, manifest: Manifest) -> SceneGraph:
    triplets = (Relation(*map(str.strip, row)) for row in rows)
    relations = [relation for relation in triplets if relation.predicate != "none"]
    graph = checked_graph({end for s, _, o in relations for end in (s, o)}, relations, manifest)
    if sum(map(is_staff, graph.entities)) > MAX_PEOPLE:
        raise InputError(f"more people than the limit of {MAX_PEOPLE}.")
    return graph


def _lenient_graph(rows: Rows, manifest: Manifest) -> SceneGraph:
    """Under `rules.related_only`, a pair's first prediction counts, and an entity may have any name."""
    first: dict[tuple[str, str], str] = {}
    for subject, predicate, target in rows:
        first.setdefault((loose_name(subject), loose_name(target)), predicate_named(predicate, manifest))
    spelt = {loose_name(name): name for name in manifest.entities}
    relations = [
        Relation(spelt.get(subject, subject), predicate, spelt.get(target, target))
        for (subject, target), predicate in first.items()
        if predicate in manifest.predicates or loose_name(predicate) != "none"
    ]
    if any(loose_name(relation.predicate) in spelt for relation in relations):
        raise InputError("an entity stands in a predicate's place. The order is subject, predicate, object.")
    entities = dict.fromkeys(sorted({end for s, _, o in relations for end in (s, o)}))
    return replace(checked_graph((), relations, manifest), entities=entities)


def read_official(path: Path, manifest: Manifest) -> Graphs:
    with reading(path, "prediction file"):
        scans = _FILE.validate_python(read_json(path, "prediction file"))
    graphs: Graphs = {}
    faults: dict[str, list[str]] = {}
    for key, rows in sorted(scans.items()):
        try:
            scan = manifest.rules.scan_named(key)
            graph = _lenient_graph(rows, manifest) if manifest.rules.related_only else _strict_graph(rows, manifest)
            if graphs.setdefault(scan, graph) != graph:
                raise InputError("the scan is listed twice, with different relations.")
        except InputError as error:
            faults.setdefault(str(error), []).append(key)
    # One misspelt name recurs in every scan, and needs saying once.
    Problems([f"{path}: scan {short_list(keys, 1)}: {fault}" for fault, keys in faults.items()]).raise_errors()
    return graphs
