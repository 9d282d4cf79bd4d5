"""The official rule: one true and one predicted label for every ordered pair of true entities. See docs/metrics.md."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, permutations
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from ..errors import InputError, suggestion
from ..graphs import Graphs, Relation, SceneGraph, SceneId
from ..manifest import Manifest, is_staff
from ..sources.cameras import Array
from ..timing import EVEN, Timeline
from .matching import Renaming, Rule, can_match_boxes, match, unboxed_staff

BLOCK_S = 30
RESAMPLES = 2000
MIN_EVENTS, MIN_BLOCKS = 5, 10
"""With fewer, resampling misses most of the uncertainty: two events can well score the same."""
EMPTY = SceneGraph({}, ())


def block_of(scene: SceneId, timeline: Timeline) -> tuple[int, int]:
    """The block of time that a scan is resampled with."""
    return scene.take, int(timeline.start_s(scene) // BLOCK_S)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(top / np.maximum(bottom, 1))


def f1(tally: Array) -> Array:
    """From [..., 3] right, predicted and true counts."""
    return _ratio(2 * tally[..., 0], tally[..., 1] + tally[..., 2])


def tally_of(confusion: Array) -> Array:
    """[..., true, predicted] to [..., label, 3]. Rows past the labels add to the predicted counts only."""
    labels = confusion.shape[-1]
    square = confusion[..., :labels, :]
    return np.stack([square.diagonal(axis1=-2, axis2=-1), confusion.sum(axis=-2), square.sum(axis=-1)], axis=-1)


def with_means(values: Array) -> Array:
    """Appends, along the last axis, the mean over the predicates and the mean with `none`. NaN is left out."""
    known = ~np.isnan(values)
    means = [_ratio(np.nansum(values[..., :end], axis=-1), known[..., :end].sum(axis=-1)) for end in (-1, None)]
    return np.concatenate([values, np.stack(means, axis=-1)], axis=-1)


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
    labels: list[str]
    """The predicates, then `none`."""
    scenes: list[SceneId]
    confusion: Array
    """[scan, true, predicted]. A last, extra row holds the relations of surplus people."""
    unscored: int
    """Predicted relations that the rule passes over."""
    renamings: dict[SceneId, Renaming]
    timeline: Timeline

    @property
    def rows(self) -> list[str]:
        return [*self.labels, f"macro_{len(self.labels) - 1}", f"macro_{len(self.labels)}"]

    @property
    def macro_f1(self) -> float:
        """The mean over the predicates, without `none`: `macro_14` for 4D-OR."""
        return float(self.f1()[-2])

    def span(self, take: int | None) -> slice:
        """A take's place among the scans."""
        if take is None:
            return slice(None)
        return slice(bisect_left(self.scenes, (take, 0)), bisect_left(self.scenes, (take + 1, 0)))

    def f1(self, take: int | None = None) -> Array:
        """For each of `rows`."""
        return with_means(f1(tally_of(self.confusion[self.span(take)].sum(axis=0))))

    @cached_property
    def _blocks(self) -> Array:
        blocks = [block_of(scene, self.timeline) for scene in self.scenes]
        return np.unique(blocks, axis=0, return_inverse=True)[1].ravel()

    def has_interval(self) -> Array:
        """For each of `rows`: whether it rests on enough events, spread over enough blocks of time."""
        holds = self.confusion[:, :-1].sum(axis=2) > 0
        events, blocks = self.events()[:-1], np.array([len(set(self._blocks[column])) for column in holds.T])[:-1]
        overall = self._blocks.max() + 1 >= MIN_BLOCKS and events.sum() >= MIN_BLOCKS
        return np.array([*((events >= MIN_EVENTS) & (blocks >= MIN_EVENTS)), overall, overall, overall])

    def resampled_f1(self) -> Array:
        """[resample, row], drawing blocks of time. The draws depend on the scans alone, so two methods are paired."""
        blocks = self._blocks
        count = blocks.max() + 1
        tallies = np.zeros((count, len(self.labels), 3))
        np.add.at(tallies, blocks, tally_of(self.confusion))
        weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
        drawn = np.tensordot(weights, tallies, 1)
        # A resample that misses a label altogether says nothing about it.
        missed = (drawn.sum(axis=-1) == 0) & (tallies.sum(axis=(0, 2)) > 0)
        return with_means(np.where(missed, np.nan, f1(drawn)))

    def events(self, take: int | None = None) -> Array:
        """For each label, the unbroken runs of labelled scans in which it is true of some pair."""
        holds = self.confusion[self.span(take), :-1].any(axis=2)
        stretches = map(self.timeline.stretch, self.scenes[self.span(take)])
        follows = [False, *(before == stretch for before, stretch in pairwise(stretches))]
        return np.asarray((holds & ~(np.roll(holds, 1, axis=0) & np.array(follows)[:, None])).sum(axis=0))

    def table(self, take: int | None = None) -> pd.DataFrame:
        """Pooled, with intervals; or for one take, without."""
        right, predicted, true = tally_of(self.confusion[self.span(take)].sum(axis=0)).T
        columns = {
            "predicate": self.rows,
            "precision": with_means(_ratio(right, predicted)),
            "recall": with_means(_ratio(right, true)),
            "f1": self.f1(take),
            "support": [*true, true[:-1].sum(), true.sum()],
        }
        if take is None:
            columns["f1_low"], columns["f1_high"] = np.where(
                self.has_interval(), Interval.of(self.resampled_f1()), np.nan
            )
        return pd.DataFrame(columns | {"events": pd.array([*self.events(take)[:-1], None, None, None], "Int64")})


def score(
    predicted: Graphs, truth: Graphs, manifest: Manifest, rule: Rule | None = None, timeline: Timeline = EVEN
) -> Scores:
    """Scores every scan of `truth`. One that `predicted` lacks counts as a graph without relations."""
    if rule not in (None, *get_args(Rule)):
        raise InputError(f"There is no matching rule {rule!r}. {suggestion(str(rule), get_args(Rule))}")
    boxed = can_match_boxes(predicted, truth)
    if rule == "boxes" and not boxed:
        raise InputError(
            "--match boxes needs people's boxes on both sides: the predictions.h5 of a run, and a --cache whose takes "
            "have poses or true instance labels. Use --match best."
        )
    rule, labels, scenes = rule or ("boxes" if boxed else "best"), [*manifest.predicates, "none"], sorted(truth)
    number, none = {label: index for index, label in enumerate(labels)}, len(labels) - 1
    confusion, unscored, renamings = np.zeros((len(scenes), len(labels) + 1, len(labels)), np.int32), 0, {}
    for scene, counts in zip(scenes, confusion):
        true, guess = truth[scene], predicted.get(scene, EMPTY)
        names = renamings[scene] = match(guess, true, rule, manifest.patient)
        open_pairs = true.by_pair()
        # Where relations decide who is who, spare people would be free guesses.
        surplus_counts = rule == "best" or (rule == "boxes" and bool(unboxed_staff(true)))
        for subject, predicate, target in guess.relations:
            if subject in names and target in names and subject != target:
                counts[number[open_pairs.pop((names[subject], names[target]), "none")], number[predicate]] += 1
            elif surplus_counts and any(is_staff(end) and end not in names for end in (subject, target)):
                counts[-1, number[predicate]] += 1
            else:
                unscored += 1
        for predicate in open_pairs.values():
            counts[number[predicate], none] += 1
        counts[none, none] = len(true.entities) * (len(true.entities) - 1) - counts[:-1].sum()
    return Scores(rule, labels, scenes, confusion, unscored, renamings, timeline)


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
        scene: SceneGraph(graph.entities, tuple(r for r in relations if {r.subject, r.object} <= graph.entities.keys()))
        for scene, graph in truth.items()
    }
