"""Learns a `Decoding` from the training labels and the validation split. Test data never comes here."""

from typing import NamedTuple

import numpy as np

from ..graphs import Graphs, SceneId
from ..manifest import Manifest, class_of
from ..report.matching import Renaming
from ..report.scores import block_of, f1, score, tally_of
from ..sources.cameras import Array
from ..timing import EVEN, Timeline
from .decoding import MIN_GAIN, SMOOTHINGS, THRESHOLD, THRESHOLDS, Decoding, choose, decode, run_decoders
from .dense import Dense


class _Pairs(NamedTuple):
    """The scored pairs that are related, or could be taken for it."""

    scores: Array
    labels: Array
    folds: Array

    def fold(self, which: bool) -> "_Pairs":
        return _Pairs(*(array[self.folds == which] for array in self))

    def confusion(self, thresholds: Array) -> Array:
        size = len(thresholds) + 1
        return np.bincount(self.labels * size + choose(self.scores, thresholds), minlength=size**2).reshape(size, size)


def _macro_f1(confusion: Array) -> float:
    return float(f1(tally_of(confusion))[:-1].mean())


def _pairs(
    dense: Dense,
    truth: Graphs,
    renamings: dict[SceneId, Renaming],
    decoding: Decoding,
    manifest: Manifest,
    timeline: Timeline,
) -> _Pairs:
    predicates, takes, parts = list(manifest.predicates), sorted({scene.take for scene in truth}), []
    for scene, decoded in run_decoders(dense, decoding, manifest, timeline):
        if scene not in truth:
            continue
        entities, renaming = list(truth[scene].entities), renamings[scene]
        slots = {renaming[name]: slot for slot, name in decoded.names.items() if name in renaming}
        found = np.array([slots.get(name, -1) for name in entities])
        scores = decoded.scores[np.ix_(found, found)] * np.outer(found >= 0, found >= 0)[..., None]
        labels = np.full(scores.shape[:2], len(predicates))
        for subject, predicate, target in truth[scene].relations:
            labels[entities.index(subject), entities.index(target)] = predicates.index(predicate)
        kept = ((labels < len(predicates)) | (scores.max(axis=-1) >= min(THRESHOLDS))) & ~np.eye(len(found), dtype=bool)
        fold = takes.index(scene.take) if len(takes) > 1 else block_of(scene, timeline)[1]
        parts.append((scores[kept], labels[kept], np.full(kept.sum(), bool(fold % 2))))
    return _Pairs(*map(np.concatenate, zip(*parts)))


def _best_thresholds(pairs: _Pairs) -> Array:
    """One round of coordinate ascent on the mean F1."""
    thresholds = np.full(pairs.scores.shape[1], THRESHOLD)
    best = _macro_f1(pairs.confusion(thresholds))
    for predicate in np.unique(pairs.labels[pairs.labels < len(thresholds)]):
        for value in THRESHOLDS:
            trial = np.where(np.arange(len(thresholds)) == predicate, value, thresholds)
            if (result := _macro_f1(pairs.confusion(trial))) > best:
                best, thresholds = result, trial
    return thresholds


def fit_decoding(
    dense: Dense, validation: Graphs, training: Graphs, manifest: Manifest, timeline: Timeline = EVEN
) -> Decoding:
    """Tries possible triplets, smoothing and thresholds in turn, and keeps each only if it helps on validation."""
    renamings = score(decode(dense, Decoding(), manifest, timeline), validation, manifest).renamings
    plain = np.full(len(manifest.predicates), THRESHOLD)

    def evaluate(decoding: Decoding) -> float:
        return _macro_f1(_pairs(dense, validation, renamings, decoding, manifest, timeline).confusion(plain))

    seen = sorted({(class_of(s), p, class_of(o)) for graph in training.values() for s, p, o in graph.relations})
    decoding, gains = Decoding(), {}
    best = evaluate(decoding)
    for setting, values in ("possible", [seen] if seen else []), ("smoothing", SMOOTHINGS):
        trials = [decoding.model_copy(update={setting: value}) for value in values]
        result, trial = max(
            ((evaluate(trial), trial) for trial in trials), key=lambda x: x[0], default=(best, decoding)
        )
        gains[setting] = result - best
        if gains[setting] >= MIN_GAIN:
            best, decoding = result, trial
    # Fitted thresholds always help where they were fitted. So each half is scored with the other half's.
    pairs = _pairs(dense, validation, renamings, decoding, manifest, timeline)
    crossed = [pairs.fold(half).confusion(_best_thresholds(pairs.fold(not half))) for half in (False, True)]
    gains["thresholds"] = _macro_f1(crossed[0] + crossed[1]) - best
    if gains["thresholds"] >= MIN_GAIN:
        decoding.thresholds = dict(zip(manifest.predicates, _best_thresholds(pairs).tolist()))
    decoding.gains = {name: round(gain, 4) for name, gain in gains.items()}
    return decoding
