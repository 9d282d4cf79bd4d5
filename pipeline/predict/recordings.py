"""`tritemp predict --data`: raw, unlabelled takes to scene graphs."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ..allowance import allowed_cpus
from ..errors import Problems, within
from ..files import digest
from ..graphs import Graphs
from ..prepare.check import check_files
from ..prepare.geometry import check_geometry
from ..progress import progress_bar
from ..provenance import file_mark
from ..sources.cameras import Array
from ..sources.clouds import Cloud
from ..sources.dataset import check_views, open_dataset
from ..sources.recording import Scan
from .dense import Dense, Predicted
from .outputs import write_predictions
from .saved import SavedModel
from .stream import Predictor


def _prepare(predictor: Predictor, scan: Scan) -> tuple[list[Array], Cloud]:
    with within(f"Scan {scan.id}"):
        return predictor.prepare(scan.photos, scan.cloud.read())


def _prepared(predictor: Predictor, scans: list[Scan]) -> Iterator[tuple[list[Array], Cloud]]:
    readers = min(8, allowed_cpus())
    with ThreadPoolExecutor(readers) as pool:
        ahead: deque[Future[tuple[list[Array], Cloud]]] = deque()
        for scan in scans:
            ahead.append(pool.submit(_prepare, predictor, scan))
            if len(ahead) > readers:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _marks(scans: list[Scan], views: Sequence[int]) -> set[str]:
    return {file_mark(path) for scan in scans for path in (*scan.cloud.files(), *map(scan.photos.__getitem__, views))}


def predict_recordings(
    saved: SavedModel, data: Path, out: Path, manifest: Path | None = None, trust_geometry: bool = False
) -> Graphs:
    """The recordings' manifest gives their units and rig; the vocabulary is the model's."""
    problems, views = Problems(), saved.config.model.views
    dataset = open_dataset(data, problems, manifest, saved.manifest)
    saved.require_rate(dataset.manifest, data)
    check_views(dataset, views, problems)
    problems.raise_errors()
    takes = {
        take: [replace(scan, poses=None, instances=None) for scan in scans] for take, scans in dataset.takes.items()
    }
    check_files([scan for scans in takes.values() for scan in scans], views, problems)
    for scans in [] if trust_geometry else takes.values():
        check_geometry(scans, views, dataset.manifest, problems)
    problems.raise_errors()
    dense: Dense = {}
    timeline = dataset.timeline()
    total, first = sum(map(len, takes.values())), next(iter(takes.values()))[0]
    predictor = Predictor(saved, first.cameras, compile=saved.machine.compile, scans=total)
    with progress_bar("predict", "scan", total=total) as bar:
        for scans in takes.values():
            predictor.calibrate(scans[0].cameras)
            for scan, prepared in zip(scans, _prepared(predictor, scans)):
                if timeline.stretch(scan.id) == scan.id:
                    predictor.reset()
                dense[scan.id] = predictor.score(predictor.locate(*prepared))
                bar.update()
    marks = {take: _marks(scans, views) for take, scans in takes.items()}
    origin = saved.origin(digest([sorted(own) for own in marks.values()]), marks, dataset.manifest.simulated)
    origin.precision = saved.inference.hardware.precision
    return write_predictions(out, Predicted(dense, origin), saved.decoding, saved.manifest, timeline)
