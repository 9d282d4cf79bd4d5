"""`tritemp predict --data`: raw, unlabelled takes to scene graphs."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ..cache.clips import stack
from ..core.arrays import Cloud
from ..core.compute.tuning import paths_to_try
from ..core.errors import Problems, naming_place
from ..core.files import digest
from ..core.manifest import Trust, skipped_tests
from ..core.progress import progress_bar
from ..core.resources import allowed_cpus
from ..core.takes import ScanId
from ..core.timing import Timeline
from ..runs.saved import SavedModel, require_clouds
from ..sources.dataset import Dataset
from ..sources.inspection import check_files
from ..sources.missing import about_missing
from ..sources.recording import Scan
from ..sources.take_checks import check_geometry
from ..sources.video import keeping_videos_open
from .decoding import Decoded, run_decoders
from .decoding_file import update_decoding
from .dense import DenseScan, Predicted
from .opening import marks_of
from .outputs import write_predictions
from .runner import Runner, origin_of
from .scan_inputs import Frame, ScanPreparer
from .stream import new_tracker, tell_other_cameras
from .stream_input import refusing
from .window import Window


class _Prepared(NamedTuple):
    frames: list[Frame]
    voxels: Cloud | None


def _prepare(preparer: ScanPreparer, views: Sequence[int], scan: Scan) -> _Prepared:
    with naming_place(f"Scan {scan.id}"), refusing():
        frames = [
            preparer.frame(scan.photos[view], own, scan.cameras.get(view))
            if view in scan.photos
            else preparer.blank_frame(scan.cameras.get(view))
            for view, own in zip(views, preparer.model.views)
        ]
        return _Prepared(frames, preparer.voxels(scan.read_cloud() if preparer.reads_clouds else None))


def _prepared_ahead(prepare: Callable[[Scan], _Prepared], scans: list[Scan]) -> Iterator[_Prepared]:
    """Videos are read by one thread, in order."""
    readers = 1 if scans[0].video_frames() else min(8, allowed_cpus())
    with ThreadPoolExecutor(readers) as pool, ExitStack() as videos:
        if readers == 1:
            kept_open = keeping_videos_open()
            pool.submit(kept_open.__enter__)
            videos.callback(pool.submit, kept_open.__exit__, None, None, None)
        ahead: deque[Future[_Prepared]] = deque()
        for scan in scans:
            ahead.append(pool.submit(prepare, scan))
            if len(ahead) > readers:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _checked(dataset: Dataset, views: Sequence[int], trust: Trust) -> Dataset:
    """Without its annotations."""
    problems = Problems()
    takes = {
        take: [replace(scan, poses=None, masks={}, instances=None) for scan in scans]
        for take, scans in dataset.takes.items()
    }
    dataset = replace(dataset, takes=takes)
    check_files(list(dataset.scans()), views, problems)
    for scans in takes.values():
        check_geometry(scans, views, dataset.manifest, problems, trust)
    problems.raise_errors(about_missing(problems))
    return dataset


def _predict_take(
    window: Window, preparer: ScanPreparer, views: Sequence[int], scans: list[Scan], timeline: Timeline
) -> Iterator[tuple[ScanId, DenseScan]]:
    for scan, (frames, voxels) in zip(scans, _prepared_ahead(partial(_prepare, preparer, views), scans)):
        is_start = timeline.stretch(scan.id) == scan.id
        if is_start:
            window.reset()
        if is_start or not voxels:
            tracker = new_tracker(preparer.model)
        arrays = preparer.arrays(frames, tracker.push(voxels) if voxels else None, list(map(scan.cameras.get, views)))
        is_blind = views[0] in scan.blank_views and window.inference.needs_first_view(arrays)
        yield scan.id, window.push(stack([[arrays]])).in_photo(frames[0].placement, is_blind)


class PredictedRecordings(NamedTuple):
    predicted: Predicted
    decoded: dict[ScanId, Decoded]
    timeline: Timeline

    def write(self, out: Path, model: SavedModel) -> None:
        write_predictions(out, self.predicted, self.decoded, model.manifest, self.timeline)


def predict_recordings(
    model: SavedModel, dataset: Dataset, views: Sequence[int], trust_geometry: Trust = False
) -> PredictedRecordings:
    """The recordings' manifest gives their units and rig, and the model its vocabulary."""
    require_clouds(model.config, dataset.has_clouds, dataset.root)
    dataset = _checked(dataset, views, trust_geometry)
    tell_other_cameras(model, views)
    timeline = dataset.timeline()
    total = sum(map(len, dataset.takes.values()))
    runner = Runner(model)
    hardware = runner.load().hardware
    decoding = update_decoding(runner)
    window = Window(runner.load(), paths_to_try(model.machine.compile, hardware, total, total))
    preparer = ScanPreparer(model, skipped_tests(trust_geometry, dataset.manifest), dataset.manifest.room.size_m)
    takes = (_predict_take(window, preparer, views, scans, timeline) for scans in dataset.takes.values())
    predicted = progress_bar("predict", "scan", chain.from_iterable(takes), total=total)
    dense = {scan: scores for scan, scores in predicted if not scan.offset}
    marks = {take: marks_of(scans, views) for take, scans in dataset.takes.items()}
    origin = origin_of(model, digest([sorted(own) for own in marks.values()]), marks, dataset.manifest.simulated)
    origin.precision = hardware.precision
    origin.incomplete = sum(bool(scan.lacks) for scan in dataset.scans())
    decoded = dict(run_decoders(dense, decoding, model.manifest, timeline))
    return PredictedRecordings(Predicted(dense, origin), decoded, timeline)
