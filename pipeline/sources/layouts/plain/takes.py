"""The scans of a room: for each time, every camera's nearest frame."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ....core.arrays import Array, Cloud
from ....core.errors import InputError, Problems, short_list
from ....core.manifest import Manifest
from ....core.room import Room
from ....core.takes import ScanId, Take
from ...clouds import DepthMaps, DepthSensor, DepthView, fuse, without_colours
from ...dataset import Dataset
from ...images import read_depth
from ...recording import Scan, Takes
from ...room_settings import settings_for
from .calibration import CALIBRATION_FILE, Rig, calibration_unit, find_calibration, read_rig
from .folders import DEPTH_SUFFIXES, TakeFiles, take_folders
from .ground import ground_of, upright
from .numbered_files import NumberedFiles
from .streams import Stream, nearest, open_streams

MAX_SCANS = 100_000
DEPTH_WITHIN_S = 0.1
LOST_TO_A_SHORT_CAMERA = 0.05
"""The share of a take that may be cut off without a word."""


def views_of(listed: Iterable[TakeFiles], room: Room) -> list[int]:
    return list(room.views) or sorted({view for files in listed for view in files.colour})


def depth_views(files: TakeFiles, room: Room) -> list[int]:
    return list(files.depth) if room.use_depth else []


def take_streams(take: Take, files: TakeFiles, views: Sequence[int], room: Room) -> dict[int, Stream]:
    wanted = dict.fromkeys([*views, *depth_views(files, room)])
    if missing := [view for view in wanted if view not in files.colour]:
        raise InputError(
            f"{files.folder} has no video or frames of camera {missing[0]}. Add them, or leave that camera out of "
            "views under [room] in the manifest."
        )
    return open_streams({view: files.colour[view] for view in wanted}, take, room)


def scan_times(streams: Mapping[int, Stream], interval_s: float, folder: Path, problems: Problems) -> Array:
    """Those multiples of the interval at which every camera has a frame."""
    shortest, longest = (pick(streams.values(), key=lambda stream: stream.end_s) for pick in (min, max))
    count = math.ceil(shortest.end_s / interval_s - 1e-6)
    if count > MAX_SCANS:
        raise InputError(
            f"{folder} has {count:,} scans, and the limit is {MAX_SCANS:,}. Raise interval_s in the manifest."
        )
    times_s = np.round(np.arange(count) * interval_s, 6)
    for stream in streams.values():
        misses_s = np.abs(stream.times_s[nearest(stream.times_s, times_s)] - times_s)
        has_begun = times_s >= stream.times_s[0] - stream.period_s
        times_s = times_s[has_begun & (misses_s <= max(interval_s / 2, stream.period_s))]
    if not len(times_s):
        raise InputError(f"{folder}: at no scan do all cameras have a frame. Are the manifest's offsets_s right?")
    if longest.end_s - shortest.end_s > max(2 * interval_s, LOST_TO_A_SHORT_CAMERA * longest.end_s):
        problems.warnings.append(
            f"{shortest.path} ends at {shortest.end_s:.1f} s and {longest.path.name} at {longest.end_s:.1f} s. "
            "The take ends with the first."
        )
    if lost := round((times_s[-1] - times_s[0]) / interval_s) + 1 - len(times_s):
        problems.warnings.append(f"{folder}: {lost} scans are left out, since a camera has no frame near their time.")
    return times_s


def _depth_times_s(files: NumberedFiles, stream: Stream) -> Array | None:
    """On the take's clock: by the times in their names, else in step with the frames, else by their numbers."""
    frames = stream.frames
    if isinstance(frames, NumberedFiles) and frames.are_times and files.are_times:
        return np.asarray(files.seconds() - frames.seconds()[0] + stream.times_s[0])
    numbers = frames.numbers if isinstance(frames, NumberedFiles) else np.arange(len(stream.times_s))
    has_times = files.are_times or (isinstance(frames, NumberedFiles) and frames.are_times)
    if len(numbers) == len(files.numbers) and (has_times or len(set(files.numbers - numbers)) == 1):
        return stream.times_s
    if has_times or (not isinstance(frames, NumberedFiles) and files.numbers[0] != 0):
        return None
    return np.interp(files.numbers, numbers, stream.times_s, left=-1e9, right=1e9)


def depth_files(folder: Path, stream: Stream, places: Sequence[int]) -> list[Path]:
    """For these frames."""
    files = NumberedFiles.of(folder, DEPTH_SUFFIXES)
    times_s, wanted_s = _depth_times_s(files, stream), stream.times_s[list(places)]
    if times_s is None:
        raise InputError(
            f"{folder} holds {len(files.paths):,} depth maps, and {stream.path.name} {len(stream.times_s):,} frames. "
            "There must be one for each frame, or they must have their frames' numbers or times."
        )
    found = nearest(times_s, wanted_s)
    lacking_s = wanted_s[np.abs(times_s[found] - wanted_s) > max(DEPTH_WITHIN_S, stream.period_s / 2)]
    if len(lacking_s):
        raise InputError(f"{folder} has no depth map for the frames at {short_list(lacking_s.round(2).tolist())} s.")
    return [files.paths[place] for place in found]


def require_calibrated(rig: Rig, views: Iterable[int], calibration: Path) -> None:
    if missing := [view for view in views if view not in rig.colour]:
        raise InputError(f"{calibration} has no camera {missing[0]}. Its cameras are {sorted(rig.colour)}.")


def first_readings(rig: Rig, files: TakeFiles, step_m: float) -> list[tuple[DepthSensor, Array]]:
    """A depth map of each sensor, from the middle of the take: the first few are often blank."""
    readings = []
    for view, folder in files.depth.items():
        sensor = rig.sensor(view, step_m)
        paths = NumberedFiles.of(folder, DEPTH_SUFFIXES).paths
        try:
            readings.append((sensor, read_depth(paths[len(paths) // 2], sensor.depth_camera)))
        except InputError as error:
            hint = (
                f" Depth that is not registered needs a table of its own in {CALIBRATION_FILE}, named cam{view}_depth."
            )
            raise InputError(f"{error}{hint * ('calibrated for' in str(error) and view not in rig.depth)}") from None
    return readings


def plain_cloud(readings: Iterable[tuple[DepthSensor, Array]]) -> Cloud:
    return fuse(sensor.unproject(steps, without_colours) for sensor, steps in readings)


def upright_rig(calibration: Path, files: TakeFiles, manifest: Manifest) -> Rig:
    rig = read_rig(calibration, calibration_unit(manifest))
    require_calibrated(rig, files.depth, calibration)
    ground = ground_of(
        manifest, rig, lambda: plain_cloud(first_readings(rig, files, manifest.room.depth_step_m)), files.folder
    )
    return upright(rig, ground)


def _scans(
    take: Take, files: TakeFiles, views: Sequence[int], rig: Rig | None, manifest: Manifest, problems: Problems
) -> list[Scan]:
    streams = take_streams(take, files, views, manifest.room)
    times_s = scan_times(streams, manifest.interval_s, files.folder, problems)
    places = {view: nearest(stream.times_s, times_s).tolist() for view, stream in streams.items()}
    depths = {
        view: depth_files(files.depth[view], streams[view], places[view]) for view in depth_views(files, manifest.room)
    }
    scans = []
    for number, time_s in enumerate(times_s.tolist()):
        photos = {view: stream.photo(places[view][number]) for view, stream in streams.items()}
        scan = Scan(ScanId(take, number), time_s, photos)
        if rig:
            sensed = (
                DepthView(rig.sensor(v, manifest.room.depth_step_m), own[number], photos[v])
                for v, own in depths.items()
            )
            scan = replace(scan, cameras=rig.colour, cloud=DepthMaps(tuple(sensed)))
        scans.append(scan)
    return scans


def read(root: Path, manifest: Manifest, problems: Problems) -> Takes:
    """Without depth, the calibration is of no use, and is not read."""
    listed = {take: TakeFiles.of(folder) for take, folder in take_folders(root).items()}
    views = views_of(listed.values(), manifest.room)
    with_depth = [take for take, files in listed.items() if depth_views(files, manifest.room)]
    if with_depth and len(with_depth) < len(listed):
        raise InputError(
            f"Takes {short_list(with_depth)} have depth, but not {short_list(listed.keys() - with_depth)}. "
            "To go by colour alone, write use_depth = false under [room] in the manifest."
        )
    takes: Takes = {}
    rigs: dict[Path | None, Rig | None] = {None: None}
    for take, files in listed.items():
        with problems.collect():
            calibration = find_calibration(files.folder, root) if with_depth else None
            if with_depth and not calibration:
                raise InputError(
                    f"{root}: depth needs a {CALIBRATION_FILE}. Add it, or write use_depth = false under [room]."
                )
            if calibration and calibration not in rigs:
                rigs[calibration] = upright_rig(calibration, files, manifest)
            if calibration and (rig := rigs[calibration]):
                require_calibrated(rig, [*views, *files.depth], calibration)
            takes[take] = _scans(take, files, views, rigs[calibration], manifest, problems)
    return takes


def room_settings(dataset: Dataset) -> dict[str, Any]:
    """The frame's shape lies between those of the cameras."""
    firsts = [scans[0] for scans in dataset.takes.values()]
    views = list(dataset.manifest.room.views) or sorted(firsts[0].photos)
    aspects = [operator.truediv(*scan.photo_px(view)) for scan in firsts for view in views]
    aspect = round(min(4.0, max(0.25, math.sqrt(min(aspects) * max(aspects)))), 3)
    return settings_for(dataset, views, aspect, pool_views=not dataset.has_clouds)
