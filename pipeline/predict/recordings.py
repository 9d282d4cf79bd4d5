"""`tritemp predict --data`: raw, unlabelled takes to scene graphs."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ..core.arrays import Array, Cloud
from ..core.errors import Problems, naming_place
from ..core.files import digest
from ..core.progress import progress_bar
from ..core.provenance import file_mark
from ..core.resources import allowed_cpus
from ..runs.saved import SavedModel, require_clouds, require_rate
from ..sources.dataset import Dataset, check_views, open_dataset
from ..sources.geometry import check_geometry
from ..sources.inspection import check_files
from ..sources.recording import Scan
from .decoding import run_decoders
from .dense import Dense, Predicted
from .outputs import write_predictions
from .runner import origin_of
from .stream import Predictor


def _prepare(predictor: Predictor, scan: Scan) -> tuple[list[Array], Cloud | None]:
    with naming_place(f"Scan {scan.id}"):
        return predictor.prepare(scan.photos, scan.read_cloud() if predictor.reads_clouds else None)


def _prepared(predictor: Predictor, scans: list[Scan]) -> Iterator[tuple[list[Array], Cloud | None]]:
    readers = min(8, allowed_cpus())
    with ThreadPoolExecutor(readers) as pool:
        ahead: deque[Future[tuple[list[Array], Cloud | None]]] = deque()
        for scan in scans:
            ahead.append(pool.submit(_prepare, predictor, scan))
            if len(ahead) > readers:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _marks(scans: list[Scan], views: Sequence[int]) -> set[str]:
    return {file_mark(path) for scan in scans for path in (*scan.cloud_files(), *map(scan.photos.__getitem__, views))}


def _checked_recordings(model: SavedModel, data: Path, manifest: Path | None, trust_geometry: bool) -> Dataset:
    """Without their annotations, which a prediction has no use for."""
    problems = Problems()
    dataset = open_dataset(data, problems, manifest, model.manifest)
    require_rate(model, dataset.manifest, data)
    check_views(dataset, model.views, problems)
    problems.raise_errors()
    require_clouds(model.config, dataset.has_clouds, data)
    takes = {
        take: [replace(scan, poses=None, instances=None) for scan in scans] for take, scans in dataset.takes.items()
    }
    dataset = replace(dataset, takes=takes)
    check_files(list(dataset.scans()), model.views, problems)
    for scans in [] if trust_geometry else takes.values():
        check_geometry(scans, model.views, problems)
    problems.raise_errors()
    return dataset


def predict_recordings(
    model: SavedModel, data: Path, out: Path, manifest: Path | None = None, trust_geometry: bool = False
) -> int:
    """Returns the number of scans. The recordings' manifest gives their units and rig, and the model its vocabulary."""
    dataset = _checked_recordings(model, data, manifest, trust_geometry)
    timeline = dataset.timeline()
    total = sum(map(len, dataset.takes.values()))
    predictor = Predictor(model, next(dataset.scans()).cameras, compile=model.machine.compile, scans=total)
    dense: Dense = {}
    with progress_bar("predict", "scan", total=total) as bar:
        for scans in dataset.takes.values():
            predictor.calibrate(scans[0].cameras)
            for scan, prepared in zip(scans, _prepared(predictor, scans)):
                if timeline.stretch(scan.id) == scan.id:
                    predictor.reset()
                dense[scan.id] = predictor.score(predictor.locate(*prepared))
                bar.update()
    marks = {take: _marks(scans, model.views) for take, scans in dataset.takes.items()}
    origin = origin_of(model, digest([sorted(own) for own in marks.values()]), marks, dataset.manifest.simulated)
    origin.precision = predictor.inference.hardware.precision
    decoded = dict(run_decoders(dense, predictor.decoding, model.manifest, timeline))
    write_predictions(out, Predicted(dense, origin), decoded, model.manifest, timeline)
    return total
