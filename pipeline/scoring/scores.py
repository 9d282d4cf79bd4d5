"""The scores of predicted graphs against true ones, with their intervals."""

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, permutations, starmap
from operator import attrgetter
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from ..core.arrays import Array
from ..core.errors import InputError, suggestion
from ..core.graphs import Graphs, Relation, SceneGraph
from ..core.manifest import Manifest
from ..core.takes import ScanId, Take
from ..core.timing import EVEN, Timeline
from .marking import UNSCORED, Marker
from .matching import Renaming, Rule, can_match_boxes, match
from .measures import ByLabel, Tally

PERIOD_S = 30
RESAMPLES = 2000
MIN_EVENTS, MIN_PERIODS = 5, 10
"""With fewer, resampling misses most of the uncertainty: two events can well score the same."""
OFFICIAL = "macro_official"
EMPTY = SceneGraph({}, ())


def period_of(scan: ScanId, timeline: Timeline) -> tuple[Take, int]:
    """The period of time that a scan is resampled with."""
    return scan.take, int(timeline.start_s(scan) // PERIOD_S)


class Interval(NamedTuple):
    low: Array
    high: Array

    @classmethod
    def of(cls, resampled: Array) -> "Interval":
        low, high = np.nanpercentile(resampled, [2.5, 97.5], axis=0)
        return cls(low, high)


@dataclass(frozen=True)
class Scores:
    rule: Rule
    predicates: list[str]
    scans: list[ScanId]
    confusion: Array
    """[scan, true, predicted], as the `Marker` lays it out."""
    unscored: int
    """Predicted relations that the rule passes over."""
    about_others: Array
    """[scan, label]: those of them that are about an entity which is not among the true ones."""
    renamings: dict[ScanId, Renaming]
    timeline: Timeline
    related_only: bool

    @property
    def labels(self) -> list[str]:
        return [*self.predicates, "none"]

    @property
    def macro_name(self) -> str:
        return f"macro_{len(self.predicates)}"

    @property
    def macro_with_none_name(self) -> str:
        return f"macro_{len(self.labels)}"

    @property
    def mean_names(self) -> list[str]:
        return [self.macro_name, self.macro_with_none_name, *[OFFICIAL] * self.related_only]

    @property
    def headline_name(self) -> str:
        return OFFICIAL if self.related_only else self.macro_name

    @property
    def headline_meaning(self) -> str:
        if self.related_only:
            return "means over the labels that have true examples, with none"
        return f"means over the {len(self.predicates)} predicates, without none"

    def headline(self, measure: ByLabel) -> Array:
        """The mean that results on this dataset are given in."""
        return measure.macro_official if self.related_only else measure.macro

    @property
    def macro_f1(self) -> float:
        return float(self.headline(self.f1()))

    def span(self, take: Take | None) -> slice:
        """A take's place among the scans."""
        if take is None:
            return slice(None)
        by_take = attrgetter("take")
        return slice(bisect_left(self.scans, take, key=by_take), bisect_right(self.scans, take, key=by_take))

    def tally(self, take: Take | None = None) -> Tally:
        return Tally.of(self.confusion[self.span(take)].sum(axis=0))

    def f1(self, take: Take | None = None) -> ByLabel:
        return self.tally(take).f1()

    def strict_f1(self, take: Take | None = None) -> ByLabel:
        """With the relations `about_others` as false positives."""
        tally = self.tally(take)
        return tally._replace(predicted=tally.predicted + self.about_others[self.span(take)].sum(axis=0)).f1()

    @cached_property
    def _periods(self) -> Array:
        """The number of each scan's period."""
        numbers: dict[tuple[Take, int], int] = {}
        return np.array([numbers.setdefault(period_of(scan, self.timeline), len(numbers)) for scan in self.scans])

    def _holds(self, take: Take | None = None) -> Array:
        """[scan, Z]: whether the predicate is true of some pair."""
        return np.asarray(self.confusion[self.span(take), : len(self.predicates)].any(axis=2))

    def has_interval(self) -> ByLabel:
        """Whether the F1 rests on enough events, spread over enough periods of time."""
        events = self.events()
        periods = np.array([len(set(self._periods[column])) for column in self._holds().T])
        overall = np.array(self._periods.max() + 1 >= MIN_PERIODS and events.sum() >= MIN_PERIODS)
        return ByLabel((events >= MIN_EVENTS) & (periods >= MIN_EVENTS), overall, overall, overall, overall)

    def resampled_f1(self) -> ByLabel:
        """For each resample of the periods. The draws depend on the scans alone, so two methods are paired."""
        count = self._periods.max() + 1
        by_period = np.zeros((count, *self.confusion.shape[1:]))
        np.add.at(by_period, self._periods, self.confusion)
        weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
        drawn = Tally(*(weights @ pairs for pairs in Tally.of(by_period)))
        whole = self.tally()
        # A resample that misses a label altogether says nothing about it.
        return drawn.f1(left_out=(drawn.predicted + drawn.true == 0) & (whole.predicted + whole.true > 0))

    def events(self, take: Take | None = None) -> Array:
        """For each predicate, the unbroken sequences of labelled scans in which it is true of some pair."""
        holds = self._holds(take)
        follows = np.array([False, *starmap(self.timeline.is_near, pairwise(self.scans[self.span(take)]))])
        goes_on = np.roll(holds, 1, axis=0) & follows[:, None]
        return np.asarray((holds & ~goes_on).sum(axis=0))

    def table(self, take: Take | None = None) -> pd.DataFrame:
        """Pooled, with intervals; or for one take, without."""
        tally = self.tally(take)
        columns = {
            "predicate": [*self.labels, self.macro_name, self.macro_with_none_name, OFFICIAL],
            "precision": tally.precision().column(),
            "recall": tally.recall().column(),
            "f1": tally.f1().column(),
            "support": tally.support().column(),
        }
        if take is None:
            interval = Interval.of(self.resampled_f1().column())
            columns["f1_low"], columns["f1_high"] = np.where(self.has_interval().column(), interval, np.nan)
        table = pd.DataFrame(columns | {"events": pd.array([*self.events(take), None, None, None, None], "Int64")})
        if self.related_only:
            return table.assign(f1_strict=self.strict_f1(take).column())
        return table.head(len(self.labels) + len(self.mean_names))


def checked_rule(rule: Rule | None, predicted: Graphs, truth: Graphs, manifest: Manifest) -> Rule:
    if rule not in (None, *get_args(Rule)):
        raise InputError(f"There is no matching rule {rule!r}. {suggestion(str(rule), get_args(Rule))}")
    if not manifest.staff:
        return "names"
    boxed = can_match_boxes(predicted, truth)
    if rule == "boxes" and not boxed:
        raise InputError(
            "--match boxes needs people's boxes on both sides: the predictions.h5 of a run, and a --cache whose takes "
            "have poses or true instance labels. Use --match best."
        )
    return rule or ("boxes" if boxed else "best")


def score(
    predicted: Graphs, truth: Graphs, manifest: Manifest, rule: Rule | None = None, timeline: Timeline = EVEN
) -> Scores:
    """Scores every scan of `truth`. One that `predicted` lacks counts as a graph without relations."""
    marker = Marker(manifest, checked_rule(rule, predicted, truth, manifest))
    scans = sorted(truth)
    confusion = np.zeros((len(scans), *marker.shape), np.int32)
    about_others = np.zeros((len(scans), len(marker.labels)), np.int32)
    unscored = 0
    renamings = {}
    for scan, counts, others in zip(scans, confusion, about_others):
        true = truth[scan]
        guess = predicted.get(scan, EMPTY)
        renamings[scan] = match(guess, true, marker.rule, manifest.patient)
        marks = marker.mark([(subject, target) for subject, _, target in guess.relations], true, renamings[scan])
        columns = [marker.numbers[relation.predicate] for relation in guess.relations]
        columns += [marker.none] * len(marks.missed)
        counts[:] = marker.confusion(np.array(marks.rows + marks.missed, int), np.array(columns, int))
        pairs = len(true.entities) * (len(true.entities) - 1)
        counts[marker.none, marker.none] = pairs - counts[: marker.surplus].sum()
        for relation, row, column in zip(guess.relations, marks.rows, columns):
            if row == UNSCORED:
                unscored += 1
                others[column] += relation.subject != relation.object
    predicates, related_only = list(manifest.predicates), manifest.rules.related_only
    return Scores(marker.rule, predicates, scans, confusion, unscored, about_others, renamings, timeline, related_only)


def most_frequent(training: Graphs, truth: Graphs) -> Graphs:
    """A baseline that sees nothing: each pair of names gets its most frequent label in `training`."""
    seen: dict[tuple[str, str], Counter[str]] = {}
    for graph in training.values():
        labels = graph.by_pair()
        for pair in permutations(graph.entities, 2):
            seen.setdefault(pair, Counter())[labels.get(pair, "none")] += 1
    usual = {pair: max(sorted(counts), key=counts.__getitem__) for pair, counts in seen.items()}
    relations = [
        Relation(subject, label, target) for (subject, target), label in sorted(usual.items()) if label != "none"
    ]
    return {
        scan: SceneGraph(graph.entities, tuple(r for r in relations if {r.subject, r.object} <= graph.entities.keys()))
        for scan, graph in truth.items()
    }
