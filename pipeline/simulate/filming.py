"""What the simulated cameras record of a take, whichever layout it is written in."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.cameras import Camera
from ..core.manifest import Manifest
from .performance import Scene, perform
from .rendering import Shot
from .script import Cue


@dataclass(frozen=True)
class Filming:
    seed: int = 0
    width: int = 512
    """Of the photos, in pixels. The real ones have 2,048."""
    views: tuple[int, ...] = (1, 6)
    depth: bool = False
    """Write depth maps of the views in place of clouds and instance labels."""


@dataclass(frozen=True, repr=False)
class ScriptedTake:
    number: int
    cues: list[Cue]
    manifest: Manifest
    filming: Filming

    def phases(self) -> list[tuple[str, int, int]]:
        """Each one's name, first and last scan."""
        runs = ((phase, list(own)) for phase, own in groupby(range(len(self.cues)), lambda at: self.cues[at].phase))
        return [(phase, scans[0], scans[-1]) for phase, scans in runs if phase]

    def __repr__(self) -> str:
        return f"take {self.number}"


class Filmed(NamedTuple):
    """One scan."""

    scene: Scene
    shot: Shot
    counters: dict[int, int]
    """Each camera's count of frames."""
    photos: dict[int, Array]
    depths_mm: dict[int, Array]


def cameras_of(take: ScriptedTake) -> dict[int, Camera]:
    return {view: camera.resized(take.filming.width) for view, camera in take.manifest.rig.items()}


def film(take: ScriptedTake) -> Iterator[Filmed]:
    """A cloud that is taken of a shot draws on the same random numbers, and so changes the rest of the take."""
    filming = take.filming
    rng = np.random.default_rng([filming.seed, take.number, 1])
    cameras = cameras_of(take)
    light = rng.uniform(0.9, 1.08)
    counters = rng.integers(0, 200, len(filming.views))
    for scene in perform(take.cues, take.manifest, rng):
        shot = Shot(scene.solids, light, rng)
        counters = counters + rng.integers(29, 32, len(counters))
        photos = {view: shot.photo(cameras[view]) for view in filming.views}
        depths_mm = {view: shot.depth_mm(cameras[view]) for view in filming.views if filming.depth}
        yield Filmed(scene, shot, dict(zip(filming.views, counters.tolist())), photos, depths_mm)
