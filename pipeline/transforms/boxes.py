"""From points in the room to boxes in a view."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from ..core.arrays import Array
from ..core.cameras import Camera
from ..core.graphs import Box

NEAR_JOINT_M, BELOW_JOINT_M = 0.22, 0.03
MIN_SUPPORT = 3e-4
"""The share of a cloud that must lie at a joint. Stray readings give less, and a body several times more."""
CLUMP_CELL_M = 0.12


def bounds(camera: Camera, points_m: Array, trim_percent: float = 0.0) -> Box | None:
    """The box around the points' pixels, cut to the frame. None if no point is in view."""
    pixels, in_front = camera.project(points_m)
    fractions = pixels[in_front] / camera.size_px
    if not ((fractions >= 0) & (fractions < 1)).all(axis=1).any():
        return None
    corners = np.percentile(fractions, [trim_percent, 100 - trim_percent], axis=0)
    x0, y0, x1, y1 = corners.clip(0, 1).ravel().tolist()
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def poses_with_a_body(poses: Mapping[str, Array], points_m: Array) -> list[str]:
    """The poses that have a body in the cloud. An annotated pose can stay behind when its person has left.

    Most of its highest joints must have points beside or over them that are nearer to it than to any other pose.
    A table next to it or under it has none there.
    """
    if not poses:
        return []
    owners = np.repeat(np.arange(len(poses)), [len(joints_m) for joints_m in poses.values()])
    everyone_m = np.concatenate(list(poses.values()))
    found = []
    for number, (name, joints_m) in enumerate(poses.items()):
        top_m = joints_m[np.argsort(-joints_m[:, 1])[: max(1, len(joints_m) // 3)]]
        near_m = points_m
        for axis in 1, 0, 2:
            low = top_m[:, axis].min() - NEAR_JOINT_M
            high = top_m[:, axis].max() + NEAR_JOINT_M
            near_m = near_m.compress((low < near_m[:, axis]) & (near_m[:, axis] < high), axis=0)
        stride = len(near_m) // 300 + 1
        near_m = near_m[::stride]
        own_m = near_m[owners[cdist(near_m, everyone_m).argmin(axis=1)] == number]
        supports = (cdist(top_m, own_m) < NEAR_JOINT_M) & (own_m[:, 1] > top_m[:, 1:2] - BELOW_JOINT_M)
        if (stride * supports.sum(axis=1) > MIN_SUPPORT * len(points_m)).mean() > 0.5:
            found.append(name)
    return found


def without_strays(points_m: Array) -> Array:
    """Keeps the largest clump of points, and any other with at least a quarter as many."""
    from_middle_m = np.abs(points_m - np.quantile(points_m, 0.5, axis=0, method="lower")).max(axis=1)
    points_m = points_m[from_middle_m <= from_middle_m.min() + 3]
    cells = tuple(((points_m - points_m.min(axis=0)) / CLUMP_CELL_M).astype(int).T)
    occupied = np.zeros([axis.max() + 1 for axis in cells], bool)
    occupied[cells] = True
    clumps = ndimage.label(occupied, np.ones((3, 3, 3)))[0][cells]
    sizes = np.bincount(clumps)
    return np.asarray(points_m[4 * sizes[clumps] >= sizes.max()])


class Outline(NamedTuple):
    """The points that an entity's box is drawn around, in any view."""

    points_m: Array
    trim_percent: float
