"""The colour that each person wears. It tells two people apart while they do the same thing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from ..core.arrays import Array
from ..core.graphs import Box, SceneGraph
from ..core.manifest import is_staff
from ..core.takes import ScanId
from .takes import TakeGraphs

THUMBNAIL = 128, 96
TORSO = 0.1, 0.1, 0.9, 0.65
"""Within a person's box."""
BRIGHTNESS = 0.15
"""Its weight beside the hue, since shade changes it."""
BINS, BIN = 32, 0.05
EXCLUSIVE_POWER = 2
MIN_SPREAD, SPREADS = 0.03, 2.0
UNLIKE, WEIGHT = 0.05, 1.5
"""A colour unlike a role's counts against it by at most WEIGHT * -log(UNLIKE) nats a scan: it may be another's arm."""

Photos = Callable[[Sequence[ScanId]], Iterable[Array]]
"""RGB for scans in order, of the view that the boxes are in. They need be no larger than `THUMBNAIL`."""
Sighting = tuple[int, str]
"""A scan's place in its take, and a name in it."""
Looks = Mapping[Sighting, Array]


def _colours(rgb: Array) -> Array:
    logs = np.log(rgb + np.float32(4))
    return np.asarray(logs @ (np.eye(3, dtype=np.float32) - (1 - BRIGHTNESS) / 3))


def _bins(colours: Array) -> Array:
    """By red and blue against green."""
    steps = ((colours[..., ::2] - colours[..., 1:2]) / BIN + BINS).clip(0, 2 * BINS - 1).astype(np.int16)
    return np.asarray(steps[..., 0] * 2 * BINS + steps[..., 1])


def _pixels(box: Box, part: Box = (0, 0, 1, 1)) -> tuple[slice, slice]:
    corners = box[:2] + np.reshape(part, (2, 2)) * np.subtract(box[2:], box[:2])
    (left, top), (right, bottom) = (corners.clip(0, 1) * THUMBNAIL).round().astype(int)
    return slice(top, bottom), slice(left, right)


def _staff_boxes(graph: SceneGraph) -> dict[str, Box]:
    return {name: box for name, box in graph.entities.items() if box and is_staff(name)}


def _torsos(boxes: Mapping[str, Box], colours: Array, is_free: Array) -> Iterator[tuple[str, Array]]:
    """What is in sight of each. Whoever stands lower in the picture is nearer, and takes their box out of `is_free`."""
    for name in sorted(boxes, key=lambda name: -boxes[name][3]):
        torso = _pixels(boxes[name], TORSO)
        yield name, colours[torso][is_free[torso]]
        is_free[_pixels(boxes[name])] = False


def looks_of(take: TakeGraphs, photos: Photos) -> Looks:
    """A box holds some of the room too. So colours count by how seldom they are seen outside the staff's boxes."""
    torsos: dict[Sighting, Array] = {}
    everywhere, outside = np.zeros((2, 4 * BINS**2))
    boxes = {place: own for place, own in enumerate(map(_staff_boxes, take.graphs)) if own}
    for place, photo in zip(boxes, photos([take.scans[place] for place in boxes]), strict=True):
        if photo.min() == photo.max():  # It is missing, and the people were found in the cloud.
            continue
        colours = _colours(np.asarray(Image.fromarray(photo).resize(THUMBNAIL, Image.Resampling.NEAREST)))
        is_free = np.ones(colours.shape[:2], bool)
        torsos |= {(place, name): own for name, own in _torsos(boxes[place], colours, is_free) if len(own)}
        bins = _bins(colours)
        everywhere += np.bincount(bins.ravel(), minlength=len(everywhere))
        outside += np.bincount(bins[is_free], minlength=len(outside))
    weights = (1 - outside / (everywhere + 1)) ** EXCLUSIVE_POWER
    return {
        sighting: np.quantile(own, 0.5, axis=0, weights=weights[_bins(own)], method="inverted_cdf")
        for sighting, own in torsos.items()
    }


def likeness(looks: Looks, guesses: Sequence[str], roles: Sequence[str]) -> dict[Sighting, Array]:
    """[roles] in nats: how like each sighting is to those that were guessed to have the role.

    The more that colours vary within a role, the less they count.
    """
    colours = np.array(list(looks.values()))
    is_guessed = np.array(guesses)[:, None] == roles
    usual = [np.median(colours[own], axis=0) if own.any() else np.full(3, np.inf) for own in is_guessed.T]
    distances = np.linalg.norm(colours[:, None] - usual, axis=-1)
    spread = max(MIN_SPREAD, SPREADS * float(np.median(distances[is_guessed])))
    return dict(zip(looks, WEIGHT * np.log(UNLIKE + np.exp(-0.5 * (distances / spread) ** 2))))
