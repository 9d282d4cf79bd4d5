"""The scans of the MM-OR download: each listed row, after the seconds that lead up to it."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ....core.config import FrameSettings
from ....core.errors import InputError, Problems, short_list
from ....core.manifest import Manifest
from ....core.takes import ScanId, take_named
from ...dataset import Dataset
from ...folders import Folder
from ...recording import Scan, Takes
from ...room_settings import settings_for
from ..four_d_or.download import CALIBRATION_FILE as CALIBRATION_FILE
from ..four_d_or.download import PHOTO, depth_maps, find_masks, read_cameras
from .lists import SECONDS, ListedTake, Record, Row, all_takes, read_rows, read_seconds, wanted_takes

MANIFEST = "mm-or"
IS_SPARSE = True
KINECTS = (1, 4, 5, 2, 3)
"""In the official model's order."""
STAND_INS = {1: 2, 4: 0, 5: 3}
"""The simstation camera that takes each Kinect's place, as in the official model."""
SIMSTATION_PHOTO = "simstation/camera{:02d}_{:06d}.jpg"
SIMSTATION_MASKS = "simstation_"

BY_SIMSTATION = "no Kinect frames, so the simstation's pictures stand in"
WITHOUT_CLOUD = "no calibration or no depth, and so no cloud"
BLANK = "no picture at all, and are blank"


class _Sensed(NamedTuple):
    scan: Scan
    files: int
    """How many of its photos and depth maps are there."""


class _Sensors:
    """Those of one take. A frame that is named must be there, unless the take is known to be partial."""

    def __init__(self, take: ListedTake, manifest: Manifest, problems: Problems) -> None:
        self.folder = take.folder
        self.mask_values = manifest.mask_values
        self.use_depth = manifest.room.use_depth
        self.is_partial = take.name in manifest.partial_takes
        self.cameras = read_cameras(take.folder, manifest, problems) if self.use_depth else {}
        uncalibrated = sorted(set(KINECTS) - self.cameras.keys())
        if self.cameras and uncalibrated:
            problems.warnings.append(
                f"{take.folder.path}: cameras {uncalibrated} have no calibration, and are left out of the cloud."
            )

    def _count(self, paths: list[Path]) -> int:
        return sum(self.folder.folder(path.parent.name).has(path.name) for path in paths)

    def _by_kinects(self, bare: Scan, frame: int) -> _Sensed:
        photos = {view: self.folder.picture(PHOTO.format(view, frame)) for view in sorted(KINECTS)}
        scan = replace(bare, photos=photos, masks=find_masks(self.folder, photos, self.mask_values))
        cloud = depth_maps(self.folder, dict.fromkeys(photos, frame), self.cameras, photos)
        pictures, depths = self._count(list(photos.values())), self._count([view.depth for view in cloud.views])
        if cloud.views and (depths or not self.is_partial):
            return _Sensed(replace(scan, cameras=self.cameras, cloud=cloud), pictures + depths)
        return _Sensed(replace(scan, reduced=WITHOUT_CLOUD if self.use_depth else ""), pictures)

    def _by_simstation(self, bare: Scan, frame: int) -> _Sensed:
        photos = {own: self.folder.picture(SIMSTATION_PHOTO.format(own, frame)) for own in STAND_INS.values()}
        masks = find_masks(self.folder, photos, self.mask_values, SIMSTATION_MASKS)
        scan = replace(
            bare,
            photos={view: photos[own] for view, own in STAND_INS.items()},
            masks={view: masks[own] for view, own in STAND_INS.items() if own in masks},
            reduced=BY_SIMSTATION,
        )
        return _Sensed(scan, self._count(list(photos.values())))

    def at(self, scan: ScanId, second: int, record: Record) -> _Sensed:
        bare = Scan(scan, float(second), {})
        if record.azure is not None:
            sensed = self._by_kinects(bare, record.azure)
            if sensed.files or not self.is_partial:
                return sensed
        if record.simstation is not None:
            return self._by_simstation(bare, record.simstation)
        return _Sensed(replace(bare, reduced=BLANK), 0)


def _past(now: _Sensed, seconds: Mapping[int, Record], count: int, sensors: _Sensors) -> list[Scan]:
    """Up to `count` seconds before a row, for as far back as they have the same sensors and files."""
    scans: list[Scan] = []
    for back in range(1, count + 1):
        second = int(now.scan.time_s) - back
        if second not in seconds:
            break
        then = sensors.at(now.scan.id._replace(offset=-back), second, seconds[second])
        if then.scan.reduced != now.scan.reduced or then.files < now.files:
            break
        scans.insert(0, replace(then.scan, masks={}))
    return scans


def is_in_step(row: Row, seconds: Mapping[int, Record]) -> bool:
    """Whether both lists name the same frames. Either may leave one out."""
    listed = seconds.get(row.second)
    if listed is None:
        return False
    pairs = (row.record.azure, listed.azure), (row.record.simstation, listed.simstation)
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def counted_rows(take: ListedTake, manifest: Manifest) -> dict[int, Row]:
    """By number."""
    return dict(list(enumerate(read_rows(take.list_file)))[:: manifest.rules.row_steps.get(take.name, 1)])


def _require_kinects(take: ListedTake, rows: Mapping[int, Row]) -> None:
    if 2 * sum(row.record.azure is None for row in rows.values()) > len(rows):
        raise InputError(
            f"{take.list_file}: most rows name no `azure` frame. If take {take.name} has none, add it to "
            "partial_takes in a copy of the manifest."
        )


def _read_take(take: ListedTake, root: Folder, manifest: Manifest, problems: Problems, past_scans: int) -> list[Scan]:
    rows = counted_rows(take, manifest)
    sensors = _Sensors(take, manifest, problems)
    if not sensors.is_partial:
        _require_kinects(take, rows)
    seconds = read_seconds(root, take.name) if past_scans else {}
    astray = {number for number, row in rows.items() if not is_in_step(row, seconds)}
    if past_scans and 2 * len(astray) > len(rows):
        raise InputError(
            f"{take.list_file} and {root.file(SECONDS.format(take.name))} name other frames for the same seconds, in "
            f"{len(astray):,} of {len(rows):,} rows, so no window can be filled. Are both of take {take.name}?"
        )
    if repeats := [number for (_, before), (number, row) in pairwise(rows.items()) if row.second == before.second]:
        problems.warnings.append(f"{take.list_file}: rows {short_list(repeats)} have the timepoint of the row before.")
    name = take_named(take.name)
    scans: list[Scan] = []
    short = []
    last_second = min(seconds, default=0) - 1
    for number, row in rows.items():
        now = sensors.at(ScanId(name, number), *row)
        wanted = min(past_scans, row.second - last_second - 1)
        past = [] if number in astray else _past(now, seconds, wanted, sensors)
        if len(past) < wanted:
            short.append(now.scan.id)
        scans += [*past, now.scan]
        last_second = row.second
    if short:
        problems.warnings.append(
            f"The seconds just before {short_list(short, 3)} are not listed, or lack frames. Those windows are shorter."
        )
    return scans


def read(root: Path, manifest: Manifest, problems: Problems, past_scans: int) -> Takes:
    if not manifest.rules.is_sparse:
        raise InputError(f"{root} is an MM-OR download, and its manifest must be a copy of `mm-or`, with its [rules].")
    takes: Takes = {}
    listed = Folder(root)
    found = all_takes(root)
    wanted = wanted_takes(found, manifest)
    if left_out := [take.name for take in found if take not in wanted]:
        problems.warnings.append(
            f"Left out: the short clips {short_list(left_out, 3)}. To read one, give it a split in the manifest."
        )
    for take in wanted:
        with problems.collect():
            takes[take_named(take.name)] = _read_take(take, listed, manifest, problems, past_scans)
    return takes


def room_settings(dataset: Dataset) -> dict[str, Any]:
    """Some takes have no cloud, so every model must read the views without one too."""
    views = list(dataset.manifest.room.views or KINECTS)
    return settings_for(dataset, views, FrameSettings().aspect, pool_views=True)
