"""Scene graphs from raw photos and clouds, one moment at a time, through the code that `prepare` runs."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from ...model.network import Parts
from ..allowance import allowed_cpus
from ..cache.clips import Moment, stack
from ..compute.tuning import MIN_CALLS_TO_REPLAY, paths_to_try
from ..config import Precision
from ..errors import InputError, warn
from ..graphs import SceneGraph
from ..prepare.frames import encode_frame, frame_size
from ..prepare.geometry import Finding, photo_findings, room_findings, thinned
from ..prepare.points import AnchorTracker, Neighbourhoods, project_anchors, voxelise
from ..sources.cameras import Array, Camera, read_camera
from ..sources.clouds import Cloud
from ..sources.images import decode_photo, photo_from_bytes, read_photo, require_shape, upright_rgb
from .decoding import Decoder
from .dense import DenseScene
from .pace import Pace
from .saved import SavedModel
from .window import Window

Photo = Array | Image.Image | bytes | Path | str
TESTED_POINTS = 5000
MAX_SEARCH_THREADS = 4


@contextmanager
def _refusing(what: str = "this moment") -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot use {what}: {str(error).rstrip('.')}.") from None


def _camera(given: object, view: int) -> Camera:
    if not isinstance(given, Camera | Path | str):
        raise InputError(f"Give the path of a calibration file for view {view}, not a {type(given).__name__}.")
    return given if isinstance(given, Camera) else read_camera(Path(given))


def _picture(photo: object, camera: Camera, at_least: tuple[int, int]) -> Array:
    if isinstance(photo, Path | str):
        return read_photo(Path(photo), camera, at_least)
    if isinstance(photo, bytes | bytearray | memoryview):
        return photo_from_bytes(bytes(photo), camera, at_least)
    rgb = upright_rgb(photo) if isinstance(photo, Image.Image) else photo
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
        given = f"{rgb.dtype} {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise ValueError(f"it must be a path, bytes, a PIL image or uint8 RGB [height, width, 3], not {given}")
    require_shape(rgb.shape[1], rgb.shape[0], camera)
    return rgb


def _cloud(points_m: object, colours: object) -> Cloud:
    try:
        points_m, colours = np.asarray(points_m), np.asarray(colours)
    except (TypeError, RuntimeError) as error:  # As from a tensor that is on a GPU.
        raise ValueError(f"the cloud must be NumPy arrays: {error}") from None
    is_table = points_m.dtype.kind in "fiu" and points_m.shape[1:] == (3,) and len(points_m)
    if not is_table or colours.shape != points_m.shape or colours.dtype != np.uint8:
        raise ValueError("the cloud needs points [N, 3] in metres and uint8 colours [N, 3]")
    return Cloud(points_m.astype(np.float32, copy=False), colours)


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
        trust_geometry: bool = False,
    ) -> None:
        """`model` is a run or an exported folder. `cameras` are calibration files by view.

        `compile` and `precision` are as the `machine` settings, and `scans` is about how many moments will be pushed.
        The first moment waits while a faster path is set up and checked.
        """
        overrides = [f"machine.precision={precision}"] if precision else []
        self.saved = model if isinstance(model, SavedModel) else SavedModel(Path(model), None, parts, overrides)
        self.settings, self.views = self.saved.config.prepare, self.saved.config.model.views
        self.trust_geometry = trust_geometry
        self.calibrate(self.saved.manifest.own_rig if cameras is None else cameras)
        self._window = Window(self.saved.inference, paths_to_try(compile, self.saved.inference.hardware, scans, scans))
        self.reset()

    def calibrate(self, cameras: Mapping[int, Camera | Path | str]) -> None:
        self._require_views(cameras, "calibration")
        self.cameras = {view: _camera(cameras[view], view) for view in self.views}
        self._doubts: set[str] = set()

    def _require_views(self, given: Mapping[int, object], what: str) -> None:
        if missing := [view for view in self.views if not isinstance(given, Mapping) or view not in given]:
            example = "cameras=" * (what == "calibration") + f"{{{missing[0]}: PATH, ...}}"
            raise InputError(
                f"The model reads views {list(self.views)}, and has no {what} for {missing}. Pass {example}."
            )

    def _new_tracker(self) -> AnchorTracker:
        return AnchorTracker(self.settings.points, threads=min(MAX_SEARCH_THREADS, allowed_cpus()))

    def reset(self) -> None:
        """Forgets the past. The next moment is treated as the first of a take."""
        self._window.reset()
        self._tracker = self._new_tracker()
        self._decoder = Decoder(self.saved.decoding, self.saved.manifest)
        self._pace = Pace(self.saved.manifest.interval_s)

    def _frame(self, photo: Photo, view: int) -> Array:
        with _refusing(f"the photo of view {view}"):
            rgb = _picture(photo, self.cameras[view], frame_size(self.settings.frames.short_side))
        return decode_photo(encode_frame(rgb, self.settings.frames))  # The model was trained on the cache's JPEGs.

    def _voxels(self, cloud: Cloud) -> Cloud:
        return voxelise(cloud, self.settings.points.voxel_m)

    def _test(self, findings: Iterable[Finding]) -> None:
        """The tests of `tritemp check`. They do not run if the geometry is trusted."""
        for finding in () if self.trust_geometry else findings:
            if finding.gross:
                raise ValueError(f"{finding.detail} If you know better, pass trust_geometry=True to the Predictor")
            if finding.topic not in self._doubts:
                warn(finding.detail)
            self._doubts.add(finding.topic)

    def _tested_frames(self, frames: Iterable[Array], sample: Cloud) -> list[Array]:
        by_view = dict(zip(self.views, frames))
        self._test(photo_findings(sample, by_view, self.cameras))
        return list(by_view.values())

    def _moment(self, frames: list[Array], points: Neighbourhoods) -> Moment:
        pixels = np.stack([project_anchors(points.anchors_m, self.cameras[view]) for view in self.views])
        return Moment(frames, *points, pixels)

    def prepare(self, photos: Mapping[int, Photo], cloud: Cloud) -> tuple[list[Array], Cloud]:
        """The work that needs no memory of the past, and so can run ahead on other threads."""
        self._require_views(photos, "photo")
        with _refusing():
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
        """This moment's scene graph. Push one moment a second, or as often as the model was trained for.

        If `time_s` shows a dropped moment or goes backwards, the past is forgotten first, as by `reset`.
        A moment that is refused leaves the predictor as it was, unless that is for its time.
        """
        self._require_views(photos, "photo")
        with _refusing(), ThreadPoolExecutor(len(self.views) + 1) as pool:
            pace, cloud = self._pace.after(time_s), _cloud(points_m, colours)
            if pace.fault:
                self.reset()
                self._pace = pace
                raise ValueError(pace.fault)
            if not len((sample := thinned(cloud, TESTED_POINTS)).points_m):
                raise ValueError("the cloud has next to no finite points")
            self._test(room_findings(sample.points_m, "Are the points in metres?"))
            frames = pool.map(self._frame, [photos[view] for view in self.views], self.views)
            tested = pool.submit(self._tested_frames, frames, sample)
            tracker = self._new_tracker() if pace.gaps else copy(self._tracker)
            points = tracker.push(self._voxels(cloud))
            moment = self._moment(tested.result(), points)
        if pace.gaps:
            self.reset()
        self._tracker, self._pace = tracker, pace
        return self._decoder.push(self.score(moment)).graph
