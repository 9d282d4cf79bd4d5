"""Finds the recordings under a user's folder, whatever their layout."""

import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..errors import InputError, Problems, some
from ..manifest import SPLITS, Manifest, load_manifest
from ..timing import Timeline
from . import layouts
from .folders import Folder
from .recording import Scan, Takes

MANIFEST_FILE = "manifest.toml"
SIMULATED_FILE = "SIMULATED.txt"


@dataclass(frozen=True)
class Dataset:
    root: Path
    manifest: Manifest
    takes: Takes
    manifest_file: Path | None = None
    label_files: tuple[Path, ...] = ()

    def timeline(self) -> Timeline:
        times_s = {take: [scan.time_s for scan in scans] for take, scans in self.takes.items()}
        return Timeline(self.manifest.interval_s, times_s)

    def describe(self) -> list[str]:
        """Where the labels and the splits come from."""
        held = {split: [take for take in self.takes if self.manifest.split_of(take) == split] for split in SPLITS}
        return [
            f"Labels: {', '.join(map(str, self.label_files)) or 'no label file'}.",
            f"Manifest: {self.manifest_file or f'built in, for {self.manifest.name}'}.",
            f"Splits: {'; '.join(f'{split} {some(takes, 20)}' for split, takes in held.items() if takes)}.",
        ]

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
    data: Path, problems: Problems, manifest_file: Path | None = None, default: Manifest | None = None
) -> Dataset:
    """The takes under `data`, with the manifest given, else the one beside them, else `default`, else 4D-OR's."""
    root, layout = _locate(data.absolute())
    file = manifest_file or Folder(root).find(MANIFEST_FILE) or Folder(data.absolute()).find(MANIFEST_FILE)
    manifest = load_manifest(file) if file or default is None else default.model_copy(update={"simulated": False})
    manifest = manifest.model_copy(update={"simulated": manifest.simulated or (root / SIMULATED_FILE).exists()})
    return Dataset(root, manifest, dict(sorted(layout.read(root, manifest, problems).items())), file)


def check_views(dataset: Dataset, views: Sequence[int], problems: Problems) -> None:
    for take, scans in dataset.takes.items():
        for view in views:
            if view not in scans[0].cameras:
                problems.errors.append(
                    f"Take {take} has no usable calibration for camera {view} (camera{view:02d}.json)."
                )
            if lacking := [scan.id for scan in scans if view not in scan.photos]:
                problems.errors.append(f"Take {take}: the timestamp list has no color_{view} for {some(lacking)}.")
