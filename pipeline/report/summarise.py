"""Gathers what `tritemp summary` needs: some takes' graphs and labels, and roles and phases learnt from others."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..answers.grading import Grader
from ..answers.learnt import LEARNT, Learnt, learn, learn_for, read_learnt, teaching_takes
from ..answers.looks import Photos
from ..answers.story import Story
from ..answers.takes import TakeGraphs, by_take
from ..cache.annotations import has_annotations, read_annotations
from ..cache.reader import Cache
from ..core.errors import InputError, command, warn
from ..core.graphs import Annotations, Graphs
from ..core.manifest import Manifest, Split, Trust, load_manifest
from ..core.takes import Take
from ..core.timing import Timeline
from ..predict.decoding import graphs_of
from ..predict.decoding_file import update_decoding
from ..predict.dense import Origin
from ..predict.from_cache import decode_split, keep_in_run
from ..predict.opening import Recordings, open_recordings
from ..predict.runner import Runner
from ..predict.stored import read_predictions
from ..runs.saved import SavedModel, open_cache
from ..scoring.matching import Rule
from ..scoring.scores import checked_rule
from ..sources.layouts.four_d_or.phases import annotations_of
from ..sources.truth import open_labels
from .evaluate import require_prediction_file
from .evaluation import SIMULATED, exposure
from .summary_photos import cached_photos, photos_of_file, recorded_photos

Teacher = Learnt | list[TakeGraphs]
"""What an exported model has learnt, or labelled takes to learn from."""


@dataclass
class Summary:
    graphs: Graphs
    manifest: Manifest
    timeline: Timeline
    teacher: Teacher
    origin: Origin | None
    truth: Graphs = field(default_factory=dict)
    known: Annotations = field(default_factory=Annotations)
    rule: Rule | None = None
    warnings: list[str] = field(default_factory=list)
    photos: Photos | None = None

    @cached_property
    def stories(self) -> list[Story]:
        takes = by_take(self.graphs, self.timeline, Annotations())
        names = [take.take for take in takes]
        learnt = (
            dict.fromkeys(names, self.teacher) if isinstance(self.teacher, Learnt) else learn_for(names, self.teacher)
        )
        return [Story.of(take, learnt[take.take], self.manifest, self.timeline, self.photos) for take in takes]

    @cached_property
    def labelled(self) -> dict[Take, TakeGraphs]:
        """Of the takes that are summarised."""
        takes = {scan.take for scan in self.graphs}
        truth = {scan: graph for scan, graph in self.truth.items() if scan.take in takes}
        return {take.take: take for take in by_take(truth, self.timeline, self.known)}

    @cached_property
    def grader(self) -> Grader:
        grader = Grader(checked_rule(self.rule, self.graphs, self.truth, self.manifest), self.manifest.patient)
        for story in self.stories:
            if story.take.take in self.labelled:
                grader.add(story, self.labelled[story.take.take])
        return grader

    def cautions(self, story: Story) -> Iterator[str]:
        take = story.take.take
        if self.manifest.simulated or (self.origin and self.origin.simulated):
            yield SIMULATED
        yield from exposure(self.origin, [take])
        yield from self.origin.about_missing() if self.origin else ()
        if self.origin and self.origin.incomplete and (empty := sum(not own.entities for own in story.take.graphs)):
            yield f"In {empty:,} scans of take {take} nothing was found, so the totals may be too short."
        if take in story.learnt.takes and (self.origin is None or exposure(self.origin, [take])):
            yield f"Not held out: the model's roles and phases were learnt from a take {take}."
        if self.manifest.staff and self.manifest.patient and not story.take.names(self.manifest.patient):
            yield f"Take {take} never names {self.manifest.patient}, who may be counted among the staff."
        if self.manifest.staff and not story.learnt.roles:
            yield "No roles have been learnt, since no other take's labels give any. People have numbers."
        if not self.teacher and not self.truth:
            yield "To learn from, a summary needs the labels of a --run, a --cache or --labels."
        if story.learnt.roles and not self.photos and story.take.has_boxes():
            yield "Without photos, people are not told apart by their colours. Give their --cache or --data."
        if not story.learnt.phases:
            yield "No phases have been learnt, since no other take's labels give any."
        scans = story.take.scans
        between = range(scans[0].number, scans[-1].number, self.manifest.rules.row_steps.get(take, 1))
        expected = {*between, *(scan.number for scan in (self.labelled[take].scans if take in self.labelled else ()))}
        if missing := len(expected - {scan.number for scan in scans}):
            shift = " Later times are early by as much." * (
                self.timeline.counts_rows(take) and take not in self.labelled
            )
            yield f"{missing:,} scans of take {take} have no prediction, so the totals are too short.{shift}"
        if self.timeline.counts_rows(take):
            yield "The files have no times, so each row counts as a second. With --cache, times are true."
        yield from self.warnings


def _taught_by(cache: Cache) -> list[TakeGraphs]:
    if not has_annotations(cache.path):
        warn(f"{cache.path} has no list of roles and phases. {command('prepare', '--cache', cache.path)} adds it.")
    return teaching_takes(cache)


def _teacher(model: SavedModel, cache: Cache | None = None) -> Teacher:
    if (model.folder / LEARNT).exists():
        return read_learnt(model.folder / LEARNT)
    own = model.record.cache
    if own and own.exists():
        return _taught_by(open_cache(model))
    if cache is None:
        warn(f"{model.folder} holds no roles or phases, and has no cache to learn them from. Export its run again.")
    return _taught_by(cache) if cache else []


def of_split(model: SavedModel, cache: Cache, split: Split | None, rule: Rule | None = None) -> Summary:
    split = split or ("test" if cache.takes("test") else cache.default_split())
    runner = Runner(model)
    runner.predict_split(cache, split)  # First, so that a cache without this split is refused at once.
    result = decode_split(runner, cache, split, update_decoding(runner, cache.path))
    keep_in_run(model, cache, split, result)
    truth, known = cache.graphs(split, model.views[0]), read_annotations(cache.path)
    graphs, origin = graphs_of(result.decoded), result.predicted.origin
    teacher, photos = _teacher(model, cache), cached_photos(cache, model.views[0])
    return Summary(graphs, cache.manifest, cache.timeline, teacher, origin, truth, known, rule, photos=photos)


def of_recordings(
    model: SavedModel, data: Path, manifest: Path | None, trust: Trust, out: Path, allow_missing: bool = False
) -> Summary:
    """The predictions are written to `out`."""
    from ..predict.recordings import predict_recordings

    teacher = _teacher(model)
    dataset, views = open_recordings(model, data, manifest, allow_missing)
    found = predict_recordings(model, dataset, views, trust)
    found.write(out, model)
    # Another room's take may well have the name of one that taught.
    learnt = teacher if isinstance(teacher, Learnt) else learn(teacher)
    graphs, photos = graphs_of(found.decoded), recorded_photos(dataset, views[0])
    return Summary(graphs, model.manifest, found.timeline, learnt, found.predicted.origin, photos=photos)


def of_file(
    predictions: Path,
    labels: Path | None,
    cache: Cache | None,
    model: SavedModel | None,
    named: Path | None,
    rule: Rule | None = None,
    recordings: Recordings | None = None,
) -> Summary:
    """Roles and phases are the model's, or else learnt from the other takes in `labels` or the cache.

    The `recordings` or the cache give the photos.
    """
    require_prediction_file(predictions)
    given = cache.manifest if cache else model.manifest if model else load_manifest(named) if named else None
    manifest = given or load_manifest()
    truth, known = {}, Annotations()
    if labels:
        read, manifest = open_labels(labels, given)
        manifest = manifest.model_copy(update={"simulated": manifest.simulated or read.simulated})
        truth, known = read.graphs, annotations_of(read)
    file = read_predictions(predictions, manifest)
    if not file.graphs:
        raise InputError(f"{predictions} holds no scan.")
    if cache and not labels:
        truth, known = cache.graphs(None, file.view), read_annotations(cache.path)
    is_cached = cache is not None and all(map(cache.holds, file.graphs))
    timeline = cache.timeline if cache and is_cached else file.timeline(manifest, truth)
    teacher: Teacher = []
    if model:
        teacher = _teacher(model, cache)
    elif labels:
        teacher = by_take(truth, timeline, known)
    elif cache:
        teacher = _taught_by(cache)
    photos, warnings = None, file.warnings
    if file.origin:
        photos, others = photos_of_file(file.origin, file.graphs, cache, recordings)
        warnings = [*warnings, *others]
    return Summary(
        file.graphs, manifest, timeline, teacher, file.origin, truth, known, rule or "best", warnings, photos
    )
