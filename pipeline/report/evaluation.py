"""Scores, with what a reader must know to trust them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import NamedTuple

import pandas as pd

from ..cache.reader import Cache
from ..core.errors import InputError, short_list
from ..core.files import MANIFESTS, digest
from ..core.graphs import Graphs, SceneGraph
from ..core.manifest import Manifest, load_manifest
from ..core.provenance import Inputs
from ..core.takes import ScanId, Take
from ..core.timing import Timeline
from ..predict.decoding import Decoding
from ..predict.dense import Origin
from ..runs.saved import SavedModel
from ..scoring.marking import Marker
from ..scoring.matching import Rule, can_match_boxes
from ..scoring.mistakes import Mistake, mistakes, predicted_names
from ..scoring.scores import EMPTY, Scores, most_frequent, score

SIMULATED = "Simulated data: these takes, or those that the model learnt from. This is no result on a real dataset."


def exposure(origin: Origin | None, takes: Sequence[Take]) -> list[str]:
    """Why these takes are not held out. Empty if they are, or if the model is not one of ours."""
    if origin is None:
        return []
    notes = []
    if seen := sorted({*takes} & {*origin.trained_on}):
        notes.append(f"Not held out: the model, or one that it was started from, was trained on takes {seen}.")
    if seen := sorted({*takes} & {*origin.tuned_on}):
        notes.append(f"Not held out: weights were chosen, and the decoding fitted, on takes {seen}.")
    if not origin.history_is_whole:
        notes.append("Perhaps not held out: there is no record of what the weights that it started from had seen.")
    return notes


class Published(NamedTuple):
    table: pd.DataFrame
    """F1, with a column for each method."""
    note: str


@dataclass
class Evaluation:
    name: str
    predicted: Graphs
    truth: Graphs
    manifest: Manifest
    rule: Rule | None = None
    origin: Origin | None = None
    cache: Cache | None = None
    model: SavedModel | None = None
    decoding: Decoding | None = None
    warnings: list[str] = field(default_factory=list)
    apart: dict[str, "Evaluation"] = field(default_factory=dict)
    """Of the records that its files hold from other datasets, by their takes' suffix."""

    @cached_property
    def scores(self) -> Scores:
        return score(self.predicted, self.truth, self.manifest, self.rule, self.timeline)

    @cached_property
    def timeline(self) -> Timeline:
        timeline = self.cache.timeline if self.cache else Timeline(self.manifest.interval_s)
        return timeline.with_rows(self.truth) if self.manifest.rules.is_sparse else timeline

    @property
    def can_match_boxes(self) -> bool:
        """By default, never for a file. That rule passes over surplus people, and a file can hold any number."""
        return self.model is not None and can_match_boxes(self.predicted, self.truth)

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.scores.table()

    def true_graph(self, scan: ScanId) -> SceneGraph:
        """Under the prediction's names."""
        return self.truth[scan].renamed(predicted_names(self.truth[scan], self.scores.renamings[scan]))

    @cached_property
    def mistakes(self) -> dict[ScanId, list[Mistake]]:
        marker, renamings = Marker(self.manifest, self.scores.rule), self.scores.renamings
        return {
            scan: list(mistakes(self.predicted.get(scan, EMPTY), self.truth[scan], renamings[scan], marker))
            for scan in self.scores.scans
        }

    @property
    def simulated(self) -> bool:
        return self.manifest.simulated or bool(self.origin and self.origin.simulated)

    @cached_property
    def takes(self) -> list[Take]:
        return sorted({scan.take for scan in self.truth})

    def published(self) -> Published | None:
        """Other methods' scores, if these are the very scans that they are of."""
        source = self.manifest.built_in
        if source is None or self.simulated:
            return None
        official = load_manifest(source)
        takes = sorted(official.splits["test"])
        if self.takes != takes or len(self.truth) != sum(official.scans[take] for take in takes):
            return None
        path = MANIFESTS / "published" / f"{source.stem}.csv"
        note = " ".join(
            line.removeprefix("# ") for line in path.read_text("utf-8").splitlines() if line.startswith("#")
        )
        return Published(pd.read_csv(path, index_col=0, comment="#"), note)

    def beside_published(self) -> list[str]:
        published, name = self.published(), self.scores.headline_name
        if published is None or name not in published.table.index:
            return []
        scores = ", ".join(f"{method} {f1:.3f}" for method, f1 in published.table.loc[name].items())
        return [f"Published {name}: {scores}. {published.note}"]

    def exposure(self) -> list[str]:
        return exposure(self.origin, self.takes)

    def about_decoding(self) -> list[str]:
        is_by_hand = bool(self.decoding and self.decoding.is_by_hand)
        return ["The decoding was set by hand. If these takes guided that, they are not held out."] * is_by_hand

    def cautions(self) -> list[str]:
        """Reasons not to take the figures at face value."""
        notes = [SIMULATED] * self.simulated + self.exposure()
        notes += self.origin.about_missing() if self.origin else []
        if self.origin and self.origin.stopped_at:
            notes.append("Unfinished: the run has taken {:,} of its {:,} steps.".format(*self.origin.stopped_at))
        notes += self.about_decoding()
        if self.model and (edited := self.model.edited_classes()):
            notes.append(f"The code of {short_list(edited)} has changed since the model was trained.")
        if absent := self.table.predicate[self.table.support == 0].tolist():
            means = "every mean but macro_official" if self.scores.related_only else "the means"
            notes.append(f"No true example of {short_list(absent, 20)}. Each counts as F1 0 in {means}.")
        if not self.model and self.manifest.staff and self.scores.rule != "best":
            notes.append(f"Matching by {self.scores.rule} passes over surplus people, so guessing can pay.")
        return notes + (self.cache.outdated() if self.cache else []) + self.warnings

    def inputs(self) -> Inputs:
        """What the figures were made from."""
        predictions, labels = (
            digest([(str(scan), dict(graph.entities), graph.relations) for scan, graph in sorted(graphs.items())])
            for graphs in (self.predicted, self.truth)
        )
        made = {"predictions": predictions, "labels": labels, "match": self.scores.rule, "tritemp": version("tritemp")}
        return (self.origin.inputs if self.origin else {}) | made

    def _means(self, scores: Scores) -> str:
        f1 = scores.f1()
        if scores.related_only:
            return f"{scores.headline_name} {f1.macro_official:.3f}"
        return f"{scores.macro_name} {f1.macro:.3f}, {scores.macro_with_none_name} {f1.macro_with_none:.3f}"

    def _extent(self) -> str:
        return f"{len(self.truth):,} scans, {self.scores.tally().true.sum():,} ordered pairs"

    def _by_matching_rule(self) -> Iterator[str]:
        scores = self.scores
        yield f"People matched by {scores.rule}: {self._means(scores)}."
        others: list[Rule] = ["boxes", "best"] if self.can_match_boxes else ["best"]
        for rule in (rule for rule in others if rule != scores.rule and self.manifest.staff):
            try:
                means = self._means(score(self.predicted, self.truth, self.manifest, rule))
            except InputError as error:
                means = f"not found. {str(error).rstrip('.')}"
            yield f"Matched by {rule} instead: {means}."

    def _about_official_rule(self) -> Iterator[str]:
        scores = self.scores
        yield (
            f"That rule ignores {scores.about_others.sum():,} predicted relations about entities that are in no true "
            f"relation. With those as false positives (f1_strict), it is {scores.strict_f1().macro_official:.3f}."
        )
        counts = sorted((count, label) for label, count in zip(scores.labels, scores.tally().true.tolist()) if count)
        if rarest := counts[: len(counts) // 4]:
            yield (
                f"The {len(rarest)} rarest labels make {len(rarest) / len(counts):.0%} of that score, and rest on "
                f"{sum(count for count, _ in rarest):,} pairs: {', '.join(f'{name} {n:,}' for n, name in rarest)}."
            )

    def facts(self) -> list[str]:
        scores = self.scores
        lines = [f"Takes [{short_list(self.takes, 20)}]: {self._extent()}.", *self._by_matching_rule()]
        if scores.related_only:
            lines += self._about_official_rule()
        lines += self.beside_published()
        if self.cache and (training := self.cache.graphs("train")):
            baseline = score(most_frequent(training, self.truth), self.truth, self.manifest, "names")
            lines.append(f"The most frequent training label of each pair scores {self._means(baseline)}.")
        lines += [f"Take {take}: {scores.headline_name} {scores.headline(scores.f1(take)):.3f}." for take in self.takes]
        for suffix, other in self.apart.items():
            dataset = self.manifest.rules.other_suffixes[suffix]
            lines.append(f"Scored apart, {dataset}: {other._extent()}, {self._means(other.scores)}.")
        if not scores.related_only:
            lines.append(
                f"{scores.unscored:,} predicted relations are about entities that are not there, and go unscored."
            )
        if self.origin:
            lines.append(
                f"Language model: {self.origin.text_model or 'none'}. Precision: {self.origin.precision or 'unknown'}."
            )
        if any(map(self.timeline.counts_rows, self.takes)):
            lines.append("The labels have no times, so events and intervals go by rows. With --cache, they go by time.")
        if not self.scores.has_interval().column().all():
            lines.append("An interval is left out where there are too few events to support one.")
        return lines + ([self.decoding.describe()] if self.decoding else [])
