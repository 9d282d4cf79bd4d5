"""Joins labels to the listed rows. A take has its published labels if those are at hand, and else its raw ones."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ....core.errors import InputError, Problems, short_list
from ....core.graphs import Graphs
from ....core.manifest import Manifest
from ....core.takes import ScanId
from ...dataset import Dataset
from ...folders import Folder
from ...label_files import LABEL_FILES, begins_with_key, label_files, labels_for
from .labels import WHERE_TO_GET, read_labels, read_raw
from .lists import LIST, SECOND_LIST, ListedTake, all_takes, read_rows

LABEL_ADVICE = f"Older exports have no relation_labels folders. {WHERE_TO_GET}"


def raw_graphs(folder: Path, scans: Collection[ScanId], manifest: Manifest, problems: Problems) -> Graphs:
    listed = Folder(folder)
    graphs = {}
    for scan in scans:
        if path := listed.find(f"{scan.number:06d}.json"):
            with problems.collect():
                graphs[scan] = read_raw(path, manifest)
    return graphs


def _require_rows(take: ListedTake, numbers: Collection[int], rows: Collection[ScanId], source: Path) -> None:
    if stray := sorted({*numbers} - {scan.number for scan in rows}):
        raise InputError(
            f"{source} has labels for rows {short_list(stray, 3)} of take {take.name}, which are not among the "
            f"{len(rows):,} that count in {take.list_file}. Labels go by position, so these would not fit."
        )
    second_list = take.folder.find(LIST.format(SECOND_LIST))
    if second_list and len(rows) != len(numbers) == len(read_rows(second_list)):
        raise InputError(
            f"Take {take.name} has {len(numbers):,} labels, as {second_list} has rows, but {take.list_file.name} has "
            f"{len(rows):,}. Labels go by position. If they follow the first, save it under the name of the second."
        )


def _own_labels(take: ListedTake, folder: Path, rows: list[ScanId], manifest: Manifest, problems: Problems) -> Graphs:
    stems = (name.removesuffix(".json") for name in Folder(folder).names())
    step = manifest.rules.row_steps.get(take.name, 1)
    _require_rows(take, [int(stem) for stem in stems if stem.isdecimal() and int(stem) % step == 0], rows, folder)
    return raw_graphs(folder, rows, manifest, problems)


def attach_labels(dataset: Dataset, named: Path | None, problems: Problems) -> Dataset:
    if named and named.is_dir() and not label_files(named):
        raise InputError(f"--labels {named} holds no {LABEL_FILES['train']} or the like. {WHERE_TO_GET}")
    labels = labels_for(
        dataset, named, read_labels, lambda file: not begins_with_key(file, "scans"), WHERE_TO_GET, problems
    )
    manifest = dataset.manifest.model_copy(update={"simulated": dataset.manifest.simulated or labels.simulated})
    file_of = {take: file for file, takes in labels.files.items() for take in takes}
    numbered = dataset.numbered()
    graphs = dict(labels.graphs)
    sources = []
    for take in all_takes(dataset.root):
        rows = [scan.id for scan in numbered.get(take.name, ())]
        with problems.collect():
            if rows and take.name in file_of:
                sources.append(file_of[take.name])
                _require_rows(
                    take, [scan.number for scan in labels.graphs if scan.take == take.name], rows, sources[-1]
                )
            elif rows and (folder := take.raw_labels()):
                sources.append(folder)
                graphs |= _own_labels(take, folder, rows, manifest, problems)
    takes = {
        take: [replace(scan, graph=graphs.get(scan.id)) for scan in scans] for take, scans in dataset.takes.items()
    }
    return replace(dataset, manifest=manifest, takes=takes, label_files=tuple(dict.fromkeys(sources)))
