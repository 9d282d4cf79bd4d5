"""What a take's video shows: a cache or recordings, with a model's graphs, a file's, or the labels alone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..cache.reader import Cache
from ..cache.stages import Kind, for_views
from ..core.arrays import Array
from ..core.errors import InputError, short_list, warn
from ..core.graphs import Graphs
from ..core.manifest import Manifest, Trust
from ..core.takes import ScanId, Take
from ..core.timing import Timeline
from ..predict.decoding import decode, graphs_of
from ..predict.decoding_file import update_decoding
from ..predict.opening import Recordings
from ..predict.runner import Runner, read_stored, split_origin
from ..predict.stored import PredictionFile, about_other_cache, read_predictions
from ..runs.saved import SavedModel
from ..scoring.mistakes import predicted_names
from ..scoring.scores import score
from ..sources.missing import require_photos
from ..transforms.frames import BAR_GREY
from .drawing import PANEL


@dataclass(frozen=True)
class Footage:
    scans: list[ScanId]
    views: Sequence[int]
    frame: Callable[[ScanId, int], Array]
    manifest: Manifest
    timeline: Timeline
    predicted: Graphs | None = None
    """With boxes in the first view."""
    truth: dict[int, Graphs] = field(default_factory=dict)
    """By view, with its boxes, and under the prediction's names."""


@dataclass(frozen=True)
class Excerpt:
    """A take, or some of its scans, as the user typed them."""

    take: str
    scans: str | None = None

    def take_among(self, takes: Sequence[Take], manifest: Manifest, place: Path) -> Take:
        try:
            take = manifest.rules.scan_named(f"{self.take}_000000").take
        except InputError:
            take = self.take
        if take not in takes:
            raise InputError(f"{place} has no take {self.take!r}. Its takes are {short_list(takes, 20)}.")
        return take

    def chosen(self, scans: Sequence[ScanId]) -> list[ScanId]:
        match = re.fullmatch(r"\s*([0-9]{0,9})\s*[-:\u2013]\s*([0-9]{0,9})\s*", self.scans or "-")
        if not match:
            raise InputError(
                f"--scans {self.scans!r}: write the first and the last, as 100-160. Either may be left out."
            )
        numbers = range(int(match[1] or 0), int(match[2] or scans[-1].number) + 1)
        if not (chosen := [scan for scan in scans if scan.number in numbers]):
            raise InputError(
                f"--scans {self.scans}: take {self.take} has scans {scans[0].number} to {scans[-1].number}."
            )
        return chosen


def _from_file(path: Path, scans: list[ScanId], manifest: Manifest) -> PredictionFile:
    file = read_predictions(path, manifest)
    warn(*file.warnings)
    if missing := [scan for scan in scans if scan not in file.graphs]:
        raise InputError(
            f"{path} has no prediction for {short_list(missing, 3)}. Choose others with --take and --scans."
        )
    return file


def _with_first(view: int | None, views: Sequence[int]) -> list[int]:
    return sorted(views, key=lambda own: own != view)


def _predict_cached(model: SavedModel, cache: Cache, scans: list[ScanId]) -> Graphs:
    """From the take's start, so that people have the names that they have in its prediction files."""
    take = scans[0].take
    split = cache.manifest.split_of(take) or "test"
    runner = Runner(model)
    decoding = update_decoding(runner, cache.path)
    wanted = [scan for scan in cache.numbered(take) if scan <= scans[-1]]
    stored = read_stored(model, split, split_origin(model, cache, split))
    dense = {scan: stored.dense[scan] for scan in wanted} if stored else runner.predict_scans(cache, wanted)
    return decode(dense, decoding, model.manifest, cache.timeline)


def from_cache(cache: Cache, excerpt: Excerpt, model: SavedModel | None, predictions: Path | None) -> Footage:
    take = excerpt.take_among(list(cache.index.takes), cache.manifest, cache.path)
    scans = excerpt.chosen(cache.numbered(take))
    views: Sequence[int] = model.views if model else cache.index.prepare.views
    predicted = None
    if predictions:
        file = _from_file(predictions, scans, cache.manifest)
        warn(*about_other_cache(file.origin, cache) if file.origin else ())
        predicted, views = file.graphs, _with_first(file.view, views)
    elif model:
        predicted = _predict_cached(model, cache, scans)
    cache.require(for_views(Kind.FRAMES, views))
    split, shown = cache.manifest.split_of(take), set(scans)
    truth = {view: {scan: own for scan, own in cache.graphs(split, view).items() if scan in shown} for view in views}
    if predicted is not None:
        first = truth[views[0]]
        renamings = score(predicted, first, cache.manifest).renamings
        names = {scan: predicted_names(graph, renamings[scan]) for scan, graph in first.items()}
        truth = {view: {scan: graph.renamed(names[scan]) for scan, graph in own.items()} for view, own in truth.items()}
    return Footage(scans, views, cache.frame, cache.manifest, cache.timeline, predicted, truth)


def from_recordings(
    data: Path,
    excerpt: Excerpt,
    model: SavedModel | None,
    predictions: Path | None,
    manifest: Path | None,
    trust: Trust,
    allow_missing: bool = False,
) -> Footage:
    recordings = Recordings.open(model, data, manifest, allow_missing)
    dataset = recordings.dataset
    take = excerpt.take_among(list(dataset.takes), dataset.manifest, data)
    listed = {scan.id: scan for scan in dataset.numbered()[take]}
    scans = excerpt.chosen(list(listed))
    views = recordings.views or sorted({view for scan in scans for view in listed[scan].photos})
    require_photos([listed[scan] for scan in scans], views)
    vocabulary = model.manifest if model else dataset.manifest
    predicted = None
    if predictions:
        file = _from_file(predictions, scans, vocabulary)
        warn(*recordings.about_others(file.origin, [take]) if file.origin else ())
        predicted, views = file.graphs, views if model else _with_first(file.view, views)
    elif model:
        from ..predict.recordings import predict_recordings

        so_far = replace(dataset, takes={take: [scan for scan in dataset.takes[take] if scan.id <= scans[-1]]})
        predicted = graphs_of(predict_recordings(model, so_far, views, trust).decoded)

    def frame(scan: ScanId, view: int) -> Array:
        if view not in listed[scan].photos:
            return np.full((*PANEL[::-1], 3), BAR_GREY, np.uint8)
        width, height = listed[scan].photo_px(view)
        return listed[scan].read_photo(view, (1, PANEL[0]) if width * PANEL[1] > height * PANEL[0] else (PANEL[1], 1))

    shown = vocabulary.model_copy(update={"simulated": dataset.manifest.simulated})
    return Footage(scans, views, frame, shown, dataset.timeline(), predicted)
