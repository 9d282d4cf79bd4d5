"""Scene graphs from raw photos and clouds, one moment at a time, through the code that `prepare` runs."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Literal

import numpy as np

from ...model.network import Parts
from ..allowance import allowed_cpus
from ..cache.clips import Moment, stack
from ..compute.tuning import MIN_CALLS_TO_REPLAY, paths_to_try
from ..config import Precision
from ..errors import InputError
from ..graphs import SceneGraph
from ..prepare.frames import encode_frame, frame_size
from ..prepare.points import AnchorTracker, Neighbourhoods, project_anchors, voxelise
from ..sources.cameras import Array, Camera, read_camera
from ..sources.clouds import Cloud
from ..sources.images import decode_photo, read_photo
from .decoding import Decoder
from .dense import DenseScene
from .saved import SavedModel
from .window import Window

Photo = Array | bytes | Path | str
MAX_GAP_S = 1.5
MAX_SEARCH_THREADS = 4


@contextmanager
def _refusing_the_moment() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"Cannot use this moment: {error}.") from None


class Predictor:
    """Holds the last few moments and nothing else, so its memory is constant. Each frame is encoded once."""

    def __init__(
        self,
        model: str | Path | SavedModel,
        cameras: Mapping[int, Camera | Path | str] | None = None,
        parts: Parts | None = None,
        compile: bool | Literal["auto"] = "auto",
        scans: int = MIN_CALLS_TO_REPLAY,
        precision: Precision | None = None,
    ) -> None:
        """`model` is a run or an exported folder. `cameras` are calibration files by view; else the rig.

        `compile` and `precision` are as the `machine` settings, and `scans` is about how many moments will be pushed.
        The first moment waits while a faster path is set up and checked.
        """
        overrides = [f"machine.precision={precision}"] if precision else []
        self.saved = model if isinstance(model, SavedModel) else SavedModel(Path(model), None, parts, overrides)
        self.settings, self.views = self.saved.config.prepare, self.saved.config.model.views
        self.calibrate(self.saved.manifest.rig if cameras is None else cameras)
        self._window = Window(self.saved.inference, paths_to_try(compile, self.saved.inference.hardware, scans, scans))
        self.reset()

    def calibrate(self, cameras: Mapping[int, Camera | Path | str]) -> None:
        self._require_views(cameras, "calibration")
        self.cameras = {v: c if isinstance(c := cameras[v], Camera) else read_camera(Path(c)) for v in self.views}

    def _require_views(self, given: Mapping[int, object], what: str) -> None:
        if missing := [view for view in self.views if view not in given]:
            raise InputError(f"The model reads views {list(self.views)}, and has no {what} for {missing}.")

    def _new_tracker(self) -> AnchorTracker:
        return AnchorTracker(self.settings.points, threads=min(MAX_SEARCH_THREADS, allowed_cpus()))

    def reset(self) -> None:
        """Forgets the past. The next moment is treated as the first of a take."""
        self._window.reset()
        self._tracker = self._new_tracker()
        self._decoder = Decoder(self.saved.decoding, self.saved.manifest)
        self._time_s: float | None = None

    def _frame(self, photo: Photo, view: int) -> Array:
        size = frame_size(self.settings.frames.short_side)
        if isinstance(photo, Path | str):
            photo = read_photo(Path(photo), self.cameras[view], size)
        elif isinstance(photo, bytes):
            photo = decode_photo(photo, size)
        if photo.dtype != np.uint8 or photo.shape[2:] != (3,):
            raise ValueError(f"view {view} must be uint8 RGB [height, width, 3], not {photo.dtype} {photo.shape}")
        return decode_photo(encode_frame(photo, self.settings.frames))  # The model was trained on the cache's JPEGs.

    def _voxels(self, cloud: Cloud) -> Cloud:
        points_m, colours = cloud
        if points_m.shape[1:] != (3,) or colours.shape != points_m.shape or colours.dtype != np.uint8:
            raise ValueError("the cloud needs points [N, 3] in metres and uint8 colours [N, 3]")
        return voxelise(cloud, self.settings.points.voxel_m)

    def _moment(self, frames: list[Array], points: Neighbourhoods) -> Moment:
        pixels = np.stack([project_anchors(points.anchors_m, self.cameras[view]) for view in self.views])
        return Moment(frames, *points, pixels)

    def prepare(self, photos: Mapping[int, Photo], cloud: Cloud) -> tuple[list[Array], Cloud]:
        """The work that needs no memory of the past, and so can run ahead on other threads."""
        self._require_views(photos, "photo")
        with _refusing_the_moment():
            return [self._frame(photos[view], view) for view in self.views], self._voxels(cloud)

    def locate(self, frames: list[Array], voxels: Cloud) -> Moment:
        """Adds the anchors, their neighbours in the last few clouds and their pixels, as the cache would hold them."""
        return self._moment(frames, self._tracker.push(voxels))

    def score(self, moment: Moment) -> DenseScene:
        """Moves the window on by one moment."""
        return self._window.push(stack([[moment]]))

    def push(
        self, photos: Mapping[int, Photo], points_m: Array, colours: Array, time_s: float | None = None
    ) -> SceneGraph:
        """This moment's scene graph. Push one moment a second.

        If `time_s` shows a dropped moment or goes backwards, the past is forgotten first, as by `reset`.
        A moment that is refused leaves the predictor as it was.
        """
        self._require_views(photos, "photo")
        is_gap = time_s is not None and self._time_s is not None and not 0 < time_s - self._time_s <= MAX_GAP_S
        tracker = self._new_tracker() if is_gap else copy(self._tracker)
        with _refusing_the_moment(), ThreadPoolExecutor(len(self.views)) as pool:
            frames = pool.map(self._frame, [photos[view] for view in self.views], self.views)
            points = tracker.push(self._voxels(Cloud(np.asarray(points_m, np.float32), np.asarray(colours))))
            moment = self._moment(list(frames), points)
        if is_gap:
            self.reset()
        self._tracker, self._time_s = tracker, time_s
        return self._decoder.push(self.score(moment)).graph
