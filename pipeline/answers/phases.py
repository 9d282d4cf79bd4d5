"""Cuts a take into phases, by what holds in each, what happens where each begins, their order and their lengths.

All four are learnt, and weighed together over the whole take in a semi-Markov model. So no single event decides, a
phase can be passed over, and the last may be cut short.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, groupby, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from ..core.arrays import Array
from ..core.graphs import SceneGraph
from ..core.manifest import class_of
from .takes import TakeGraphs, indicators, window_means

LOST_SHARE = 0.1
EVIDENCE_PER_S = 0.04
"""Neighbouring scans say much the same, so each counts for only a part of an observation."""
PRIOR_S = 20.0
"""Each state is taken to have so much of an average scan in it."""
ONSET_S = 5.0
ONSET_WEIGHT = 4.0
MIN_SPREAD = 0.3
"""Of the logarithm of a phase's length."""
SKIP_CHANCE, STRAY_CHANCE = 1e-3, 1e-12
"""Of passing over a phase, and of any other step that no take has shown."""
MAX_STEPS = 1500
"""A longer take is cut at no more than so many places."""


class _State(NamedTuple):
    phase: str
    half: int


class _Span(NamedTuple):
    state: _State
    take: int
    places: list[int]
    length_s: float


def signs_of(graph: SceneGraph) -> set[str]:
    """Each kind of relation that holds, and whether it holds twice."""
    kinds = Counter(
        f"{class_of(subject)} {predicate} {class_of(target)}" for subject, predicate, target in graph.relations
    )
    return {*kinds, *(f"{kind} twice" for kind, count in kinds.items() if count > 1)}


def _signs(take: TakeGraphs, names: Sequence[str]) -> Array:
    return indicators(list(map(signs_of, take.graphs)), names)


def _changes(signs: Array, take: TakeGraphs) -> Array:
    """[scans, signs]: how much more each holds from this scan on than just before it."""
    times_s = np.array(take.starts_s)
    span_s = max(ONSET_S, 1.5 * float(np.median(np.subtract(take.ends_s, times_s))))
    return np.asarray(window_means(signs, times_s, 0, span_s) - window_means(signs, times_s, -span_s, 0))


def _spans(number: int, take: TakeGraphs) -> list[_Span]:
    spans = []
    for phase, own in groupby(range(len(take.scans)), take.phases.__getitem__):
        for half, places in enumerate(np.array_split(list(own), 2)):
            if phase is not None and len(places):
                length_s = take.ends_s[places[-1]] - take.starts_s[places[0]]
                spans.append(_Span(_State(phase, half), number, places.tolist(), length_s))
    return spans


class PhaseModel(BaseModel):
    """Each phase is two states, its first half and its second, which can look quite unlike."""

    phases: list[str]
    """Of each state."""
    signs: list[str]
    rates: list[list[float]]
    """[states, signs]: how often each holds."""
    onsets: list[list[float]]
    """[states, signs]: what each change adds to the score of a state that begins there."""
    log_lengths: list[tuple[float, float]]
    """Each state's mean and spread, of seconds."""
    steps: list[list[float]]
    """[states + 1, states]: the chance of going from one to another. The last row is the start of a take."""
    mean_starts: dict[str, float]
    """As shares of a take: the baseline that only looks at the clock."""

    def _lengths(self, lengths_s: Array, is_cut: bool) -> Array:
        """[spans, states]: what such a length costs. One that `is_cut` cannot be too short."""
        mean, spread = np.transpose(self.log_lengths)
        deviations = (np.log(lengths_s.clip(min=1e-3))[:, None] - mean) / spread
        unlikely = -2.5 * np.log1p(deviations**2 / 4)  # Student's tails: now and then a phase takes far longer.
        return np.asarray(np.where(deviations > 0, unlikely, 0) if is_cut else unlikely)

    def assign(self, take: TakeGraphs) -> list[str]:
        signs, rates = _signs(take, self.signs), np.array(self.rates).T
        seconds = np.subtract(take.ends_s, take.starts_s)[:, None]
        evidence = EVIDENCE_PER_S * seconds * (signs @ np.log(rates) + (1 - signs) @ np.log1p(-rates))
        cuts = np.unique(np.linspace(0, len(signs), MAX_STEPS + 1).astype(int))
        totals = np.vstack([np.zeros_like(evidence[:1]), evidence.cumsum(axis=0)])[cuts]
        onsets = np.maximum.reduceat(_changes(signs, take) @ np.transpose(self.onsets), cuts[:-1])
        times_s = np.append(take.starts_s, take.ends_s[-1])[cuts]
        *between, start = np.log(self.steps)
        entering = np.zeros_like(onsets)  # The best score up to each cut, if this state begins there.
        entering[0] = start
        came_from = np.zeros(onsets.shape, int)
        began = np.zeros(totals.shape, int)
        for cut in range(1, len(cuts)):
            is_last = cut == len(cuts) - 1
            scores = entering[:cut] + totals[cut] - totals[:cut] + self._lengths(times_s[cut] - times_s[:cut], is_last)
            began[cut], ending = scores.argmax(axis=0), scores.max(axis=0)
            if not is_last:
                onward = ending[:, None] + between
                came_from[cut], entering[cut] = onward.argmax(axis=0), onward.max(axis=0) + onsets[cut]
        found = [""] * len(signs)
        cut, state = len(cuts) - 1, int(ending.argmax())
        while cut:
            first = began[cut, state]
            found[cuts[first] : cuts[cut]] = [self.phases[state]] * (cuts[cut] - cuts[first])
            cut, state = first, came_from[first, state]
        return found

    def by_the_clock(self, take: TakeGraphs) -> list[str]:
        phases = sorted(self.mean_starts, key=self.mean_starts.__getitem__)
        reached = np.searchsorted([self.mean_starts[phase] for phase in phases[1:]], take.shares(), side="right")
        return [phases[count] for count in reached]


def _steps(spans: Sequence[list[_Span]], states: list[_State]) -> Array:
    counts = np.zeros((len(states) + 1, len(states)))
    for own in spans:
        for before, after in pairwise([-1, *(states.index(span.state) for span in own)]):
            counts[before, after] += before != after
    seen = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    chances = reach = seen
    for _ in states:
        reach = reach @ seen[:-1] * 0.5
        chances = chances + 2 * SKIP_CHANCE * reach
    chances[np.diag_indices(len(states))] = 0
    return np.asarray(chances + STRAY_CHANCE)


def learn_phases(takes: Sequence[TakeGraphs]) -> PhaseModel | None:
    """None if the labels have no phases."""
    takes = [take.as_predicted(LOST_SHARE) for take in takes if any(take.phases)]
    if not takes:
        return None
    spans = [_spans(number, take) for number, take in enumerate(takes)]
    by_state: dict[_State, list[_Span]] = {}
    for span in chain.from_iterable(spans):
        by_state.setdefault(span.state, []).append(span)
    names = sorted({sign for take in takes for graph in take.graphs for sign in signs_of(graph)})
    signs = [_signs(take, names) for take in takes]
    changes = list(map(_changes, signs, takes))
    overall = (np.vstack(signs).sum(axis=0) + 1) / (sum(map(len, signs)) + 2)
    rarity = 1 / np.sqrt(np.mean(np.vstack(changes) ** 2, axis=0) + 1e-2)
    rates, onsets, log_lengths = [], [], []
    mean_starts: dict[str, float] = {}
    for state, own in by_state.items():
        held_s = sum(signs[span.take][span.places].mean(axis=0) * span.length_s for span in own)
        rates.append((held_s + PRIOR_S * overall) / (sum(span.length_s for span in own) + PRIOR_S))
        begins = [changes[span.take][span.places[0]] * (span.places[0] > 0 and not state.half) for span in own]
        usual = np.mean(begins, axis=0) * rarity
        onsets.append(ONSET_WEIGHT * usual * rarity / max(usual @ usual, 25.0))
        logs = np.log([max(span.length_s, 1e-3) for span in own])
        log_lengths.append((float(logs.mean()), max(MIN_SPREAD, float(logs.std()))))
        firsts = {span.take: span.places[0] for span in reversed(own)}
        mean_starts.setdefault(state.phase, fmean(takes[take].shares()[first] for take, first in firsts.items()))
    return PhaseModel(
        phases=[state.phase for state in by_state],
        signs=names,
        rates=np.array(rates).tolist(),
        onsets=np.array(onsets).tolist(),
        log_lengths=log_lengths,
        steps=_steps(spans, list(by_state)).tolist(),
        mean_starts=mean_starts,
    )
