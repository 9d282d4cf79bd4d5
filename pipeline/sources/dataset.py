"""Finds the recordings under a user's folder, whatever their layout, and joins their labels to them."""

import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..errors import InputError, Problems, some
from ..manifest import Manifest, load_manifest
from . import layouts
from .labels import LABEL_FILES, WHERE_TO_GET, find_labels, read_labels
from .recording import Scan, Takes

MANIFEST_FILE = "manifest.toml"
SIMULATED_FILE = "SIMULATED.txt"


@dataclass(frozen=True)
class Dataset:
    root: Path
    manifest: Manifest
    takes: Takes

    def scans(self) -> Iterator[Scan]:
        return (scan for scans in self.takes.values() for scan in scans)


def _folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX")))


def _locate(data: Path) -> tuple[Path, ModuleType]:
    """The folder that holds the takes, which archives often put one level down, and the module that reads it."""
    if not data.is_dir():
        raise InputError(
            f"There is no folder {data}. Name the 4D-OR download with --data (DATA= for make), "
            "or write a simulated one with `tritemp simulate DIR`."
        )
    readers = [import_module(f"{layouts.__name__}.{module.name}") for module in pkgutil.iter_modules(layouts.__path__)]
    for level in [data], _folders(data):
        found = [(folder, reader) for folder in level for reader in readers if reader.recognise(folder)]
        if len(found) > 1:
            raise InputError(f"{data} holds several datasets: {some(folder for folder, _ in found)}. Name one.")
        if found:
            return found[0]
    raise InputError(f"{data} holds no recordings. Expected {', or '.join(reader.LOOKS_LIKE for reader in readers)}.")


def open_dataset(
    data: Path, problems: Problems, manifest: Manifest | None = None, default: Manifest | None = None
) -> Dataset:
    """The takes under `data`, with the manifest given, else the one beside them, else `default`, else 4D-OR's."""
    root, layout = _locate(data.absolute())
    if manifest is None:
        beside = (folder / MANIFEST_FILE for folder in (root, data) if (folder / MANIFEST_FILE).exists())
        file = next(beside, None)
        manifest = load_manifest(file) if file or default is None else default.model_copy(update={"simulated": False})
    manifest = manifest.model_copy(update={"simulated": manifest.simulated or (root / SIMULATED_FILE).exists()})
    return Dataset(root, manifest, dict(sorted(layout.read(root, manifest, problems).items())))


def check_views(dataset: Dataset, views: Sequence[int], problems: Problems) -> None:
    for take, scans in dataset.takes.items():
        for view in views:
            if view not in scans[0].cameras:
                problems.errors.append(
                    f"Take {take} has no usable calibration for camera {view} (camera{view:02d}.json)."
                )
            if lacking := [scan.id for scan in scans if view not in scan.photos]:
                problems.errors.append(f"Take {take}: the timestamp list has no color_{view} for {some(lacking)}.")


def with_labels(dataset: Dataset, labels: Path | None, problems: Problems, required: bool = True) -> Dataset:
    """Joins graphs to the scans that the layout gave none. Only test takes may stay without."""
    if labels is not None and not labels.exists():
        raise InputError(f"--labels {labels} does not exist. {WHERE_TO_GET}")
    labels = labels or find_labels(dataset.root)
    graphs = read_labels(labels, dataset.manifest, problems).graphs if labels else {}
    takes, lacking = {}, {}
    for take, scans in dataset.takes.items():
        takes[take] = [scan if scan.graph else replace(scan, graph=graphs.get(scan.id)) for scan in scans]
        split, unlabelled = dataset.manifest.split_of(take), [scan.id for scan in takes[take] if not scan.graph]
        if split is None:
            problems.errors.append(
                f"Take {take} is in no split of the manifest. Add it to [splits] in a manifest.toml."
            )
        elif len(unlabelled) == len(scans) and split != "test":
            lacking[take] = LABEL_FILES[split]
        elif 0 < len(unlabelled) < len(scans):
            problems.warnings.append(f"Scans without labels are neither trained on nor scored: {some(unlabelled)}.")
        if beyond := [scene for scene in graphs if scene.take == take and scene.scan >= len(scans)]:
            problems.warnings.append(f"Take {take} has {len(scans)} scans, but the labels go on: {some(beyond)}.")
    if lacking and required:
        files = " and ".join(sorted(set(lacking.values())))
        problems.errors.append(
            f"No labels for takes {list(lacking)} in {labels or dataset.root}: need {files}. {WHERE_TO_GET}"
        )
    return replace(dataset, takes=takes)
