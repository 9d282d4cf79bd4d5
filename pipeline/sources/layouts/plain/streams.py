"""One camera's frames with their times, from a video or a folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....core.arrays import Array
from ....core.errors import InputError
from ....core.room import Room
from ....core.takes import Take
from ...photos import PhotoSource
from ...video import Video, open_video
from .folders import FRAME_SUFFIXES
from .numbered_files import EARLIEST_DATE, NumberedFiles, number_in


def nearest(times_s: Array, wanted_s: Array) -> Array:
    """Places in the sorted `times_s`. Of two that are as near, the earlier."""
    after = np.searchsorted(times_s, wanted_s).clip(max=len(times_s) - 1)
    before = (after - 1).clip(min=0)
    return np.where(np.abs(wanted_s - times_s[before]) <= np.abs(times_s[after] - wanted_s) + 1e-9, before, after)


@dataclass(frozen=True)
class Stream:
    path: Path
    frames: Video | NumberedFiles
    times_s: Array
    """On the take's clock."""

    @property
    def period_s(self) -> float:
        return float(np.median(np.diff(self.times_s))) if len(self.times_s) > 1 else 1e-3

    @property
    def end_s(self) -> float:
        return float(self.times_s[-1] + self.period_s)

    def photo(self, number: int) -> PhotoSource:
        return self.frames.frame(number) if isinstance(self.frames, Video) else self.frames.paths[number]

    def place_of(self, name: str) -> int | None:
        """Of the frame that a file of this name stands for. A video's are numbered from 0."""
        if isinstance(self.frames, NumberedFiles):
            return self.frames.place_of(name)
        text = number_in(name) or ""
        return int(text) if text.isdigit() and int(text) < len(self.times_s) else None


def list_frames(path: Path) -> Video | NumberedFiles:
    return NumberedFiles.of(path, FRAME_SUFFIXES) if path.is_dir() else open_video(path)


def _own_times_s(path: Path, frames: Video | NumberedFiles, rate: float | None) -> Array:
    if isinstance(frames, Video):
        return frames.times_s
    if frames.are_times:
        return frames.seconds()
    if rate is None:
        raise InputError(
            f"{path} holds numbered frames. State their rate in the manifest, as frames_per_second under [room]."
        )
    return np.asarray((frames.numbers - frames.numbers[0]) / rate)


def open_streams(files: Mapping[int, Path], take: Take, room: Room) -> dict[int, Stream]:
    """Each starts at its offset. Frames that are named by their date share a clock, from the earliest of them."""
    listed = {view: list_frames(path) for view, path in files.items()}
    own_s = {view: _own_times_s(files[view], frames, room.rate(view)) for view, frames in listed.items()}
    first_date = min((times[0] for times in own_s.values() if times[0] >= EARLIEST_DATE), default=0.0)
    starts_s = {view: first_date if times[0] >= EARLIEST_DATE else 0.0 for view, times in own_s.items()}
    return {
        view: Stream(files[view], listed[view], own_s[view] - starts_s[view] + room.offset_s(take, view))
        for view in files
    }
