"""Tests that a cloud, depth maps, cameras and photos describe one room."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Cloud
from ..core.cameras import Camera
from ..core.room import GeometryTest
from .clouds import DepthSensor, without_colours

SAMPLE_POINTS = 20_000
GRID = (96, 128)
AGREES, DISAGREES = 0.5, 0.15
"""Correlations between a photo and the cloud's colours."""
OVERLAP_POINTS = 4000
OVERLAP_M = 0.1
MIN_OVERLAP_SHARE = 0.1
TURNS = {"upside down": (slice(None, None, -1),) * 2, "mirrored": (slice(None), slice(None, None, -1))}
WARPS = {
    "has x the other way": (-1, 1, 1),
    "has z the other way": (1, 1, -1),
    "is turned by half a turn": (-1, 1, -1),
    "is twice its size": (2, 2, 2),
    "is half its size": (0.5, 0.5, 0.5),
}


class Finding(NamedTuple):
    test: GeometryTest
    detail: str
    topic: str = ""
    """Which camera it is about."""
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


def thinned(cloud: Cloud, points: int = SAMPLE_POINTS) -> Cloud:
    """About so many of its finite points."""
    points_m, colours = (array[:: len(array) // points + 1] for array in cloud)
    finite = np.isfinite(points_m).all(axis=1)
    return Cloud(points_m[finite], colours[finite])


def room_findings(points_m: Array, about_units: str, size_m: float | None = None) -> Iterator[Finding]:
    """Readings far from the rest, as through a door, do not count."""
    distances_m = np.abs(points_m - np.median(points_m, axis=0)).max(axis=1)
    low, high = np.percentile(points_m[distances_m <= 5 * np.median(distances_m)], [1, 99], axis=0)
    across = (high - low)[[0, 2]].max()
    height = high[1] - low[1]
    if abs(low[1]) > 0.5:
        cause = about_units if abs(low[1]) > 5 else "Is y the upward axis, or the manifest's room.floor right?"
        yield Finding("floor", f"the floor is at y = {low[1]:.2f} m, not 0. {cause}")
    least_m, most_m = (size_m / 2, size_m * 1.5) if size_m else (2, 11)
    if not least_m < across < most_m or height > max(4.5, size_m or 0):
        yield Finding(
            "size",
            f"the room is {across:.3g} m across and {height:.3g} m high. {about_units} "
            "If it is that large or small, state room.size_m in the manifest.",
        )


def photo_findings(cloud: Cloud, photos: Mapping[int, Array], cameras: Mapping[int, Camera]) -> Iterator[Finding]:
    """A cloud's colours may mean nothing. So a photo is surely wrong only if something else agrees with them."""
    seen = {view: VisiblePoints.by(cameras[view], cloud) for view in photos}
    own = {view: seen[view].agreement(photo) for view, photo in photos.items()}
    for view, photo in photos.items():
        topic = f"camera {view}"
        if seen[view].agreement(photo, np.array([1, 0, -1])) < -0.3 and seen[view].agreement(photo[..., ::-1]) > AGREES:
            yield Finding(
                "cameras", f"{topic}'s photos have the cloud's red and blue swapped. Both must be RGB, not BGR.", topic
            )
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
                yield Finding("cameras", f"{detail}, but agree {guess} ({guesses[guess]:.2f}).", topic)
            elif own[view] < DISAGREES:
                yield Finding(
                    "cameras", f"{detail}. Is its calibration right?", topic, gross=max(own.values()) > AGREES
                )


def overlaps(readings: Sequence[tuple[DepthSensor, Array]], within_m: float = OVERLAP_M) -> list[float | None]:
    """For each depth map, the largest share of its points in another's view that the other measures there too.

    None if too few are in any other's view to say.
    """
    shares = []
    for own, (sensor, steps) in enumerate(readings):
        points_m = thinned(sensor.unproject(steps, without_colours), OVERLAP_POINTS).points_m
        found = []
        for other, other_steps in (*readings[:own], *readings[own + 1 :]):
            fractions, visible = other.depth_camera.locate(points_m)
            rows, columns = (fractions[visible, ::-1] * other_steps.shape).astype(int).T
            measured_m = other.metres(other_steps[rows, columns])
            misses_m = np.abs(other.depth_camera.depths_m(points_m[visible]) - measured_m)[measured_m > 0]
            if len(misses_m) > OVERLAP_POINTS / 20:
                found.append(float(np.mean(misses_m < within_m)))
        shares.append(max(found, default=None))
    return shares


def overlap_findings(readings: Sequence[tuple[DepthSensor, Array]], about_units: str) -> Iterator[Finding]:
    shares = [share for share in overlaps(readings) if share is not None]
    if shares and min(shares) < MIN_OVERLAP_SHARE:
        detail = f"only {min(shares):.0%} of one depth camera's points lie where another sees them."
        causes = f"Is the calibration that of this take, with no cameras mixed up? {about_units}"
        yield Finding("overlap", f"{detail} {causes}")
