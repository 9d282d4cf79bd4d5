"""Which pose is which `human_N`. 4D-OR counts the poses afresh in each scan; other labels keep a person's number."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....core.errors import Problems
from ....core.manifest import is_staff
from ....core.takes import ScanId
from ...recording import Scan
from .poses import PoseFile, number_staff, posed_staff, read_names

Names = dict[str, str]
"""From the name in a pose file to the one in the labels."""


class _Cast(NamedTuple):
    """The staff of one scan."""

    posed: list[str]
    labelled: frozenset[str]
    roles: Mapping[str, str | None]

    @property
    def lacks_a_pose(self) -> bool:
        return len(self.posed) < len(self.labelled)


def _scan_by_scan(casts: Sequence[_Cast]) -> list[Names]:
    """A missing pose would shift the others' numbers. They are then taken from the nearest scan that has everyone."""
    whole = [(index, cast) for index, cast in enumerate(casts) if cast.labelled and not cast.lacks_a_pose]

    def numbered(index: int, cast: _Cast) -> Names:
        if not cast.lacks_a_pose or not whole or all(map(is_staff, cast.posed)):
            return number_staff(cast.posed)
        _, nearest = min(whole, key=lambda other: (other[1].labelled != cast.labelled, abs(other[0] - index)))
        is_alike = nearest.labelled == cast.labelled and {*cast.posed} <= {*nearest.posed}
        return number_staff(nearest.posed) if is_alike else {}

    return [numbered(*entry) for entry in enumerate(casts)]


def _lasting(casts: Sequence[_Cast]) -> list[Names]:
    """Pairs the people who come and go together. Those whom that cannot tell apart are paired in order."""
    from scipy.optimize import linear_sum_assignment

    sides: list[list[Collection[str]]] = [[cast.posed for cast in casts], [cast.labelled for cast in casts]]
    ours, theirs = (sorted({name for names in side for name in names}) for side in sides)
    has_pose, has_label = (
        np.array([[name in names for names in side] for name in people], np.bool_).reshape(-1, len(casts))
        for people, side in zip((ours, theirs), sides)
    )
    # A pose can stay behind when its person has left, so that weighs less than a label without a pose.
    misfit = (~has_pose[:, None] & has_label).sum(axis=2) * len(casts) + (has_pose[:, None] & ~has_label).sum(axis=2)
    disorder = np.subtract.outer(np.arange(len(ours)), np.arange(len(theirs))) ** 2
    rows, columns = linear_sum_assignment(misfit + disorder / (1 + disorder.sum()))
    return [{ours[row]: theirs[column] for row, column in zip(rows, columns)}] * len(casts)


def _misfit(casts: Sequence[_Cast], names: Sequence[Names]) -> int:
    """Labelled people who get no pose, and poses in another role than their usual one."""
    played: dict[str, Counter[str | None]] = {}
    for cast, own in zip(casts, names):
        for name in cast.posed:
            if (number := own.get(name)) in cast.labelled:
                played.setdefault(name, Counter())[cast.roles.get(number)] += 1
    in_role = sum(roles.pop(None, 0) + max(roles.values(), default=0) for roles in played.values())
    return sum(len(cast.labelled) for cast in casts) - in_role


def _as_stated(cast: _Cast) -> Names:
    """Labels can give the poses' own names in place of roles."""
    stated = {role: number for number, role in cast.roles.items() if role}
    return stated if stated.keys() >= {*cast.posed} and len(stated) == len(cast.roles) else {}


def with_staff_names(
    scans: list[Scan], roles: Mapping[ScanId, Mapping[str, str | None]], patient: str | None
) -> list[Scan]:
    """One take. 4D-OR's rule holds unless the other fits the labels far better."""
    casts: dict[ScanId, _Cast] = {}
    for scan in scans:
        if scan.poses and scan.graph:
            with Problems().collect():  # A bad file is named by whatever reads them all.
                labelled = frozenset(filter(is_staff, scan.graph.entities))
                casts[scan.id] = _Cast(
                    posed_staff(read_names(scan.poses.path), patient), labelled, roles.get(scan.id, {})
                )
    if not casts:
        return scans
    listed = list(casts.values())
    counted = _scan_by_scan(listed)
    lasting = _lasting(listed)
    best = lasting if 2 * _misfit(listed, lasting) < _misfit(listed, counted) else counted
    unusual = {}
    for (scan_id, cast), names in zip(casts.items(), best):
        own = {name: number for name, number in (_as_stated(cast) or names).items() if name in cast.posed}
        if own != number_staff(cast.posed) or cast.lacks_a_pose:
            unusual[scan_id] = own
    return [
        replace(scan, poses=PoseFile(scan.poses.path, patient, unusual[scan.id]))
        if scan.poses and scan.id in unusual
        else scan
        for scan in scans
    ]
