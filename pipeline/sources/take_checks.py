"""The geometry tests, on a few scans of each take.

The limits have not met the real recordings. So they are wide, and only a fault in most of a take's samples is an error.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, Problems
from ..core.manifest import Manifest, Trust, is_staff, skipped_tests
from ..core.outages import CLOUD
from ..core.room import GEOMETRY_TESTS, GeometryTest, Room
from . import registration
from .clouds import DepthMaps, DepthView
from .geometry import GRID, Finding, overlap_findings, photo_findings, room_findings, thinned
from .photos import read_source
from .recording import Scan
from .video import keeping_videos_open

SAMPLES_PER_TAKE = 5
MIN_REGISTRATION_GAIN = 1.1


def spread_sample(scans: Sequence[Scan]) -> list[Scan]:
    return [scans[i] for i in np.unique(np.linspace(0.1, 0.9, SAMPLES_PER_TAKE) * len(scans) // 1).astype(int)]


def _overruling(test: GeometryTest) -> str:
    return f"If you know better, pass --skip-test {test}, or --trust-geometry to skip them all."


def _people(poses: dict[str, Array], points_m: Array) -> Iterator[Finding]:
    feet = [joints[:, 1].min() for name, joints in poses.items() if is_staff(name)]
    if feet and abs(np.median(feet)) > 0.5:
        yield Finding("feet", f"people's feet are at y = {np.median(feet):.2f} m, not on the floor.")
    low = points_m.min(axis=0) - 0.5
    high = points_m.max(axis=0) + 0.5
    if poses and not any(((low < joints) & (joints < high)).all() for joints in poses.values()):
        yield Finding("poses", "every pose lies outside the cloud. Do poses and clouds have the same unit and axes?")


def _check_head_counts(scans: Sequence[Scan], problems: Problems) -> None:
    """Whoever is labelled has a pose, if poses are there at all. Another take's labels break that."""
    both = [scan for scan in scans if scan.poses and scan.graph]
    if len(both) < SAMPLES_PER_TAKE:
        return
    tried = both[:: len(both) // 40 + 1]
    unfit = []
    for scan in tried:
        with Problems().collect():
            assert scan.poses and scan.graph
            if sum(map(is_staff, scan.graph.entities)) > sum(map(is_staff, scan.poses.read_everyone())):
                unfit.append(scan.id)
    if 2 * len(unfit) > len(tried):
        problems.errors.append(
            f"Take {unfit[0].take}, in {len(unfit)} of {len(tried)} sampled scans, such as {unfit[0]}: the labels have "
            f"more staff than the poses. Are they this take's labels? {_overruling('labels')}"
        )


def _registration(view: DepthView, depth_m: Array) -> Iterator[Finding]:
    topic = f"depth of {view.sensor.camera}"
    if not depth_m.any():
        yield Finding("depth", f"depth maps such as {view.depth} hold no reading.", topic)
    elif view.photo and view.sensor.own_camera is None:
        photo = read_source(view.photo, view.sensor.camera, (0, registration.WIDTH_PX))
        misfit = registration.misfit(1000 * depth_m, photo)
        if misfit and misfit.gain > MIN_REGISTRATION_GAIN:
            yield Finding(
                "depth",
                f"the edges in depth maps such as {view.depth} lie {misfit.offset:.0%} of the width from the photo's. "
                "Register the depth to the colour camera, as the sensor's SDK does, or calibrate it apart.",
                topic,
            )


def _depth(maps: DepthMaps, about_units: str) -> Iterator[Finding]:
    readings = [(view.sensor, view.read_steps()) for view in maps.views]
    for view, (sensor, steps) in zip(maps.views, readings):
        yield from _registration(view, sensor.metres(steps))
    yield from overlap_findings(readings, about_units)


def _findings(scan: Scan, views: Sequence[int], manifest: Manifest) -> list[Finding]:
    if scan.cloud is None:
        return []
    about_units = "Is the manifest's units_per_metre the right unit?"
    if isinstance(scan.cloud, DepthMaps):
        about_units = "Is the depth in millimetres, and the calibration in metres?"
        if manifest.room != Room() and not manifest.built_in:
            about_units = "Are the manifest's units_per_metre and room.depth_step_m right?"
    try:
        cloud = thinned(scan.cloud.read())
        poses = scan.poses.read_everyone() if scan.poses else {}
        photos = {view: scan.read_photo(view, GRID) for view in views if view not in scan.lacks}
        found = list(_depth(scan.cloud, about_units)) if isinstance(scan.cloud, DepthMaps) else []
    except InputError:
        return []  # Bad files are named by whatever reads them all.
    if not len(cloud.points_m):
        return found
    found += [*room_findings(cloud.points_m, about_units, manifest.room.size_m), *_people(poses, cloud.points_m)]
    return found + list(photo_findings(cloud, photos, scan.cameras))


def _sampled_findings(chosen: Sequence[Scan], views: Sequence[int], manifest: Manifest) -> list[Finding]:
    test = partial(_findings, views=views, manifest=manifest)
    if chosen[0].video_frames():
        with keeping_videos_open():
            return list(chain.from_iterable(map(test, chosen)))
    with ThreadPoolExecutor(2) as pool:
        return list(chain.from_iterable(pool.map(test, chosen)))


def check_geometry(
    scans: Sequence[Scan], views: Sequence[int], manifest: Manifest, problems: Problems, trust: Trust = False
) -> None:
    """Tests one take."""
    skipped = skipped_tests(trust, manifest)
    if skipped.issuperset(GEOMETRY_TESTS):
        return
    if "labels" not in skipped:
        _check_head_counts(scans, problems)
    clouded = [scan for scan in scans if scan.cloud]
    own = [scan for scan in clouded if CLOUD not in scan.lacks]
    chosen = spread_sample([scan for scan in own if not scan.lacks] or own or clouded or scans)
    by_topic: dict[tuple[str, str], list[Finding]] = {}
    for finding in _sampled_findings(chosen, views, manifest):
        if finding.test not in skipped:
            by_topic.setdefault((finding.test, finding.topic), []).append(finding)
    for findings in by_topic.values():
        gross = [finding for finding in findings if finding.gross]
        shown = (gross or findings)[-1]
        message = f"Take {scans[0].id.take}, in {len(findings)} of {len(chosen)} sampled scans: {shown.detail}"
        if 2 * len(gross) > len(chosen):
            problems.errors.append(f"{message} {_overruling(shown.test)}")
        elif len(gross) > 1 or 2 * len(findings) > len(chosen):
            problems.warnings.append(message)
