"""Tests that a cloud, poses, cameras, photos and labels describe one room: on a few scans of a take, or on a stream.

The limits have not met the real recordings. So they are wide, and only a fault in most of a take's samples is an error.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Cloud
from ..core.cameras import Camera
from ..core.errors import InputError, Problems
from ..core.manifest import is_staff
from . import registration
from .clouds import DepthMaps
from .images import read_depth_mm, read_photo
from .recording import Scan

SAMPLES_PER_TAKE = 5
SAMPLE_POINTS = 20_000
GRID = (96, 128)
AGREES, DISAGREES = 0.5, 0.15
"""Correlations between a photo and the cloud's colours."""
MIN_REGISTRATION_GAIN = 1.1
TURNS = {"upside down": (slice(None, None, -1),) * 2, "mirrored": (slice(None), slice(None, None, -1))}
WARPS = {
    "has x the other way": (-1, 1, 1),
    "has z the other way": (1, 1, -1),
    "is turned by half a turn": (-1, 1, -1),
    "is twice its size": (2, 2, 2),
    "is half its size": (0.5, 0.5, 0.5),
}


class Finding(NamedTuple):
    topic: str
    detail: str
    gross: bool = True


class VisiblePoints(NamedTuple):
    """The points that a camera sees: for each cell of a coarse grid, the nearest."""

    fractions: Array
    """y and x"""
    colours: Array

    @classmethod
    def by(cls, camera: Camera, cloud: Cloud) -> "VisiblePoints":
        fractions, visible = camera.locate(cloud.points_m)
        inside = np.flatnonzero(visible)
        inside = inside[np.argsort(np.linalg.norm(cloud.points_m[inside] - camera.position_m, axis=1))]
        cells = (fractions[inside, ::-1] * GRID).astype(int) @ [GRID[1], 1]
        front = inside[np.unique(cells, return_index=True)[1]]
        return cls(fractions[front, ::-1], cloud.colours[front])

    def agreement(self, photo: Array, mix: Array | None = None) -> float:
        """The correlation of their colours with the photo's, or of one `mix` of the channels."""
        if len(self.colours) < 100:
            return 0.0
        pictured = photo[tuple((self.fractions * photo.shape[:2]).astype(int).T)]
        sides = (self.colours, pictured) if mix is None else (self.colours @ mix, pictured @ mix)
        a, b = ((values - values.mean(axis=0)).ravel() for values in sides)
        return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-9))


def spread_sample(scans: Sequence[Scan]) -> list[Scan]:
    return [scans[i] for i in np.unique(np.linspace(0.1, 0.9, SAMPLES_PER_TAKE) * len(scans) // 1).astype(int)]


def thinned(cloud: Cloud, points: int = SAMPLE_POINTS) -> Cloud:
    """About so many of its finite points."""
    points_m, colours = (array[:: len(array) // points + 1] for array in cloud)
    finite = np.isfinite(points_m).all(axis=1)
    return Cloud(points_m[finite], colours[finite])


def room_findings(points_m: Array, about_units: str) -> Iterator[Finding]:
    """Readings far from the rest, as through a door, do not count."""
    distances_m = np.abs(points_m - np.median(points_m, axis=0)).max(axis=1)
    low, high = np.percentile(points_m[distances_m <= 5 * np.median(distances_m)], [1, 99], axis=0)
    across = (high - low)[[0, 2]].max()
    height = high[1] - low[1]
    if abs(low[1]) > 0.5:
        yield Finding("floor", f"the floor is at y = {low[1]:.2f} m, not 0. Is y the upward axis?")
    if not 2 < across < 11 or height > 4.5:
        yield Finding("size", f"the room is {across:.3g} m across and {height:.3g} m high. {about_units}")


def photo_findings(cloud: Cloud, photos: Mapping[int, Array], cameras: Mapping[int, Camera]) -> Iterator[Finding]:
    """A cloud's colours may mean nothing. So a photo is surely wrong only if something else agrees with them."""
    seen = {view: VisiblePoints.by(cameras[view], cloud) for view in photos}
    own = {view: seen[view].agreement(photo) for view, photo in photos.items()}
    for view, photo in photos.items():
        topic = f"camera {view}"
        if seen[view].agreement(photo, np.array([1, 0, -1])) < -0.3 and seen[view].agreement(photo[..., ::-1]) > AGREES:
            yield Finding(topic, f"{topic}'s photos have the cloud's red and blue swapped. Both must be RGB, not BGR.")
        elif own[view] < AGREES:
            guesses = {f"if they are {name}": seen[view].agreement(photo[turn]) for name, turn in TURNS.items()}
            for other, camera in cameras.items():
                guesses[f"with camera {other}'s calibration"] = VisiblePoints.by(camera, cloud).agreement(photo)
            for name, factors in WARPS.items():
                warped = Cloud(cloud.points_m * factors, cloud.colours)
                guesses[f"with a cloud that {name}"] = VisiblePoints.by(cameras[view], warped).agreement(photo)
            guess = max(guesses, key=guesses.__getitem__)
            detail = f"{topic}'s photos disagree with the cloud's colours (correlation {own[view]:.2f})"
            if guesses[guess] > max(own[view] + 0.25, 0.4):
                yield Finding(topic, f"{detail}, but agree {guess} ({guesses[guess]:.2f}).")
            elif own[view] < DISAGREES:
                yield Finding(topic, f"{detail}. Is its calibration right?", gross=max(own.values()) > AGREES)


def _people(poses: dict[str, Array], points_m: Array) -> Iterator[Finding]:
    feet = [joints[:, 1].min() for name, joints in poses.items() if is_staff(name)]
    if feet and abs(np.median(feet)) > 0.5:
        yield Finding("feet", f"people's feet are at y = {np.median(feet):.2f} m, not on the floor.")
    low = points_m.min(axis=0) - 0.5
    high = points_m.max(axis=0) + 0.5
    if poses and not any(((low < joints) & (joints < high)).all() for joints in poses.values()):
        yield Finding("inside", "every pose lies outside the cloud. Do poses and clouds have the same unit and axes?")


def _depth(maps: DepthMaps) -> Iterator[Finding]:
    for view in maps.views:
        photo = read_photo(view.photo, view.camera, (0, registration.WIDTH_PX))
        depth_mm = read_depth_mm(view.depth, view.camera)
        if not depth_mm.any():
            yield Finding(f"depth of {view.camera}", f"depth maps such as {view.depth} hold no reading.")
            continue
        misfit = registration.misfit(depth_mm, photo)
        if misfit and misfit.gain > MIN_REGISTRATION_GAIN:
            yield Finding(
                f"depth of {view.camera}",
                f"the edges in depth maps such as {view.depth} lie {misfit.offset:.0%} of the width from the photo's. "
                "Register the depth to the colour camera, as the sensor's SDK does.",
            )


def _findings(scan: Scan, views: Sequence[int]) -> list[Finding]:
    if scan.cloud is None:
        return []
    try:
        cloud = thinned(scan.cloud.read())
        poses = scan.poses.read_everyone() if scan.poses else {}
        photos = {view: scan.read_photo(view, GRID) for view in views}
        found = list(_depth(scan.cloud)) if isinstance(scan.cloud, DepthMaps) else []
    except InputError:
        return []  # Bad files are named by whatever reads them all.
    if not len(cloud.points_m):
        return found
    about_units = (
        "Is the depth in millimetres, and the calibration in metres?"
        if isinstance(scan.cloud, DepthMaps)
        else "Is the manifest's units_per_metre the right unit?"
    )
    found += [*room_findings(cloud.points_m, about_units), *_people(poses, cloud.points_m)]
    return found + list(photo_findings(cloud, photos, scan.cameras))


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
            "more staff than the poses. Are they this take's labels? If you know better, pass --trust-geometry."
        )


def check_geometry(scans: Sequence[Scan], views: Sequence[int], problems: Problems) -> None:
    """Tests one take."""
    _check_head_counts(scans, problems)
    chosen = spread_sample(scans)
    with ThreadPoolExecutor(2) as pool:
        found = [f for findings in pool.map(lambda scan: _findings(scan, views), chosen) for f in findings]
    counts = Counter(f.topic for f in found)
    gross = Counter(f.topic for f in found if f.gross)
    for topic, finding in {f.topic: f for f in sorted(found, key=lambda f: f.gross)}.items():
        message = f"Take {scans[0].id.take}, in {counts[topic]} of {len(chosen)} sampled scans: {finding.detail}"
        if 2 * gross[topic] > len(chosen):
            problems.errors.append(f"{message} If you know better, pass --trust-geometry.")
        elif gross[topic] > 1 or 2 * counts[topic] > len(chosen):
            problems.warnings.append(message)
