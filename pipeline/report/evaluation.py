"""Scores a run or a prediction file, and gathers what a reader must know to trust the figures."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ..cache.reader import Cache
from ..errors import InputError, some
from ..files import digest
from ..graphs import Graphs
from ..manifest import Manifest, Split
from ..predict.dense import Origin, read_entities
from ..predict.official import read_official
from ..provenance import Inputs
from ..sources.labels import WHERE_TO_GET, require_labels
from ..timing import Timeline
from .matching import Rule, can_match_boxes
from .scores import Scores, most_frequent, score

if TYPE_CHECKING:
    from ..predict.saved import SavedModel


@dataclass
class Evaluation:
    name: str
    predicted: Graphs
    truth: Graphs
    manifest: Manifest
    rule: Rule | None = None
    origin: Origin | None = None
    cache: Cache | None = None
    saved: "SavedModel | None" = None
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def scores(self) -> Scores:
        return score(self.predicted, self.truth, self.manifest, self.rule, self.timeline)

    @property
    def timeline(self) -> Timeline:
        return self.cache.timeline if self.cache else Timeline(self.manifest.interval_s)

    @property
    def can_match_boxes(self) -> bool:
        """By default, never for a file. That rule passes over surplus people, and a file can hold any number."""
        return self.saved is not None and can_match_boxes(self.predicted, self.truth)

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.scores.table()

    @property
    def simulated(self) -> bool:
        return self.manifest.simulated or bool(self.origin and self.origin.simulated)

    @cached_property
    def takes(self) -> list[int]:
        return sorted({scene.take for scene in self.truth})

    @property
    def is_published_test(self) -> bool:
        """Whether these are the very scans behind the paper's Table 1."""
        whole = self.takes == sorted(self.manifest.splits.get("test", ())) and len(self.truth) == sum(
            self.manifest.scans.get(take, 0) for take in self.takes
        )
        return whole and self.manifest.name == "4D-OR" and not self.simulated

    def exposure(self) -> list[str]:
        """Why these takes are not held out. Empty if they are, or if the model is not one of ours."""
        if self.origin is None:
            return []
        notes = []
        if seen := sorted({*self.takes} & {*self.origin.trained_on}):
            notes.append(f"Not held out: the model, or one that it was started from, was trained on takes {seen}.")
        if seen := sorted({*self.takes} & {*self.origin.tuned_on}):
            notes.append(f"Not held out: weights were chosen, and the decoding fitted, on takes {seen}.")
        if not self.origin.history_is_whole:
            notes.append("Perhaps not held out: there is no record of what the weights that it started from had seen.")
        return notes

    def cautions(self) -> list[str]:
        """Reasons not to take the figures at face value."""
        notes = [f"Simulated data. These are not {self.manifest.name} results."] * self.simulated + self.exposure()
        if self.origin and self.origin.stopped_at:
            notes.append("Unfinished: the run has taken {:,} of its {:,} steps.".format(*self.origin.stopped_at))
        if self.saved and self.saved.decoding.is_by_hand:
            notes.append("The decoding was set by hand. If these takes guided that, they are not held out.")
        if absent := self.table.predicate[self.table.support == 0].tolist():
            notes.append(f"No true example of {some(absent, 20)}. Each counts as F1 0 in the means.")
        if not self.saved and self.scores.rule != "best":
            notes.append(f"Matching by {self.scores.rule} passes over surplus people, so guessing can pay.")
        return notes + (self.cache.outdated() if self.cache else []) + self.warnings

    def inputs(self) -> Inputs:
        """What the figures were made from."""
        predictions, labels = (
            digest([(scene, dict(graph.entities), graph.relations) for scene, graph in sorted(graphs.items())])
            for graphs in (self.predicted, self.truth)
        )
        made = {"predictions": predictions, "labels": labels, "match": self.scores.rule, "tritemp": version("tritemp")}
        return (self.origin.inputs if self.origin else {}) | made

    def _means(self, scores: Scores) -> str:
        return ", ".join(f"{name} {value:.3f}" for name, value in zip(scores.rows[-2:], scores.f1()[-2:]))

    def facts(self) -> list[str]:
        scores, pairs = self.scores, self.table.support.iloc[-1]
        lines = [f"Takes [{some(self.takes, 20)}]: {len(self.truth):,} scans, {pairs:,} ordered pairs."]
        lines.append(f"People matched by {scores.rule}: {self._means(scores)}.")
        others: list[Rule] = ["boxes", "best"] if self.can_match_boxes else ["best"]
        for rule in (rule for rule in others if rule != scores.rule):
            try:
                means = self._means(score(self.predicted, self.truth, self.manifest, rule))
            except InputError as error:
                means = f"not found. {str(error).rstrip('.')}"
            lines.append(f"Matched by {rule} instead: {means}.")
        if self.cache and (training := self.cache.graphs("train")):
            baseline = score(most_frequent(training, self.truth), self.truth, self.manifest, "names")
            lines.append(f"The most frequent training label of each pair scores {self._means(baseline)}.")
        lines += [f"Take {take}: {scores.rows[-2]} {scores.f1(take)[-2]:.3f}." for take in self.takes]
        lines.append(f"{scores.unscored:,} predicted relations are about entities that are not there, and go unscored.")
        if self.origin:
            lines.append(
                f"Language model: {self.origin.text_model or 'none'}. Precision: {self.origin.precision or 'unknown'}."
            )
        if not self.scores.has_interval().all():
            lines.append("An interval is left out where there are too few events to support one.")
        return lines + ([self.saved.decoding.describe()] if self.saved else [])


def evaluate_run(saved: "SavedModel", split: Split | None = None, rule: Rule | None = None) -> Evaluation:
    split = split or saved.default_split()
    if not (truth := saved.truth(split)):
        raise InputError(f"The cache {saved.cache.path} has no labels for the {split} split. {WHERE_TO_GET}")
    graphs, cache, origin = saved.predict_and_keep(split), saved.cache, saved.predicted(split).origin
    evaluation = Evaluation(str(saved.folder), graphs, truth, cache.manifest, rule, origin, cache, saved)
    if absent := sorted(set(cache.manifest.splits.get(split, ())) - set(evaluation.takes)):
        evaluation.warnings.append(f"Only part of the {split} split: the cache has no labelled scan of takes {absent}.")
    return evaluation


def _with_boxes(graphs: Graphs, dense: Path) -> tuple[Graphs, Origin | None, list[str]]:
    """Adds the boxes from the file that `tritemp predict` wrote beside the graphs, if it still fits them."""
    if not dense.exists():
        return graphs, None, []
    try:
        entities, origin = read_entities(dense)
    except InputError as error:
        return graphs, None, [f"{error} So there are no boxes, and nothing says whether these takes were held out."]
    if unfit := [scene for scene, graph in graphs.items() if graph.entities.keys() - entities.get(scene, {}).keys()]:
        return (
            graphs,
            origin,
            [f"{dense} has other entities than the predictions in {some(unfit)}. Its boxes are not used."],
        )
    return {scene: replace(graph, entities=entities.get(scene, {})) for scene, graph in graphs.items()}, origin, []


def evaluate_file(
    predictions: Path, labels: Path | None, manifest: Manifest, rule: Rule | None = None, cache_path: Path | None = None
) -> Evaluation:
    """The truth is in `labels`, or else in the cache, which also has the true boxes."""
    cache = Cache(cache_path) if cache_path else None
    manifest = cache.manifest if cache else manifest
    predicted, origin, warnings = _with_boxes(read_official(predictions, manifest), predictions.with_suffix(".h5"))
    truth = cache.graphs(None, origin.view if origin else None) if cache else {}
    if labels:
        read = require_labels(labels, manifest)
        manifest = manifest.model_copy(update={"simulated": manifest.simulated or read.simulated})
        truth = {
            scene: replace(
                graph, entities={name: truth.get(scene, graph).entities.get(name) for name in graph.entities}
            )
            for scene, graph in read.graphs.items()
        }
    if not predicted.keys() & truth.keys():
        takes = [sorted({scene.take for scene in side}) for side in (predicted, truth)]
        raise InputError(
            f"{predictions} has no labelled scan: its takes are {takes[0]}, and the labels' are {takes[1]}."
        )
    if labels is None or labels.is_dir():  # These hold every split, and only those that were predicted are meant.
        split_of = {take: manifest.split_of(take) for take in {scene.take for scene in (*predicted, *truth)}}
        splits = {split_of[scene.take] for scene in predicted}
        truth = {scene: graph for scene, graph in truth.items() if split_of[scene.take] in splits}
    evaluation = Evaluation(
        str(predictions), predicted, truth, manifest, rule or "best", origin, cache, warnings=warnings
    )
    if missing := sorted(truth.keys() - predicted.keys()):
        evaluation.warnings.append(
            f"{len(missing):,} of {len(truth):,} labelled scans are missing from the predictions ({some(missing, 3)}). "
            "They are scored as having no relations."
        )
    if extra := sorted(predicted.keys() - truth.keys()):
        evaluation.warnings.append(
            f"{len(extra):,} predicted scans have no labels and are not scored ({some(extra, 3)})."
        )
    return evaluation
