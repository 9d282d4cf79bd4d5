"""Tests on a few scans that the clouds, poses, cameras and photos describe one room.

The limits have not met the real recordings. So they are wide, and only a fault in most of a take's samples is an error.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..errors import InputError, Problems
from ..manifest import Manifest, is_staff
from ..sources.cameras import Array, Camera
from ..sources.clouds import Cloud
from ..sources.images import read_photo
from ..sources.poses import read_poses
from ..sources.recording import Scan

SAMPLES_PER_TAKE = 5
MIN_FAILURES = 3
GRID = (96, 128)


class Finding(NamedTuple):
    topic: str
    detail: str
    gross: bool = True


def sample(scans: Sequence[Scan]) -> list[Scan]:
    return [scans[i] for i in np.unique(np.linspace(0.1, 0.9, SAMPLES_PER_TAKE) * len(scans) // 1).astype(int)]


def colour_agreement(cloud: Cloud, camera: Camera, photo: Array) -> float:
    """The correlation between the photo and the colours of the points nearest to the camera, on a coarse grid."""
    fractions, visible = camera.locate(cloud.points_m)
    nearest_first = np.argsort(np.linalg.norm(cloud.points_m[visible] - camera.position_m, axis=1))
    fractions, colours = fractions[visible][nearest_first, ::-1], cloud.colours[visible][nearest_first]
    front = np.unique((fractions * GRID).astype(int) @ [GRID[1], 1], return_index=True)[1]
    if len(front) < 100:
        return 0.0
    pictured = photo[tuple((fractions[front] * photo.shape[:2]).astype(int).T)]
    a, b = ((values - values.mean(axis=0)).ravel() for values in (colours[front], pictured))
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-9))


def _room(points_m: Array) -> Iterator[Finding]:
    low, high = np.percentile(points_m, [1, 99], axis=0)
    if abs(low[1]) > 0.5:
        yield Finding("floor", f"the floor is at y = {low[1]:.2f} m, not 0. Is y the upward axis?")
    if not 2 < (across := (high - low)[[0, 2]].max()) < 11 or high[1] - low[1] > 4.5:
        size = f"{across:.3g} m across and {high[1] - low[1]:.3g} m high"
        yield Finding("size", f"the room is {size}. Is the manifest's units_per_metre the right unit?")


def _people(poses: dict[str, Array], points_m: Array) -> Iterator[Finding]:
    feet = [joints[:, 1].min() for name, joints in poses.items() if is_staff(name)]
    if feet and abs(np.median(feet)) > 0.5:
        yield Finding("feet", f"people's feet are at y = {np.median(feet):.2f} m, not on the floor.")
    low, high = points_m.min(axis=0) - 0.5, points_m.max(axis=0) + 0.5
    if poses and not any(((low < joints) & (joints < high)).all() for joints in poses.values()):
        yield Finding("inside", "every pose lies outside the cloud. Do poses and clouds have the same unit and axes?")


def _photos(scan: Scan, cloud: Cloud, views: Sequence[int]) -> Iterator[Finding]:
    for view in views:
        photo = read_photo(scan.photos[view], scan.cameras[view], GRID)
        if (own := colour_agreement(cloud, scan.cameras[view], photo)) < 0.5:
            best, other = max((colour_agreement(cloud, camera, photo), k) for k, camera in scan.cameras.items())
            swapped = best > max(own + 0.25, 0.4)
            hint = f", but agree with camera {other}'s calibration ({best:.2f}). Are they swapped?" if swapped else "."
            if swapped or own < 0.15:
                detail = f"camera {view}'s photos disagree with the cloud's colours (correlation {own:.2f}){hint}"
                yield Finding(f"camera {view}", detail, swapped)


def _findings(scan: Scan, views: Sequence[int], manifest: Manifest) -> list[Finding]:
    try:
        points_m, colours = scan.cloud.read()
        kept = np.flatnonzero(np.isfinite(points_m).all(axis=1))[:: len(points_m) // 60_000 + 1]
        cloud, poses = (
            Cloud(points_m[kept], colours[kept]),
            read_poses(scan.poses, manifest.patient) if scan.poses else {},
        )
        return (
            [*_room(cloud.points_m), *_people(poses, cloud.points_m), *_photos(scan, cloud, views)] if len(kept) else []
        )
    except InputError:
        return []  # Bad files are named by whatever reads them all.


def check_geometry(scans: Sequence[Scan], views: Sequence[int], manifest: Manifest, problems: Problems) -> None:
    """Tests one take."""
    chosen = sample(scans)
    with ThreadPoolExecutor(2) as pool:
        found = [f for findings in pool.map(lambda scan: _findings(scan, views, manifest), chosen) for f in findings]
    counts, gross = Counter(f.topic for f in found), Counter(f.topic for f in found if f.gross)
    for topic, finding in {f.topic: f for f in sorted(found, key=lambda f: f.gross)}.items():
        message = f"Take {scans[0].id.take}, in {counts[topic]} of {len(chosen)} sampled scans: {finding.detail}"
        if gross[topic] >= max(MIN_FAILURES, 0.75 * len(chosen)):
            problems.errors.append(f"{message} If you know better, pass --trust-geometry.")
        elif 2 * counts[topic] > len(chosen):
            problems.warnings.append(message)
