"""Learns a `Decoding` from the training labels and the validation split. Test data never comes here."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.graphs import Graphs
from ..core.manifest import Manifest, class_of, is_staff
from ..core.takes import ScanId
from ..core.timing import EVEN, Timeline
from ..scoring.marking import Marker
from ..scoring.matching import box_array, overlaps, staff_of
from ..scoring.measures import Tally
from ..scoring.scores import Scores, period_of, score
from .decoding import MEMORIES, MIN_GAIN, SMOOTHINGS, THRESHOLD, THRESHOLDS, Decoding, choose, graphs_of, run_decoders
from .dense import Dense

LEAST_MAX_OVERLAP = 0.75
"""Predicted boxes are less exact than the labels', and new takes may be more crowded."""


class _Pairs(NamedTuple):
    """The pairs that are related, or could be taken for it."""

    marker: Marker
    scores: Array
    rows: Array
    folds: Array

    def fold(self, which: bool) -> "_Pairs":
        own = self.folds == which
        return _Pairs(self.marker, self.scores[own], self.rows[own], self.folds[own])

    def confusion(self, thresholds: Array) -> Array:
        return self.marker.confusion(self.rows, choose(self.scores, thresholds))


def _macro_f1(confusion: Array) -> float:
    return float(Tally.of(confusion).f1().macro)


def _pairs(
    dense: Dense,
    truth: Graphs,
    plain: Scores,
    plain_names: Mapping[ScanId, dict[int, str]],
    decoding: Decoding,
    manifest: Manifest,
) -> _Pairs:
    """People keep the names and matches of the `plain` scores. Other relations would give them other numbers."""
    marker = Marker(manifest, plain.rule)
    takes = sorted({scan.take for scan in truth})
    scores, rows, folds = [], [], []
    for scan, decoded in run_decoders(dense, decoding, manifest, plain.timeline):
        if scan not in truth:
            continue
        names = plain_names[scan]
        strong = np.argwhere(decoded.scores.max(axis=-1) >= min(THRESHOLDS)).tolist()
        candidates = [(s, o) for s, o in strong if s != o and s in names and o in names]
        named = {name: name for name in names.values() if name in truth[scan].entities and not is_staff(name)}
        pairs = [(names[s], names[o]) for s, o in candidates]
        marks = marker.mark(pairs, truth[scan], named | plain.renamings[scan])
        scores += [decoded.scores[pair] for pair in candidates] + [np.zeros(marker.none)] * len(marks.missed)
        rows += marks.rows + marks.missed
        fold = takes.index(scan.take) if len(takes) > 1 else period_of(scan, plain.timeline)[1]
        folds += [fold % 2] * (len(marks.rows) + len(marks.missed))
    return _Pairs(marker, np.reshape(scores, (-1, marker.none)), np.array(rows, int), np.array(folds, bool))


def _best_thresholds(pairs: _Pairs) -> Array:
    """One round of coordinate ascent on the mean F1."""
    thresholds = np.full(pairs.scores.shape[1], THRESHOLD)
    best = _macro_f1(pairs.confusion(thresholds))
    for predicate in np.intersect1d(pairs.rows, range(len(thresholds))):
        for value in THRESHOLDS:
            trial = np.where(np.arange(len(thresholds)) == predicate, value, thresholds)
            result = _macro_f1(pairs.confusion(trial))
            if result > best:
                best, thresholds = result, trial
    return thresholds


def _max_overlap(training: Graphs) -> float:
    """No less than that of any two people in the labels. Labels without people's boxes give no limit."""
    people = (box_array(graph, staff_of(graph)) for graph in training.values())
    boxed = [boxes[~np.isnan(boxes[:, 0])] for boxes in people]
    seen = [float(np.triu(overlaps(boxes, boxes), 1).max()) for boxes in boxed if len(boxes) > 1]
    return max(LEAST_MAX_OVERLAP, math.ceil(100 * max(seen)) / 100) if seen else 1.0


def fit_decoding(
    dense: Dense, validation: Graphs, training: Graphs, manifest: Manifest, timeline: Timeline = EVEN
) -> Decoding:
    """Tries possible triplets, memory, smoothing and thresholds in turn. Each stays if it helps on validation."""
    # The official score does not count a person who is found twice, so it cannot be the judge of this.
    decoding = Decoding(max_overlap=_max_overlap(training))
    decoded = dict(run_decoders(dense, decoding, manifest, timeline))
    plain_scores = score(graphs_of(decoded), validation, manifest, timeline=timeline)
    names = {scan: own.names for scan, own in decoded.items()}
    plain = np.full(len(manifest.predicates), THRESHOLD)

    def evaluate(decoding: Decoding) -> float:
        return _macro_f1(_pairs(dense, validation, plain_scores, names, decoding, manifest).confusion(plain))

    seen = sorted({(class_of(s), p, class_of(o)) for graph in training.values() for s, p, o in graph.relations})
    gains = {}
    best = evaluate(decoding)
    for setting, values in ("possible", [seen] if seen else []), ("memory", MEMORIES), ("smoothing", SMOOTHINGS):
        trials = [decoding.model_copy(update={setting: value}) for value in values]
        results = [(evaluate(trial), trial) for trial in trials]
        result, trial = max(results, key=lambda tried: tried[0], default=(best, decoding))
        gains[setting] = result - best
        if gains[setting] >= MIN_GAIN:
            best, decoding = result, trial
    # Fitted thresholds always help where they were fitted. So each half is scored with the other half's.
    pairs = _pairs(dense, validation, plain_scores, names, decoding, manifest)
    crossed = [pairs.fold(half).confusion(_best_thresholds(pairs.fold(not half))) for half in (False, True)]
    gains["thresholds"] = _macro_f1(crossed[0] + crossed[1]) - best
    if gains["thresholds"] >= MIN_GAIN:
        decoding.thresholds = dict(zip(manifest.predicates, _best_thresholds(pairs).tolist()))
    decoding.gains = {name: round(gain, 4) for name, gain in gains.items()}
    return decoding
