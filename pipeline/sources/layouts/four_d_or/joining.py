"""Joins label files to the recordings, and refuses labels that do not fit them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ....core.errors import Problems
from ....core.manifest import SPLITS, Manifest, load_manifest
from ...dataset import MANIFEST_FILE, Dataset
from ...label_files import LABEL_FILES, Labels, begins_with_key, labels_for
from ...masks import MaskFile
from ...recording import Scan
from .identities import with_staff_names
from .labels import WHERE_TO_GET, read_labels
from .phases import annotations_of

LABEL_ADVICE = f"They belong in {LABEL_FILES['train']} and {LABEL_FILES['val']}. {WHERE_TO_GET}"


def _check_splits(dataset: Dataset, labels: Labels, problems: Problems) -> None:
    """A take that a file's name holds out is not learnt from, unless the user has moved it there in a manifest."""
    by_name = {name: split for split, name in LABEL_FILES.items()}
    usual = load_manifest()
    for file, takes in labels.files.items():
        named = by_name.get(file.name.lower(), "train")
        for take in sorted(takes & dataset.takes.keys()):
            split = dataset.manifest.split_of(take)
            if split and SPLITS.index(split) < SPLITS.index(named) and split == usual.split_of(take):
                problems.errors.append(
                    f"Take {take} is in {file}, but the manifest has it in the {split} split, as 4D-OR does. Give your "
                    f"own [splits] in a {MANIFEST_FILE}, or move its labels to {LABEL_FILES[split]}."
                )


def _check_lengths(dataset: Dataset, labels: Labels, problems: Problems) -> None:
    """Labels may go on only where the manifest knows the take to be that long: it is then a part of a download."""
    ends = {scan.take: scan.number + 1 for scan in labels.graphs}
    manifest = dataset.manifest
    for file, takes in labels.files.items():
        for take in sorted(takes & dataset.takes.keys()):
            scans = len(dataset.takes[take])
            if ends[take] > scans:
                fault = f"Take {take} has {scans} scans, but its labels in {file} go on to {ends[take]}."
                if ends[take] == manifest.scans.get(take) and not manifest.simulated:
                    problems.warnings.append(f"{fault} Only that first part of the take is used.")
                else:
                    problems.errors.append(f"{fault} Name these recordings' own with --labels, or cut them to fit.")


def _with_staff_masks(scan: Scan, roles: Mapping[str, str | None], manifest: Manifest) -> Scan:
    """Masks know people by their roles, so two who share one get no box from them."""
    if not scan.masks or manifest.staff is None:
        return scan
    counts = Counter(roles.values())
    by_role = manifest.staff.masks
    staff = {name: by_role[role] for name, role in roles.items() if role in by_role and counts[role] == 1}
    return replace(
        scan, masks={view: MaskFile(mask.path, {**mask.values, **staff}) for view, mask in scan.masks.items()}
    )


def attach_labels(dataset: Dataset, named: Path | None, problems: Problems) -> Dataset:
    """From the `named` file or folder, or else from those near the recordings. Scans that have a graph keep it."""
    manifest = dataset.manifest
    labels = labels_for(
        dataset, named, read_labels, lambda file: not begins_with_key(file, "take_name"), WHERE_TO_GET, problems
    )
    _check_splits(dataset, labels, problems)
    _check_lengths(dataset, labels, problems)
    takes = {}
    for take, scans in dataset.takes.items():
        joined = [scan if scan.graph else replace(scan, graph=labels.graphs.get(scan.id)) for scan in scans]
        joined = [_with_staff_masks(scan, labels.roles.get(scan.id, {}), manifest) for scan in joined]
        takes[take] = with_staff_names(joined, labels.roles, manifest.patient)
    marked = manifest.model_copy(update={"simulated": manifest.simulated or labels.simulated})
    with problems.collect():
        dataset = replace(dataset, annotations=annotations_of(labels))
    return replace(dataset, manifest=marked, takes=takes, label_files=tuple(labels.files))
