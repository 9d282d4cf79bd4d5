"""Joins label files to the recordings, and refuses labels that do not fit them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..errors import InputError, Problems, some
from ..manifest import SPLITS, Manifest, is_staff, load_manifest, staff_name
from .dataset import MANIFEST_FILE, Dataset
from .labels import LABEL_FILES, WHERE_TO_GET, Labels, find_labels, read_labels
from .poses import number_staff, posed_staff, read_people
from .recording import Scan


def _labelled_staff(scan: Scan) -> set[str]:
    return set(filter(is_staff, scan.graph.entities if scan.graph else ()))


def _posed_staff(scan: Scan, manifest: Manifest) -> list[str]:
    with Problems().collect():  # A bad file is named by whatever reads them all.
        return posed_staff(read_people(scan.poses) if scan.poses else (), manifest.patient)
    return []


def _without_pose(scan: Scan, posed: Sequence[str], names: Mapping[str, str]) -> int:
    return len(_labelled_staff(scan) - {names.get(name) for name in posed})


def _lasting_names(scans: Sequence[Scan], posed: Sequence[Sequence[str]]) -> dict[str, str]:
    """Pairs the people who come and go together. Those whom that cannot tell apart are paired in order."""
    labelled = [_labelled_staff(scan) for scan in scans]
    sides = posed, labelled
    ours, theirs = (sorted({name for names in side for name in names}) for side in sides)
    has_pose, has_label = (
        np.array([[name in names for names in side] for name in people]).reshape(-1, len(scans))
        for people, side in zip((ours, theirs), sides)
    )
    # A pose can stay behind when its person has left, so that weighs less than a label without a pose.
    misfit = (~has_pose[:, None] & has_label).sum(axis=2) * len(scans) + (has_pose[:, None] & ~has_label).sum(axis=2)
    disorder = np.subtract.outer(np.arange(len(ours)), np.arange(len(theirs))) ** 2
    rows, columns = linear_sum_assignment(misfit + disorder / (1 + disorder.sum()))
    return {ours[row]: theirs[column] for row, column in zip(rows, columns)}


def _with_staff_names(scans: list[Scan], manifest: Manifest) -> list[Scan]:
    """Labels may keep one number for each person, and not count afresh in each scan. That shows when someone leaves."""

    def skips_a_number(scan: Scan) -> bool:
        staff = _labelled_staff(scan)
        return staff != set(map(staff_name, range(len(staff))))

    both = [scan for scan in scans if scan.poses and scan.graph]
    telling = ((scan, _posed_staff(scan, manifest)) for scan in both if skips_a_number(scan))
    if not any(_without_pose(scan, posed, number_staff(posed)) for scan, posed in telling):
        return scans
    posed = [_posed_staff(scan, manifest) for scan in both]
    lasting = _lasting_names(both, posed)
    gain = sum(
        _without_pose(scan, own, number_staff(own)) - _without_pose(scan, own, lasting)
        for scan, own in zip(both, posed)
    )
    return [replace(scan, staff_names=lasting) for scan in scans] if gain > 0 else scans


def _check_splits(dataset: Dataset, labels: Labels, problems: Problems) -> None:
    """A take that a file's name holds out is not learnt from, unless the user has moved it there in a manifest."""
    by_name, usual = {name: split for split, name in LABEL_FILES.items()}, load_manifest()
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
    ends, manifest = {scene.take: scene.scan + 1 for scene in labels.graphs}, dataset.manifest
    for file, takes in labels.files.items():
        for take in sorted(takes & dataset.takes.keys()):
            if ends[take] > (scans := len(dataset.takes[take])):
                fault = f"Take {take} has {scans} scans, but its labels in {file} go on to {ends[take]}."
                if ends[take] == manifest.scans.get(take) and not manifest.simulated:
                    problems.warnings.append(f"{fault} Only that first part of the take is used.")
                else:
                    problems.errors.append(f"{fault} Name these recordings' own with --labels, or cut them to fit.")


def with_labels(dataset: Dataset, data: Path, named: Path | None, problems: Problems, required: bool = True) -> Dataset:
    """Joins graphs to the scans that the layout gave none. Only test takes may stay without."""
    if named is not None and not named.exists():
        raise InputError(f"--labels {named} does not exist. {WHERE_TO_GET}")
    source, manifest = named or find_labels(dataset.root, data), dataset.manifest
    labels = read_labels(source, manifest, problems) if source else Labels()
    if source and not named and not source.is_relative_to(data) and labels.simulated != manifest.simulated:
        raise InputError(
            f"The labels in {source} lie near {data}, but only one of the two is simulated. "
            "Name the right labels with --labels."
        )
    _check_splits(dataset, labels, problems)
    _check_lengths(dataset, labels, problems)
    takes, lacking = {}, {}
    for take, scans in dataset.takes.items():
        joined = [scan if scan.graph else replace(scan, graph=labels.graphs.get(scan.id)) for scan in scans]
        takes[take] = _with_staff_names(joined, manifest)
        split, unlabelled = manifest.split_of(take), [scan.id for scan in joined if not scan.graph]
        if split is None:
            problems.errors.append(
                f"Take {take} is in no split of the manifest. Add it to [splits] in a {MANIFEST_FILE}."
            )
        elif len(unlabelled) == len(scans) and split != "test":
            lacking[take] = LABEL_FILES[split]
        elif 0 < len(unlabelled) < len(scans):
            problems.warnings.append(f"Scans without labels are neither trained on nor scored: {some(unlabelled)}.")
    if lacking and required:
        files = " and ".join(sorted(set(lacking.values())))
        problems.errors.append(
            f"No labels for takes {list(lacking)} in {source or dataset.root}: need {files}. {WHERE_TO_GET}"
        )
    marked = manifest.model_copy(update={"simulated": manifest.simulated or labels.simulated})
    return replace(dataset, manifest=marked, takes=takes, label_files=tuple(labels.files))
