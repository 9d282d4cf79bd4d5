"""Joins label files to the recordings, and refuses labels that do not fit them."""

from dataclasses import replace
from pathlib import Path

from ....core.errors import InputError, Problems
from ....core.manifest import SPLITS, load_manifest
from ...dataset import MANIFEST_FILE, Dataset
from .identities import with_staff_names
from .labels import LABEL_FILES, WHERE_TO_GET, Labels, find_labels, read_labels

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


def attach_labels(dataset: Dataset, named: Path | None, problems: Problems) -> Dataset:
    """From the `named` file or folder, or else from those near the recordings. Scans that have a graph keep it."""
    data = dataset.named_folder
    if named is not None and not named.exists():
        raise InputError(f"--labels {named} does not exist. {WHERE_TO_GET}")
    source = named or find_labels(dataset.root, data)
    manifest = dataset.manifest
    labels = read_labels(source, manifest, problems) if source else Labels()
    if source and not named and not source.is_relative_to(data) and labels.simulated != manifest.simulated:
        raise InputError(
            f"The labels in {source} lie near {data}, but only one of the two is simulated. "
            "Name the right labels with --labels."
        )
    _check_splits(dataset, labels, problems)
    _check_lengths(dataset, labels, problems)
    takes = {}
    for take, scans in dataset.takes.items():
        joined = [scan if scan.graph else replace(scan, graph=labels.graphs.get(scan.id)) for scan in scans]
        takes[take] = with_staff_names(joined, labels.roles, manifest.patient)
    marked = manifest.model_copy(update={"simulated": manifest.simulated or labels.simulated})
    return replace(dataset, manifest=marked, takes=takes, label_files=tuple(labels.files))
