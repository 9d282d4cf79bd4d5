"""Boxes for the labelled entities: people's from their joints, furniture's from instance labels."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from ..errors import Problems
from ..graphs import Box, SceneGraph
from ..manifest import Manifest, instance_of, is_staff
from ..sources.cameras import Array, Camera
from ..sources.clouds import Cloud, read_instance_file, read_instances
from ..sources.poses import read_poses
from ..sources.recording import Scan

Source = Literal["the layout's boxes", "joints", "true instance labels", "predicted instance labels"]
NEAR_JOINT_M, BELOW_JOINT_M = 0.22, 0.03
MIN_SUPPORT = 3e-4
"""The share of a cloud that must lie at a joint. Stray readings give less, and a body several times more."""
CLUMP_CELL_M = 0.12
SAMPLE_POINTS = 60_000


def box_source(scan: Scan, name: str, manifest: Manifest) -> Source | None:
    """Where an entity's box will come from, going by which files there are."""
    person = is_staff(name) or name == manifest.patient
    if scan.boxes_view is not None:
        return "the layout's boxes" if scan.graph and scan.graph.entities[name] else None
    is_posed = not is_staff(name) or scan.staff_names is None or name in scan.staff_names.values()
    if person and scan.poses and is_posed:
        return "joints"
    if scan.instances is None or instance_of(name, manifest) is None:
        return None
    if scan.instances_are_true:
        return "true instance labels"
    return None if person else "predicted instance labels"  # Their numbers for people mean nothing.


def bounds(camera: Camera, points_m: Array, trim_percent: float = 0.0) -> Box | None:
    """The box around the points' pixels, cut to the frame. None if no point is in view."""
    pixels, in_front = camera.project(points_m)
    fractions = pixels[in_front] / camera.size_px
    if not ((fractions >= 0) & (fractions < 1)).all(axis=1).any():
        return None
    corners = np.percentile(fractions, [trim_percent, 100 - trim_percent], axis=0)
    x0, y0, x1, y1 = corners.clip(0, 1).ravel().tolist()
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def embodied(poses: Mapping[str, Array], points_m: Array) -> list[str]:
    """The poses that have a body in the cloud. An annotated pose can stay behind when its person has left.

    Most of its highest joints must have points beside or over them that are nearer to it than to any other pose.
    A table next to it or under it has none there.
    """
    if not poses:
        return []
    owners = np.repeat(np.arange(len(poses)), [len(joints_m) for joints_m in poses.values()])
    everyone_m, found = np.concatenate(list(poses.values())), []
    for number, (name, joints_m) in enumerate(poses.items()):
        top_m, near_m = joints_m[np.argsort(-joints_m[:, 1])[: max(1, len(joints_m) // 3)]], points_m
        for axis in 1, 0, 2:
            low, high = top_m[:, axis].min() - NEAR_JOINT_M, top_m[:, axis].max() + NEAR_JOINT_M
            near_m = near_m.compress((low < near_m[:, axis]) & (near_m[:, axis] < high), axis=0)
        near_m = near_m[:: (stride := len(near_m) // 300 + 1)]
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


def outlines(scan: Scan, cloud: Callable[[], Cloud], manifest: Manifest) -> dict[str, Outline]:
    """For the labelled entities that can be located in the room. Reads the cloud only if it must."""
    sources = {name: box_source(scan, name, manifest) for name in (scan.graph.entities if scan.graph else ())}
    found = {}
    if scan.poses and "joints" in sources.values():
        poses = read_poses(scan.poses, manifest.patient, scan.staff_names)
        sample_m = cloud().points_m[:: len(cloud().points_m) // SAMPLE_POINTS + 1].copy()
        found = {name: Outline(poses[name], 0.0) for name in embodied(poses, sample_m)}
    from_labels = [name for name, source in sources.items() if source and source.endswith("instance labels")]
    if scan.instances and from_labels:
        instances = read_instances(scan.instances, cloud())
        for name in from_labels:
            own = np.flatnonzero(instances == instance_of(name, manifest))
            points_m = cloud().points_m.take(own[:: len(own) // 2000 + 1], 0)
            if len(points_m := points_m[np.isfinite(points_m).all(axis=1)]) >= 5:
                found[name] = Outline(without_strays(points_m), 0.5)
    return found


def boxed_graph(scan: Scan, located: dict[str, Outline], view: int) -> SceneGraph | None:
    """The scan's graph, with a box in this view for each entity that can have one."""
    if scan.graph is None or scan.boxes_view == view:
        return scan.graph
    boxes = {name: bounds(scan.cameras[view], *outline) for name, outline in located.items()}
    return replace(scan.graph, entities={name: boxes.get(name) for name in scan.graph.entities})


def unsourced(scan: Scan, view: int, manifest: Manifest) -> list[str]:
    """The entities that may well be in view, but whose boxes no file gives."""
    names = list(scan.graph.entities) if scan.graph else []
    if scan.boxes_view is not None:
        return [] if scan.boxes_view == view else names
    return [name for name in names if box_source(scan, name, manifest) is None]


def inspect_annotations(scan: Scan, points: int | None, problems: Problems) -> None:
    """Names the faults in a scan's poses and instance labels. Reads the cloud only if its `points` do not fit."""
    if scan.poses:
        with problems.collect():
            read_poses(scan.poses, None)
    if scan.instances:
        with problems.collect():
            if points not in (len(read_instance_file(scan.instances)), None):
                read_instances(scan.instances, scan.cloud.read())
