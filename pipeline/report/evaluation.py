"""Scores a run or a prediction file, and gathers what a reader must know to trust the figures."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ..cache.reader import Cache
from ..errors import InputError, some, warn
from ..graphs import Graphs
from ..manifest import Manifest, Split
from ..predict.dense import Origin, read_entities
from ..predict.official import read_official
from ..sources.labels import WHERE_TO_GET, require_labels
from .matching import Rule, can_match_boxes
from .scores import BLOCK_SCANS, Scores, most_frequent, score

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
        return score(self.predicted, self.truth, self.manifest, self.rule)

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.scores.table()

    @property
    def simulated(self) -> bool:
        return self.manifest.simulated or bool(self.origin and self.origin.simulated)

    @property
    def takes(self) -> list[int]:
        return sorted({scene.take for scene in self.truth})

    @property
    def is_published_test(self) -> bool:
        """Whether these are the very scans behind the paper's Table 1."""
        whole = self.takes == sorted(self.manifest.splits.get("test", ())) and len(self.truth) == sum(
            self.manifest.scans.get(take, 0) for take in self.takes
        )
        return whole and self.manifest.name == "4D-OR" and not self.simulated

    def cautions(self) -> list[str]:
        """Reasons not to take the figures at face value."""
        notes = [f"Simulated data. These are not {self.manifest.name} results."] * self.simulated
        if self.origin and (seen := sorted({*self.takes} & {*self.origin.trained_on})):
            notes.append(f"Not held out: the model was trained on takes {seen}.")
        if self.origin and (seen := sorted({*self.takes} & {*self.origin.tuned_on})):
            notes.append(f"Not held out: the weights were chosen, and the decoding fitted, on validation takes {seen}.")
        if absent := self.table.predicate[self.table.support == 0].tolist():
            notes.append(f"No true example of {some(absent, 20)}. Each counts as F1 0 in the means.")
        if (blocks := len({(scene.take, scene.scan // BLOCK_SCANS) for scene in self.truth})) < 10:
            notes.append(f"Blocks of time to resample: only {blocks}. The intervals are too narrow.")
        return notes + self.warnings

    def _means(self, scores: Scores) -> str:
        return ", ".join(f"{name} {value:.3f}" for name, value in zip(scores.rows[-2:], scores.f1()[-2:]))

    def facts(self) -> list[str]:
        scores, pairs = self.scores, self.table.support.iloc[-1]
        lines = [f"Takes {self.takes}: {len(self.truth):,} scans, {pairs:,} ordered pairs."]
        lines.append(f"People matched by {scores.rule}: {self._means(scores)}.")
        others: list[Rule] = ["boxes", "best"] if can_match_boxes(self.predicted, self.truth) else ["best"]
        for rule in (rule for rule in others if rule != scores.rule):
            lines.append(
                f"Matched by {rule} instead: {self._means(score(self.predicted, self.truth, self.manifest, rule))}."
            )
        if self.cache and (training := self.cache.graphs("train")):
            baseline = score(most_frequent(training, self.truth), self.truth, self.manifest, "names")
            lines.append(f"The most frequent training label of each pair scores {self._means(baseline)}.")
        lines += [f"Take {take}: {scores.rows[-2]} {scores.f1(take)[-2]:.3f}." for take in self.takes]
        lines.append(f"{scores.unscored:,} predicted relations are about entities that are not there, and go unscored.")
        if self.origin:
            lines.append(f"Language model: {self.origin.text_model or 'none'}.")
        return lines + ([self.saved.decoding.describe()] if self.saved else [])


def evaluate_run(saved: "SavedModel", split: Split | None = None, rule: Rule | None = None) -> Evaluation:
    split = split or saved.default_split()
    if not (truth := saved.truth(split)):
        raise InputError(f"The cache {saved.cache.path} has no labels for the {split} split. {WHERE_TO_GET}")
    graphs, cache = saved.predict(split), saved.cache
    evaluation = Evaluation(str(saved.folder), graphs, truth, cache.manifest, rule, saved.cache_origin(), cache, saved)
    if absent := sorted(set(cache.manifest.splits.get(split, ())) - set(evaluation.takes)):
        evaluation.warnings.append(f"Only part of the {split} split: the cache has no labelled scan of takes {absent}.")
    return evaluation


def _with_boxes(graphs: Graphs, dense: Path) -> tuple[Graphs, Origin | None]:
    """Adds the boxes from the file that `tritemp predict` wrote beside the graphs, if it still fits them."""
    if not dense.exists():
        return graphs, None
    try:
        entities, origin = read_entities(dense)
        if unfit := [
            scene for scene, graph in graphs.items() if graph.entities.keys() - entities.get(scene, {}).keys()
        ]:
            raise InputError(f"{dense} has other entities than the prediction file in {some(unfit)}.")
    except InputError as error:
        warn(f"{error} Its boxes are not used.")
        return graphs, None
    return {scene: replace(graph, entities=entities.get(scene, {})) for scene, graph in graphs.items()}, origin


def evaluate_file(
    predictions: Path, labels: Path | None, manifest: Manifest, rule: Rule | None = None, cache_path: Path | None = None
) -> Evaluation:
    """The truth is in `labels`, or else in the cache, which also has the true boxes."""
    cache = Cache(cache_path) if cache_path else None
    manifest = cache.manifest if cache else manifest
    predicted, origin = _with_boxes(read_official(predictions, manifest), predictions.with_suffix(".h5"))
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
        splits = {manifest.split_of(scene.take) for scene in predicted}
        truth = {scene: graph for scene, graph in truth.items() if manifest.split_of(scene.take) in splits}
    evaluation = Evaluation(str(predictions), predicted, truth, manifest, rule, origin, cache)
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
