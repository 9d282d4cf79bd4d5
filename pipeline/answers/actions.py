"""Who did what to whom, from when to when, without the flicker of single scans."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ..core.graphs import Relation
from ..core.takes import ScanId
from ..core.timing import Timeline
from .takes import TakeGraphs

MAX_BREAK_S = 2.0
"""An action goes on through a break of up to so long, if it lasts longer than that around it."""
MAX_BRIEF_SHARE = 0.1
"""Of a lasting predicate's episodes, at most so many are as short as a break."""


class Action(NamedTuple):
    subject: str
    predicate: str
    object: str
    start_s: float
    end_s: float

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


def _joined(fragments: list[Action]) -> list[Action]:
    """Of one pair, in order. A break may hold other predicates, as when sawing is taken for drilling for a moment."""
    actions: list[Action] = []
    latest: dict[str, int] = {}
    for fragment in fragments:
        at = latest.get(fragment.predicate)
        if at is not None:
            break_s = fragment.start_s - actions[at].end_s
            if break_s <= MAX_BREAK_S and break_s < actions[at].duration_s + fragment.duration_s:
                actions[at:] = [actions[at]._replace(end_s=fragment.end_s)]
                latest = {predicate: place for predicate, place in latest.items() if place <= at}
                continue
        latest[fragment.predicate] = len(actions)
        actions.append(fragment)
    return actions


def _without_false_starts(fragments: list[Action], lasting: Collection[str]) -> list[Action]:
    """Of one pair, in order. In an action's first moments, a model has not yet seen what tells it from its like."""
    kept = fragments[-1:]
    for before in reversed(fragments[:-1]):
        action = kept[-1]
        is_brief = before.duration_s <= MAX_BREAK_S and before.duration_s < action.duration_s
        if is_brief and before.predicate in lasting and before.end_s == action.start_s:
            kept[-1] = action._replace(start_s=before.start_s)
        else:
            kept.append(before)
    return kept[::-1]


def _episodes_s(take: TakeGraphs) -> Iterator[tuple[str, float]]:
    """The predicate and length of each. People go by their roles, since labels may renumber them."""
    since_s: dict[Relation, float] = {}
    for graph, roles, start_s in zip(take.graphs, take.roles, take.starts_s):
        now = graph.renamed(roles).relations
        yield from ((own.predicate, start_s - first_s) for own, first_s in since_s.items() if own not in now)
        since_s = {own: since_s.get(own, start_s) for own in now}
    yield from ((own.predicate, take.ends_s[-1] - first_s) for own, first_s in since_s.items())


def learn_lasting(takes: Sequence[TakeGraphs]) -> list[str]:
    """The predicates that labels seldom show for a moment only."""
    episodes = [episode for take in takes for episode in _episodes_s(take)]
    counts = Counter(predicate for predicate, _ in episodes)
    brief = Counter(predicate for predicate, length_s in episodes if length_s <= MAX_BREAK_S)
    return sorted(predicate for predicate, count in counts.items() if brief[predicate] <= MAX_BRIEF_SHARE * count)


def actions_of(
    events: Iterable[tuple[Relation, Sequence[ScanId]]], timeline: Timeline, lasting: Collection[str]
) -> list[Action]:
    """From one take's unbroken events, in the order of their starts."""
    fragments = [Action(*relation, timeline.start_s(scans[0]), timeline.end_s(scans[-1])) for relation, scans in events]
    fragments.sort(key=lambda own: (own.subject, own.object, own.start_s))
    by_pair = groupby(fragments, lambda own: (own.subject, own.object))
    actions = (action for _, own in by_pair for action in _joined(_without_false_starts(list(own), lasting)))
    return sorted(actions, key=lambda own: (own.start_s, own))


def _merged(spans_s: Iterable[tuple[float, float]]) -> Iterator[float]:
    """The length that each adds to those before it."""
    reached_s = -float("inf")
    for start_s, end_s in sorted(spans_s):
        yield max(0.0, end_s - max(start_s, reached_s))
        reached_s = max(reached_s, end_s)


def totals_s(actions: Iterable[Action]) -> dict[str, float]:
    """By predicate, the time in which anyone does it."""
    spans: dict[str, list[tuple[float, float]]] = {}
    for action in actions:
        spans.setdefault(action.predicate, []).append((action.start_s, action.end_s))
    return {predicate: sum(_merged(own)) for predicate, own in spans.items()}
