"""Finds the recordings under a user's folder, whatever their layout."""

import os
import pkgutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from itertools import pairwise, product
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.config import PrepareSettings
from ..core.errors import InputError, Problems, short_list
from ..core.graphs import Annotations
from ..core.manifest import SPLITS, Manifest, load_manifest
from ..core.outages import CLOUD
from ..core.rules import Rules
from ..core.takes import take_named
from ..core.timing import Timeline
from . import layouts
from .folders import Folder
from .recording import Scan, Takes

MANIFEST_FILE = "manifest.toml"
SIMULATED_FILE = "SIMULATED.txt"


@dataclass(frozen=True)
class Dataset:
    root: Path
    """The folder that holds the takes."""
    named_folder: Path
    """The one that the user named: `root`, or one a little above it."""
    layout: ModuleType
    manifest: Manifest
    takes: Takes
    manifest_file: Path | None = None
    label_files: tuple[Path, ...] = ()
    annotations: Annotations = field(default_factory=Annotations)

    @cached_property
    def has_clouds(self) -> bool:
        """Also if they would, but for scans that lack some sensors."""
        return any(scan.cloud or (scan.reduced and self.manifest.room.use_depth) for scan in self.scans())

    def room_settings(self) -> dict[str, Any]:
        """Those that follow from the recordings, by dotted name."""
        return self.layout.room_settings(self) if self.takes and hasattr(self.layout, "room_settings") else {}

    def timeline(self) -> Timeline:
        times_s, ids, cuts = {}, {}, {}
        for take, scans in self.takes.items():
            times_s[take] = [scan.time_s for scan in scans]
            if any(scan.id != (take, place, 0) for place, scan in enumerate(scans)):
                ids[take] = [scan.id for scan in scans]
            steps = enumerate(pairwise(scans), start=1)
            cuts[take] = {place for place, (before, scan) in steps if before.reduced != scan.reduced}
        return Timeline(self.manifest.interval_s, times_s, ids, cuts, self.manifest.rules.holds_s)

    def describe(self) -> list[str]:
        """Where the labels and the splits come from."""
        held = {split: [take for take in self.takes if self.manifest.split_of(take) == split] for split in SPLITS}
        return [
            f"Labels: {short_list(self.label_files, 3) or 'no separate label file'}.",
            f"Manifest: {self.manifest_file or f'built in, for {self.manifest.name}'}.",
            f"Splits: {'; '.join(f'{split} {short_list(takes, 20)}' for split, takes in held.items() if takes)}.",
        ]

    def scans(self) -> Iterator[Scan]:
        return (scan for scans in self.takes.values() for scan in scans)

    def numbered(self) -> Takes:
        """Without the scans that only fill windows."""
        return {take: [scan for scan in scans if not scan.id.offset] for take, scans in self.takes.items()}


def _folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX")))


def all_layouts() -> list[ModuleType]:
    return [import_module(f"{layouts.__name__}.{module.name}") for module in pkgutil.iter_modules(layouts.__path__)]


def _searches(data: Path) -> Iterator[tuple[bool, list[Path]]]:
    """In turn: whether the layouts of last resort are tried, and on which folders."""
    children = _folders(data)
    yield from product((False, True), ([data], children))
    yield False, [folder for child in children if os.access(child, os.R_OK) for folder in _folders(child)]


def locate_recordings(data: Path) -> tuple[Path, ModuleType]:
    """The folder that holds the takes, which archives often put a level or two down, and the module that reads it."""
    if not data.is_dir():
        raise InputError(
            f"There is no folder {data}. Name the recordings with --data (DATA= for make), "
            "or write a simulated one with `tritemp simulate DIR`."
        )
    readers = all_layouts()
    for is_last_resort, level in _searches(data):
        tried = [reader for reader in readers if getattr(reader, "IS_LAST_RESORT", False) == is_last_resort]
        found = [(folder, reader) for folder in level for reader in tried if reader.recognise(folder)]
        if len(found) > 1:
            raise InputError(f"{data} holds several datasets: {short_list(folder for folder, _ in found)}. Name one.")
        if found:
            return found[0]
    raise InputError(f"{data} holds no recordings. Expected {', or '.join(reader.LOOKS_LIKE for reader in readers)}.")


def _under_proper_names(takes: Takes, root: Path) -> Takes:
    """In order, and named as a cache or a manifest would read them back."""
    proper: Takes = {}
    for name, scans in takes.items():
        try:
            take = take_named(name)
        except ValueError as error:
            raise InputError(f"{root}: {error}.") from None
        if take in proper:
            raise InputError(f"{root} holds two takes that are both number {take}. Rename one.")
        proper[take] = scans if type(name) is type(take) else [replace(s, id=s.id._replace(take=take)) for s in scans]
    return dict(sorted(proper.items()))


def _for_other_recordings(manifest: Manifest) -> Manifest:
    room = manifest.room.model_copy(update={"views": (), "take_offsets_s": {}})
    return manifest.model_copy(update={"simulated": False, "room": room, "rules": Rules()})


def open_dataset(
    data: Path,
    problems: Problems,
    manifest_file: Path | None = None,
    default: Manifest | None = None,
    past_scans: int = PrepareSettings().past_scans,
) -> Dataset:
    """The manifest is the one given, else the one beside the takes, the layout's own, `default` or 4D-OR's."""
    data = data.absolute()
    root, layout = locate_recordings(data)
    file = manifest_file or Folder(root).find(MANIFEST_FILE) or Folder(data).find(MANIFEST_FILE)
    named = file or getattr(layout, "MANIFEST", None)
    manifest = load_manifest(named) if named or default is None else _for_other_recordings(default)
    manifest = manifest.model_copy(update={"simulated": manifest.simulated or (root / SIMULATED_FILE).exists()})
    options = {"past_scans": past_scans} if getattr(layout, "IS_SPARSE", False) else {}
    takes = _under_proper_names(layout.read(root, manifest, problems, **options), root)
    return Dataset(root, data, layout, manifest, takes, file)


def _check_labels(dataset: Dataset, problems: Problems, required: bool) -> None:
    bare = []
    for take, scans in dataset.numbered().items():
        split = dataset.manifest.split_of(take)
        unlabelled = [scan.id for scan in scans if not scan.graph]
        if split is None:
            problems.errors.append(
                f"Take {take} is in no split of the manifest. Add it to [splits] in a {MANIFEST_FILE}."
            )
        elif len(unlabelled) == len(scans) and split != "test":
            bare.append(take)
        elif 0 < len(unlabelled) < len(scans):
            problems.warnings.append(
                f"Scans without labels are neither trained on nor scored: {short_list(unlabelled)}."
            )
    if bare and required:
        place = short_list(dataset.label_files) or dataset.root
        advice = getattr(dataset.layout, "LABEL_ADVICE", "Only test takes may be without.")
        problems.errors.append(f"No labels for takes {bare} in {place}. {advice}")


def with_labels(dataset: Dataset, named: Path | None, problems: Problems, required: bool = True) -> Dataset:
    """As its layout finds them. If they are `required`, only test takes may stay without."""
    earlier_faults = len(problems.errors)
    if hasattr(dataset.layout, "attach_labels"):
        dataset = dataset.layout.attach_labels(dataset, named, problems)
    elif named:
        raise InputError(f"The recordings in {dataset.root} have their labels with them. Leave --labels out.")
    _check_labels(dataset, problems, required and len(problems.errors) == earlier_faults)
    return dataset


def check_views(dataset: Dataset, views: Sequence[int], problems: Problems) -> None:
    """Each scan that is not `reduced` needs these photos, and if any has a cloud, one too and its calibration."""
    file = getattr(dataset.layout, "CALIBRATION_FILE", None)
    for take, listed in dataset.numbered().items():
        for lack, count in Counter(scan.reduced for scan in listed if scan.reduced).items():
            problems.warnings.append(f"In take {take}, {count:,} of {len(listed):,} scans have {lack}.")
        scans = [scan for scan in listed if not scan.reduced]
        if dataset.has_clouds and (
            cloudless := [scan.id for scan in scans if not scan.cloud and CLOUD not in scan.lacks]
        ):
            problems.errors.append(f"Other scans have a cloud, but not {short_list(cloudless)}.")
        for view in views if scans else ():
            if dataset.has_clouds and view not in scans[0].cameras:
                hint = f" ({file.format(view)})" if file else ""
                problems.errors.append(f"Take {take} has no usable calibration for camera {view}{hint}.")
            if unseen := [scan.id for scan in scans if view not in {*scan.photos, *scan.lacks}]:
                problems.errors.append(f"Take {take} lists no photo from camera {view} for {short_list(unseen)}.")
