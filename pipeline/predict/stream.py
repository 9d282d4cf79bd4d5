"""Scene graphs from raw photos and clouds, one scan at a time, through the code that `prepare` runs."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from typing import Literal

import numpy as np

from ...model.network import Parts
from ..cache.clips import ScanArrays, stack
from ..core.arrays import Array, Cloud, Neighbourhoods
from ..core.cameras import Camera
from ..core.compute.tuning import MIN_CALLS_TO_REPLAY, paths_to_try
from ..core.config import Precision
from ..core.errors import InputError, warn
from ..core.graphs import SceneGraph
from ..core.jpeg import decode_jpeg
from ..core.resources import allowed_cpus
from ..runs.saved import SavedModel, open_model
from ..sources.geometry import Finding, photo_findings, room_findings, thinned
from ..transforms.frames import encode_frame, frame_size, require_aspect
from ..transforms.points import AnchorTracker, project_anchors, voxelise
from .decoding import Decoder
from .decoding_file import update_decoding
from .dense import DenseScan
from .pace import Pace
from .runner import Runner
from .stream_input import Photo, as_camera, as_cloud, as_picture, refusing
from .window import Window

TESTED_POINTS = 5000
MAX_SEARCH_THREADS = 4


class Predictor:
    """Holds the last few scans and nothing else, so its memory is constant. Each frame is encoded once."""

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

        `compile` and `precision` are as the `machine` settings, and `scans` is about how many will be pushed.
        The first scan waits while a faster path is set up and checked.
        """
        overrides = [f"machine.precision={precision}"] if precision else []
        self.model = model if isinstance(model, SavedModel) else open_model(Path(model), overrides, parts)
        self.settings = self.model.config.prepare
        self.views = self.model.views
        self.reads_clouds = self.model.config.model.point_temp.enabled
        self.trust_geometry = trust_geometry
        self.calibrate(self.model.manifest.own_rig if cameras is None else cameras)
        runner = Runner(self.model)
        self.inference = runner.load()
        self.decoding = update_decoding(runner)
        self._window = Window(self.inference, paths_to_try(compile, self.inference.hardware, scans, scans))
        self.reset()

    def calibrate(self, cameras: Mapping[int, Camera | Path | str]) -> None:
        """A model without a point branch needs none."""
        if self.reads_clouds or not isinstance(cameras, Mapping):
            self._require_views(cameras, "calibration")
        self.cameras = {view: as_camera(cameras[view], view) for view in self.views if view in cameras}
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
        """Forgets the past. The next scan is treated as the first of a take."""
        self._window.reset()
        self._tracker = self._new_tracker()
        self._decoder = Decoder(self.decoding, self.model.manifest)
        self._pace = Pace(self.model.manifest.interval_s)

    def _frame(self, photo: Photo, view: int) -> Array:
        with refusing(f"the photo of view {view}"):
            rgb = as_picture(photo, self.cameras.get(view), frame_size(self.settings.frames))
            if view not in self.cameras:
                require_aspect(rgb, self.settings.frames)
        return decode_jpeg(encode_frame(rgb, self.settings.frames))  # The model was trained on the cache's JPEGs.

    def _voxels(self, cloud: Cloud | None) -> Cloud | None:
        return voxelise(cloud, self.settings.points.voxel_m) if cloud and self.reads_clouds else None

    def _test(self, findings: Iterable[Finding]) -> None:
        """The tests of `tritemp check`. They do not run if the geometry is trusted."""
        for finding in () if self.trust_geometry else findings:
            if finding.gross:
                raise ValueError(f"{finding.detail} If you know better, pass trust_geometry=True to the Predictor")
            if finding.topic not in self._doubts:
                warn(finding.detail)
            self._doubts.add(finding.topic)

    def _tested_sample(self, cloud: Cloud) -> Cloud:
        sample = thinned(cloud, TESTED_POINTS)
        if not len(sample.points_m):
            raise ValueError("the cloud has next to no finite points")
        self._test(room_findings(sample.points_m, "Are the points in metres?"))
        return sample

    def _tested_frames(self, frames: Iterable[Array], sample: Cloud | None) -> list[Array]:
        by_view = dict(zip(self.views, frames))
        if sample:
            self._test(photo_findings(sample, {view: by_view[view] for view in self.cameras}, self.cameras))
        return list(by_view.values())

    def _arrays(self, frames: list[Array], points: Neighbourhoods | None) -> ScanArrays:
        if points is None:
            return ScanArrays.without_points(frames)
        pixels = np.stack([project_anchors(points.anchors_m, self.cameras[view]) for view in self.views])
        return ScanArrays(frames, points, pixels)

    def prepare(self, photos: Mapping[int, Photo], cloud: Cloud | None) -> tuple[list[Array], Cloud | None]:
        """The work that needs no memory of the past, and so can run ahead on other threads."""
        self._require_views(photos, "photo")
        with refusing():
            return [self._frame(photos[view], view) for view in self.views], self._voxels(cloud)

    def locate(self, frames: list[Array], voxels: Cloud | None) -> ScanArrays:
        """Adds the anchors, their neighbours in the last few clouds and their pixels, as the cache would hold them."""
        return self._arrays(frames, self._tracker.push(voxels) if voxels else None)

    def score(self, scan: ScanArrays) -> DenseScan:
        """Moves the window on by one scan."""
        return self._window.push(stack([[scan]]))

    def push(
        self,
        photos: Mapping[int, Photo],
        points_m: Array | None = None,
        colours: Array | None = None,
        time_s: float | None = None,
    ) -> SceneGraph:
        """This scan's scene graph. Push one scan a second, or as often as the model was trained for.

        If `time_s` shows a dropped scan or goes backwards, the past is forgotten first, as by `reset`.
        A scan that is refused leaves the predictor as it was, unless that is for its time.
        """
        self._require_views(photos, "photo")
        with refusing(), ThreadPoolExecutor(len(self.views) + 1) as pool:
            pace = self._pace.after(time_s)
            cloud = as_cloud(points_m, colours) if self.reads_clouds or points_m is not None else None
            if pace.fault:
                self.reset()
                self._pace = pace
                raise ValueError(pace.fault)
            sample = self._tested_sample(cloud) if cloud else None
            frames = pool.map(self._frame, [photos[view] for view in self.views], self.views)
            tested = pool.submit(self._tested_frames, frames, sample)
            tracker = self._new_tracker() if pace.gaps else copy(self._tracker)
            voxels = self._voxels(cloud)
            points = tracker.push(voxels) if voxels else None
            scan = self._arrays(tested.result(), points)
        if pace.gaps:
            self.reset()
        self._tracker, self._pace = tracker, pace
        return self._decoder.push(self.score(scan)).graph
