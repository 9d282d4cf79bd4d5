"""Boxes for the labelled entities: as the layout draws them, else from joints, masks or instance labels."""

from collections.abc import Callable
from enum import StrEnum

import numpy as np

from ..core.arrays import Cloud
from ..core.graphs import Box
from ..core.manifest import Manifest, instance_of, is_staff
from ..core.outages import CLOUD
from ..sources.recording import InstanceLabels, Poses, Scan
from ..transforms.boxes import Outline, bounds, poses_with_a_body, without_strays

SAMPLE_POINTS = 60_000


class BoxSource(StrEnum):
    DRAWN = "the layout's boxes"
    JOINTS = "joints"
    MASKS = "masks"
    TRUE_INSTANCES = "true instance labels"
    PREDICTED_INSTANCES = "predicted instance labels"


def _source_in_room(scan: Scan, name: str, manifest: Manifest) -> BoxSource | None:
    if scan.poses and scan.poses.covers(name):
        return BoxSource.JOINTS
    if scan.instances is None or instance_of(name, manifest) is None:
        return None
    if scan.instances.are_true:
        return BoxSource.TRUE_INSTANCES
    is_person = is_staff(name) or name == manifest.patient
    return None if is_person else BoxSource.PREDICTED_INSTANCES  # Their numbers for people mean nothing.


def box_source(scan: Scan, name: str, view: int, manifest: Manifest) -> BoxSource | None:
    """Where an entity's box in a view will come from, going by which files there are."""
    if name in scan.drawn_boxes.get(view, ()):
        return BoxSource.DRAWN
    in_room = _source_in_room(scan, name, manifest) if view in scan.cameras else None
    is_masked = view in scan.masks and name in scan.masks[view].values
    return BoxSource.MASKS if is_masked and in_room is not BoxSource.JOINTS else in_room


def wanted_entities(scan: Scan, manifest: Manifest) -> list[str]:
    """Those whose boxes are learnt. Where the labels list no entities, any may be in view."""
    if scan.graph is None:
        return []
    return list(manifest.entities if manifest.rules.related_only else scan.graph.entities)


def _joint_outlines(poses: Poses, cloud: Cloud | None) -> dict[str, Outline]:
    joints_m = poses.read()
    names = list(joints_m)
    if cloud:
        names = poses_with_a_body(joints_m, cloud.points_m[:: len(cloud.points_m) // SAMPLE_POINTS + 1].copy())
    return {name: Outline(joints_m[name], 0.0) for name in names}


def _instance_outlines(labels: InstanceLabels, cloud: Cloud, numbers: dict[str, int | None]) -> dict[str, Outline]:
    instances = labels.read(cloud)
    found = {}
    for name, number in numbers.items():
        own = np.flatnonzero(instances == number)
        points_m = cloud.points_m.take(own[:: len(own) // 2000 + 1], 0)
        points_m = points_m[np.isfinite(points_m).all(axis=1)]
        if len(points_m) >= 5:
            found[name] = Outline(without_strays(points_m), 0.5)
    return found


def outlines(scan: Scan, read_cloud: Callable[[], Cloud | None], manifest: Manifest) -> dict[str, Outline]:
    """For the labelled entities that can be located in the room. Reads the cloud only if it must."""
    sources = {name: _source_in_room(scan, name, manifest) for name in wanted_entities(scan, manifest)}
    found = {}
    if scan.poses and BoxSource.JOINTS in sources.values():
        found = _joint_outlines(scan.poses, None if CLOUD in scan.lacks else read_cloud())
    from_labels = BoxSource.TRUE_INSTANCES, BoxSource.PREDICTED_INSTANCES
    numbers = {name: instance_of(name, manifest) for name, source in sources.items() if source in from_labels}
    if scan.instances and numbers and (cloud := read_cloud()):
        found |= _instance_outlines(scan.instances, cloud, numbers)
    return found


def boxes_in_view(scan: Scan, located: dict[str, Outline], view: int, manifest: Manifest) -> dict[str, Box | None]:
    """Of the `wanted_entities` that have a source. One that has none may well be in view."""
    sources = {name: box_source(scan, name, view, manifest) for name in wanted_entities(scan, manifest)}
    masked = scan.masks[view].boxes() if BoxSource.MASKS in sources.values() else {}
    boxes = {}
    for name, source in sources.items():
        if source is BoxSource.DRAWN:
            boxes[name] = scan.drawn_boxes[view][name]
        elif source is BoxSource.MASKS:
            boxes[name] = masked[name]
        elif source:
            boxes[name] = bounds(scan.cameras[view], *located[name]) if name in located else None
    return boxes
