"""Video files, through PyAV. A frame is known by its timestamp, and frames that are read in order are decoded once."""

import threading
from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.files import reading

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".wmv")
MAX_FRAMES = 5_000_000
KEPT_FRAMES = 8
"""A block of scans begins with the last few of the block before."""

_readers = threading.local()


@contextmanager
def _reading_video(path: Path) -> Iterator[None]:
    import av

    with reading(path, "video", max_bytes=2**63):
        try:
            yield
        except av.FFmpegError as error:
            raise ValueError(f"it is damaged, cut short or no video ({error.strerror})") from None


def _open(path: Path) -> tuple[Any, Any]:
    """The container and its first video stream. A file may not name others, as a playlist would."""
    import av

    formats = "mov,matroska,avi,mpegts,mpeg,asf"
    container = av.open(f"file:{path}", container_options={"format_whitelist": formats})
    if not container.streams.video:
        container.close()
        raise ValueError("it has no video stream")
    return container, container.streams.video[0]


def _stamp(packet: Any) -> int | None:
    stamp: int | None = packet.dts if packet.pts is None else packet.pts
    return stamp


class VideoFrame(NamedTuple):
    path: Path
    number: int
    """In the order in which they are shown, from 0."""
    stamp: int
    keyframe: int
    """The number of the one that decoding must start from."""
    keyframe_stamp: int
    size_px: tuple[int, int]
    """Width and height, as shown."""
    is_counted: bool
    """The file's stamps are in the order of decoding, as in AVI, so the frame is found by counting."""


@dataclass(frozen=True)
class Video:
    path: Path
    stamps: Array
    tick_s: float
    keyframes: list[int]
    size_px: tuple[int, int]
    is_counted: bool

    @property
    def times_s(self) -> Array:
        """From the first frame."""
        return np.asarray((self.stamps - self.stamps[0]) * self.tick_s)

    def frame(self, number: int) -> VideoFrame:
        keyframe = self.keyframes[bisect_right(self.keyframes, number) - 1]
        stamp, keyframe_stamp = self.stamps[[number, keyframe]].tolist()
        return VideoFrame(self.path, number, stamp, keyframe, keyframe_stamp, self.size_px, self.is_counted)


def _shown_size(frame: Any, stream: Any) -> tuple[int, int]:
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    return (frame.height, width) if round(frame.rotation / 90) % 2 else (width, frame.height)


def open_video(path: Path) -> Video:
    """Lists the frames, and decodes only the first. A file that has not changed is listed once."""
    with _reading_video(path):
        status = path.stat()
    return _list_frames(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _list_frames(path: Path, *_: int) -> Video:
    stamps, key_stamps, first = array("q"), [], None
    packets = 0
    with _reading_video(path):
        container, stream = _open(path)
        with container:
            for packet in container.demux(stream):
                if first is None:
                    first = next(iter(packet.decode()), None)
                stamp = _stamp(packet)
                packets += bool(packet.size)
                if packet.size and stamp is not None and not packet.is_discard:
                    stamps.append(stamp)
                    key_stamps += [stamp] * packet.is_keyframe
                if len(stamps) > MAX_FRAMES:
                    raise ValueError(f"it has more than the limit of {MAX_FRAMES:,} frames")
            if first is None or not stamps:
                raise ValueError("it has no frame")
            size_px = _shown_size(first, stream)
            if container.format.name == "mpeg":  # MPG stamps only some frames, and the others' are guesses.
                return Video(path, np.arange(packets), float(1 / stream.guessed_rate), [0], size_px, is_counted=True)
            shown = np.sort(stamps)  # np.unique would build a hash table of several times their size.
            shown = shown[np.append(True, shown[1:] > shown[:-1])]
            is_counted = bool(stream.codec_context.has_b_frames) and np.array_equal(shown, stamps)
            if not is_counted and first.pts is not None:  # Frames before the first keyframe cannot be decoded.
                shown = shown[shown >= first.pts]
            keyframes = sorted({0, *np.searchsorted(shown, key_stamps).tolist()})
            return Video(path, shown, float(stream.time_base), keyframes, size_px, is_counted)


class _Reader:
    def __init__(self, path: Path) -> None:
        self.container, self.stream = _open(path)
        self.kept: deque[tuple[int, Any]] = deque(maxlen=KEPT_FRAMES)
        self._start(self.container.demux(self.stream), 0)

    def _start(self, packets: Iterator[Any], number: int) -> None:
        self.packets = packets
        self.waiting: deque[Any] = deque()
        self.next_number = number
        """No frame before this one can come any more."""

    def _seek(self, wanted: VideoFrame) -> None:
        """Some containers land a little late, so the aim moves back until the keyframe comes."""
        for back_s in (0, 1, 10) if wanted.keyframe else ():
            self.container.seek(wanted.keyframe_stamp - int(back_s / self.stream.time_base), stream=self.stream)
            packets = self.container.demux(self.stream)
            for packet in packets:
                stamp = _stamp(packet)
                if stamp == wanted.keyframe_stamp and packet.is_keyframe:
                    self._start(chain([packet], packets), wanted.keyframe)
                    return
                if stamp is None or (packet.is_keyframe and stamp > wanted.keyframe_stamp):
                    break
        self.container.close()
        self.container, self.stream = _open(wanted.path)
        self._start(self.container.demux(self.stream), 0)

    def _decoded(self, wanted: VideoFrame) -> Iterator[Any]:
        """Frames before the wanted one are skipped if no other refers to them."""
        while True:
            while self.waiting:
                yield self.waiting.popleft()
            packet = next(self.packets, None)
            if packet is None:
                return
            is_spare = not wanted.is_counted and packet.pts is not None and packet.pts < wanted.stamp
            self.stream.codec_context.skip_frame = "NONREF" if is_spare else "DEFAULT"
            self.waiting.extend(packet.decode())

    def read(self, wanted: VideoFrame) -> Any:
        if (frame := dict(self.kept).get(wanted.number)) is not None:
            return frame
        if not wanted.keyframe <= self.next_number <= wanted.number:
            self._seek(wanted)
        for frame in self._decoded(wanted):
            self.next_number += wanted.is_counted
            is_wanted = self.next_number > wanted.number if wanted.is_counted else frame.pts == wanted.stamp
            if is_wanted and not frame.is_corrupt:
                self.next_number = wanted.number + 1
                self.kept.append((wanted.number, frame))
                return frame
            if is_wanted or (not wanted.is_counted and frame.pts is not None and frame.pts > wanted.stamp):
                break
        self.next_number = MAX_FRAMES + 1
        raise ValueError(f"its frame {wanted.number} is damaged")


@contextmanager
def keeping_videos_open() -> Iterator[None]:
    """Within this, the present thread goes on decoding each video from where it last read."""
    if hasattr(_readers, "open"):
        yield
        return
    _readers.open = {}
    try:
        yield
    finally:
        for reader in _readers.open.values():
            reader.container.close()
        del _readers.open


def read_frame(wanted: VideoFrame, at_least: tuple[int, int] = (0, 0)) -> Array:
    """RGB [H, W, 3], turned as its tag says, and shrunk as far as (height, width) `at_least` allows."""
    with keeping_videos_open(), _reading_video(wanted.path):
        if wanted.path not in _readers.open:
            _readers.open[wanted.path] = _Reader(wanted.path)
        frame = _readers.open[wanted.path].read(wanted)
        scale = min(1.0, max(at_least[0] / wanted.size_px[1], at_least[1] / wanted.size_px[0]) or 1.0)
        turns = round(frame.rotation / 90) % 4
        width, height = (round(side * scale) for side in (wanted.size_px[::-1] if turns % 2 else wanted.size_px))
        rgb = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
    return np.ascontiguousarray(np.rot90(rgb, turns))
