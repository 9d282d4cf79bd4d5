"""Writes simulated takes in the layout of the MM-OR download, with its uneven rows and its takes without Kinects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..core.arrays import Array, Cloud
from ..core.errors import InputError
from ..core.files import write_json
from ..core.manifest import SPLITS, Manifest, instance_of, is_staff, load_manifest
from ..sources.label_files import LABEL_FILES
from ..sources.layouts.four_d_or.calibration import calibration_record
from ..sources.layouts.four_d_or.download import CALIBRATION_FILE, DEPTH, MASK, PHOTO
from ..sources.layouts.mm_or import download, lists
from ..sources.layouts.mm_or.assumptions import SPARSE_CLOUD, SPARSE_POINTS
from ..sources.layouts.mm_or.labels import RAW_NAMES, Triplet, as_published
from .as_four_d_or import write_cloud, write_depth, write_photo
from .filming import Filmed, Filming, ScriptedTake, cameras_of, film
from .script import ANAESTHETIST, ASSISTANT, MACHINE, NURSE, PATIENT, SURGEON, Cue

CAMERAS = {1: 1, 2: 3, 3: 5, 4: 6, 5: 2}
"""The room's camera for each of MM-OR's. Its second view is the one above the table."""
ROLES = {SURGEON: "head_surgeon", ASSISTANT: "assistant_surgeon", NURSE: "circulator", ANAESTHETIST: "anaesthetist"}
SPARE_ROLES = ("nurse", "student", "mps", "unrelated_person")
ROW_PERIOD_S, BUSY_S = 19, 14
"""Rows come a second apart for a while, and then six seconds pass."""


class _Place(NamedTuple):
    name: str
    folder: str
    kinect_share: float = 1.0
    """Of the take, from its start."""


PLACES = {
    1: _Place("001_PKA", "001_PKA"),
    3: _Place("003_TKA", "003_TKA"),
    5: _Place("005_TKA", "005_TKA", 0),
    7: _Place("012_1_PKA", "012_PKA"),
    9: _Place("012_2_PKA", "012_PKA"),
    10: _Place("010_PKA", "010_PKA", 0.75),
    4: _Place("002_PKA", "002_PKA"),
    8: _Place("007_TKA", "007_TKA"),
    2: _Place("004_PKA", "004_PKA"),
    6: _Place("011_TKA", "011_TKA"),
}


def _suffix(place: _Place) -> str:
    return "" if place.name == place.folder else f"_{place.name}"


def _listed_seconds(take: ScriptedTake, manifest: Manifest) -> list[int]:
    is_dense = PLACES[take.number].name in manifest.rules.row_steps
    return [second for second in range(len(take.cues)) if is_dense or second % ROW_PERIOD_S < BUSY_S]


def _names(cue: Cue) -> dict[str, str]:
    """MM-OR's name for each entity."""
    names = {name: name.lower() for name in cue.graph.entities if not is_staff(name)}
    for name in filter(is_staff, cue.graph.entities):
        wanted = chain(filter(None, [ROLES.get(cue.roles.get(name, ""))]), SPARE_ROLES, ROLES.values())
        names[name] = next(role for role in wanted if role not in names.values())
    return names


def _raw_labels(cue: Cue) -> list[Triplet]:
    """MM-OR has no reverse closeTo. Of two that are close to each other, the one that moves more is the subject."""
    names = _names(cue)
    short = {name: raw for raw, name in RAW_NAMES.items()}
    pairs = cue.graph.by_pair()

    def rank(name: str) -> tuple[bool, bool, bool, str]:
        return not is_staff(name), name != MACHINE, name != PATIENT, names[name]

    def is_reverse(subject: str, target: str) -> bool:
        other = pairs.get((target, subject))
        return other is not None and (other != "CloseTo" or rank(target) < rank(subject))

    return [
        (short.get(names[subject], names[subject]), predicate, short.get(names[target], names[target]))
        for subject, predicate, target in cue.graph.relations
        if predicate != "CloseTo" or not is_reverse(subject, target)
    ]


def _mask(instances: Array, cue: Cue, room: Manifest, manifest: Manifest) -> Array:
    mask = np.zeros(instances.shape, np.uint8)
    for name, own in _names(cue).items():
        if own in manifest.mask_values:
            mask[instances == instance_of(name, room)] = manifest.mask_values[own]
    return mask


def _wide(picture: Array) -> Array:
    """The simstation's pictures are 16:9."""
    margin = (len(picture) - round(picture.shape[1] * 9 / 16)) // 2
    return np.ascontiguousarray(picture[margin : len(picture) - margin])


def _sparse_cloud(filmed: Filmed, take: ScriptedTake) -> Cloud:
    cloud, _ = filmed.shot.cloud({view: take.manifest.rig[view] for view in CAMERAS.values()})
    raised = np.flatnonzero(cloud.points_m[:, 1] > 0.1)
    return Cloud(*(array[np.resize(raised[:: len(raised) // SPARSE_POINTS or 1], SPARSE_POINTS)] for array in cloud))


class _TakeWriter:
    def __init__(self, root: Path, take: ScriptedTake) -> None:
        self.root = root
        self.take = take
        self.place = PLACES[take.number]
        self.manifest = load_manifest(download.MANIFEST)
        self.cameras = cameras_of(take)

    def file(self, name: str, folder: str | None = None) -> Path:
        path = self.root / (self.place.folder if folder is None else folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def mask(self, filmed: Filmed, second: int, view: int) -> Array:
        instances = filmed.shot.instances(self.cameras[CAMERAS[view]])
        return _mask(instances, self.take.cues[second], self.take.manifest, self.manifest)

    def kinects(self, filmed: Filmed, second: int, frame: int, is_row: bool) -> None:
        for view, own in CAMERAS.items():
            photo = self.file(PHOTO.format(view, frame))
            write_photo(photo, filmed.photos[own])
            half = self.cameras[own].resized(self.take.filming.width // 2)
            write_depth(self.file(DEPTH.format(view, frame)), filmed.shot.depth_mm(half))
            if is_row and view in download.STAND_INS:
                Image.fromarray(self.mask(filmed, second, view)).save(
                    self.file(MASK.format(view=view, photo=photo.stem))
                )
        sparse = self.file(SPARSE_CLOUD.format(self.place.name, second), folder="")
        write_cloud(sparse, _sparse_cloud(filmed, self.take), self.manifest.units_per_metre)

    def simstation(self, filmed: Filmed, second: int, frame: int, is_row: bool) -> None:
        for view, own in download.STAND_INS.items():
            photo = self.file(download.SIMSTATION_PHOTO.format(own, frame))
            write_photo(photo, _wide(filmed.photos[CAMERAS[view]]))
            if is_row:
                name = download.SIMSTATION_MASKS + MASK.format(view=own, photo=photo.stem)
                Image.fromarray(_wide(self.mask(filmed, second, view))).save(self.file(name))

    def seconds(self, rows: list[int]) -> Iterator[dict[str, Any]]:
        """Writes each second's files, and yields its record."""
        take = replace(self.take, filming=replace(self.take.filming, views=tuple(CAMERAS.values())))
        for second, filmed in enumerate(film(take)):
            frame = 10_000 * (take.number - 1) + second + 7  # Takes that share a folder have other frames.
            has_kinects = second < self.place.kinect_share * len(take.cues)
            (self.kinects if has_kinects else self.simstation)(filmed, second, frame, second in rows)
            frames = {"azure": None, "simstation": None} | {"azure" if has_kinects else "simstation": f"{frame:06d}"}
            yield frames | {"trackercam": None, "tracker": None, "original_timestamp": 1_700_000_000 + second}

    def write(self) -> None:
        rows = _listed_seconds(self.take, self.manifest)
        records = list(self.seconds(rows))
        for view, own in CAMERAS.items() if self.place.kinect_share else ():
            write_json(self.file(CALIBRATION_FILE.format(view)), calibration_record(self.cameras[own]))
        suffix = _suffix(self.place)
        for number, second in enumerate(rows):
            raw = {"rel_annotations": _raw_labels(self.take.cues[second])}
            write_json(self.file(f"{lists.RAW_LABELS.format(suffix)}/{number:06d}.json"), raw, indent=None)
        write_json(self.file(lists.LIST.format(suffix)), [[f"{second:06d}", records[second]] for second in rows])
        write_json(
            self.file(lists.SECONDS.format(self.place.name), folder=""), {"timestamps": dict(enumerate(records))}
        )


def is_whole(root: Path, take: ScriptedTake) -> bool:
    """That file is moved into place after those of the take's own folder."""
    return (root / lists.SECONDS.format(PLACES[take.number].name)).exists()


def write_take(root: Path, take: ScriptedTake) -> None:
    _TakeWriter(root, take).write()


def _published(take: ScriptedTake, manifest: Manifest) -> Iterator[dict[str, object]]:
    name = PLACES[take.number].name
    for number, second in list(enumerate(_listed_seconds(take, manifest)))[:: manifest.rules.row_steps.get(name, 1)]:
        yield {
            "take_name": name + manifest.rules.take_suffix,
            "frame_id": f"{number:06d}",
            "relationships": sorted((s, o, p) for s, p, o in as_published(_raw_labels(take.cues[second]))),
            "simulated": True,
        }


def check_options(filming: Filming, manifest_file: Path | None) -> None:
    if manifest_file or filming.depth or filming.views != Filming().views:
        raise InputError(
            "MM-OR's layout has its own splits, and five cameras with depth. Leave out --manifest, --view and --depth."
        )


def write_shared_files(root: Path, takes: Sequence[ScriptedTake], _: Path | None) -> None:
    manifest = load_manifest(download.MANIFEST)
    (root / "labels").mkdir()
    for split in SPLITS:
        own = [take for take in takes if take.manifest.split_of(take.number) == split]
        if records := [record for take in own for record in _published(take, manifest)]:
            write_json(root / "labels" / LABEL_FILES[split], records, indent=None)
