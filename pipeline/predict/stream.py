"""Scene graphs from raw photos and clouds, one scan at a time."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from ...model.network import Parts
from ..cache.clips import ScanArrays, stack
from ..core.arrays import Array, Cloud
from ..core.cameras import Camera
from ..core.compute.tuning import MIN_CALLS_TO_REPLAY, paths_to_try
from ..core.config import Precision
from ..core.errors import InputError
from ..core.graphs import SceneGraph
from ..core.manifest import Trust, skipped_tests
from ..core.outages import Latest
from ..core.progress import tell
from ..core.resources import allowed_cpus
from ..runs.saved import SavedModel, open_model
from ..sources.clouds import fuse, without_colours
from ..sources.geometry import overlap_findings
from ..transforms.points import AnchorTracker
from .decoding import Decoder
from .decoding_file import update_decoding
from .dense import DenseScan
from .live_rig import Cameras, LiveRig, camera_order
from .pace import Pace
from .runner import Runner
from .scan_inputs import Frame, ScanPreparer
from .stream_input import Photo, as_cloud, as_depth, as_picture, refusing
from .window import Window

MAX_SEARCH_THREADS = 4


def new_tracker(model: SavedModel) -> AnchorTracker:
    return AnchorTracker(model.config.prepare.points, threads=min(MAX_SEARCH_THREADS, allowed_cpus()))


def tell_other_cameras(model: SavedModel, order: Sequence[int]) -> None:
    if tuple(order) != model.views:
        tell(f"Cameras {list(order)} stand for the model's views {list(model.views)}.")


class _Scene(NamedTuple):
    """A cloud, and the cameras in its world."""

    voxels: Cloud
    cameras: Mapping[int, Camera]


class Predictor:
    """Holds the last few scans and nothing else, so its memory is constant. Each frame is encoded once."""

    def __init__(
        self,
        model: str | Path | SavedModel,
        cameras: Cameras | None = None,
        parts: Parts | None = None,
        compile: bool | Literal["auto"] = "auto",
        scans: int = MIN_CALLS_TO_REPLAY,
        precision: Precision | None = None,
        trust_geometry: Trust = False,
        views: Sequence[int] | None = None,
        allow_missing: bool = False,
    ) -> None:
        """`model` is a run or an exported folder. `views` are your cameras' numbers, in the order of the model's.

        `compile` and `precision` are as the `machine` settings, and `scans` is about how many will be pushed.
        The first scan waits while a faster path is set up and checked.
        With `allow_missing`, a scan may lack some of its photos, or its cloud.
        """
        overrides = [f"machine.precision={precision}"] if precision else []
        self.model = model if isinstance(model, SavedModel) else open_model(Path(model), overrides, parts)
        if views is not None and len(set(views)) != len(self.model.views):
            raise InputError(f"The model reads {len(self.model.views)} different views, not {list(views)}.")
        self._named_views = views
        self._trust = trust_geometry
        self._allow_missing = allow_missing
        self.calibrate(self.model.manifest.own_rig if cameras is None else cameras)
        runner = Runner(self.model)
        self.inference = runner.load()
        self.decoding = update_decoding(runner)
        self._window = Window(self.inference, paths_to_try(compile, self.inference.hardware, scans, scans))
        self.reset()

    def calibrate(self, cameras: Cameras) -> None:
        """A model without a point branch needs none."""
        self._rig = LiveRig(cameras, self.model.manifest)
        manifest = self._rig.manifest
        self._preparer = ScanPreparer(self.model, skipped_tests(self._trust, manifest), manifest.room.size_m)
        self.views: list[int] = []
        """Your cameras' numbers. Without a calibration, they follow from the first photos."""
        if self._preparer.reads_clouds or self._rig.offered():
            self._choose_views(list(dict.fromkeys(self._rig.offered())), "calibration")

    def _choose_views(self, offered: Sequence[int], what: str) -> None:
        order = list(self._named_views or camera_order(self.model.views, offered) or self.model.views)
        self._require_views(order, offered, what)
        tell_other_cameras(self.model, order)
        self.views = order

    def _require_views(self, views: Sequence[int], given: Collection[int], what: str) -> None:
        if missing := [view for view in views if view not in given]:
            example = "cameras=" * (what == "calibration") + f"{{{missing[0]}: PATH, ...}}"
            raise InputError(f"The model reads views {list(views)}, and has no {what} for {missing}. Pass {example}.")

    def reset(self) -> None:
        """Forgets the past. The next scan is treated as the first of a take."""
        self._window.reset()
        self._tracker = new_tracker(self.model)
        self._decoder = Decoder(self.decoding, self.model.manifest)
        self._pace = Pace(self.model.manifest.interval_s)
        self._latest_frames: dict[int, Latest[Frame]] = {}
        self._latest_scene: Latest[_Scene] = Latest()

    def score(self, scan: ScanArrays) -> DenseScan:
        """Moves the window on by one scan."""
        return self._window.push(stack([[scan]]))

    def _fused(self, depth: Mapping[int, Array | Path | str], photos: Mapping[int, Photo]) -> Cloud:
        if not isinstance(depth, Mapping) or not depth:
            raise ValueError("give depth as depth maps by camera number")
        if not self._allow_missing and (bare := [view for view in depth if view not in photos]):
            raise ValueError(f"each depth map needs its camera's photo, for the cloud's colours, and {bare} have none")
        readings = {}
        for view, given in sorted(depth.items()):
            with refusing(f"the depth of camera {view}"):
                sensor = self._rig.sensor(view)
                readings[view] = sensor, as_depth(given, sensor)
        self._preparer.test(
            overlap_findings(list(readings.values()), "Are the depth's step and the calibration's unit right?")
        )
        return fuse(
            sensor.unproject(
                steps, partial(as_picture, photos[view], sensor.camera) if view in photos else without_colours
            )
            for view, (sensor, steps) in readings.items()
        )

    def _cloud(
        self,
        photos: Mapping[int, Photo],
        points_m: Array | None,
        colours: Array | None,
        depth: Mapping[int, Array | Path | str] | None,
    ) -> Cloud | None:
        if depth is not None and points_m is not None:
            raise ValueError("give a cloud or depth maps, not both")
        if self._allow_missing and points_m is None and colours is None and isinstance(depth, Mapping | None):
            depth = {view: own for view, own in (depth or {}).items() if own is not None}
            if not depth:
                return None
        if depth is not None:
            return self._fused(depth, photos) if self._preparer.reads_clouds else None
        return as_cloud(points_m, colours) if self._preparer.reads_clouds or points_m is not None else None

    def _frame(self, photos: Mapping[int, Photo], cameras: Mapping[int, Camera], view: int) -> tuple[int, Frame]:
        return view, self._preparer.frame(photos[view], self.model.views[self.views.index(view)], cameras.get(view))

    def _tested(
        self, frames: Iterable[tuple[int, Frame]], sample: Cloud | None, cameras: Mapping[int, Camera]
    ) -> dict[int, Frame]:
        by_view = dict(frames)
        if sample:
            self._preparer.test_frames(by_view, sample, cameras)
        return by_view

    def _shown(self, frames: Mapping[int, Frame], view: int) -> Frame:
        """Moves on by one scan."""
        latest = self._latest_frames[view] = self._latest_frames.get(view, Latest()).after(frames.get(view))
        return latest.reading or self._preparer.blank_frame(self._rig.rig.colour.get(view))

    def _given(self, photos: Mapping[int, Photo | None]) -> dict[int, Photo]:
        offered = photos if isinstance(photos, Mapping) else {}
        given = {view: photo for view, photo in offered.items() if photo is not None}
        if not self.views:
            self._choose_views(list(offered), "photo")
        if not self._allow_missing or not isinstance(photos, Mapping):
            self._require_views(self.views, given, "photo")
        elif offered.keys() - {*self.views, *self._rig.rig.colour}:  # A mistaken number is no outage.
            self._require_views(self.views, offered, "photo")
        return given

    def push(
        self,
        photos: Mapping[int, Photo | None],
        points_m: Array | None = None,
        colours: Array | None = None,
        time_s: float | None = None,
        depth: Mapping[int, Array | Path | str] | None = None,
    ) -> SceneGraph:
        """This scan's scene graph. Push one scan a second, or as often as the model was trained for.

        If `time_s` shows a dropped scan or goes backwards, the past is forgotten first, as by `reset`.
        A scan that is refused leaves the predictor as it was, unless that is for its time.
        """
        given = self._given(photos)
        with refusing(), ThreadPoolExecutor(len(self.views) + 1) as pool:
            pace = self._pace.after(time_s)
            cloud = self._cloud(given, points_m, colours, depth)
            if pace.fault:
                self.reset()
                self._pace = pace
                raise ValueError(pace.fault)
            cloud, cameras = self._rig.stand_upright(cloud) if cloud else (None, self._rig.rig.colour)
            sample = self._preparer.tested_sample(cloud) if cloud else None
            untested = pool.map(partial(self._frame, given, cameras), [view for view in self.views if view in given])
            testing = pool.submit(self._tested, untested, sample, cameras)
            voxels = self._preparer.voxels(cloud)
            latest = (Latest[_Scene]() if pace.gaps else self._latest_scene).after(voxels and _Scene(voxels, cameras))
            scene = latest.reading
            tracker = copy(self._tracker) if scene and not pace.gaps else new_tracker(self.model)
            points = tracker.push(scene.voxels) if scene else None
            tested = testing.result()
        if pace.gaps:
            self.reset()
        self._tracker, self._pace, self._latest_scene = tracker, pace, latest
        frames = [self._shown(tested, view) for view in self.views]
        own_cameras = [scene.cameras[view] for view in self.views] if scene else []
        arrays = self._preparer.arrays(frames, points, own_cameras)
        is_blank = self._latest_frames[self.views[0]].reading is None
        is_blind = is_blank and self._window.inference.needs_first_view(arrays)
        return self._decoder.push(self.score(arrays).in_photo(frames[0].placement, is_blind)).graph
