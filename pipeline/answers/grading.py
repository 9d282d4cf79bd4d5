"""The official scores of roles and phases, and how often a person's identity changes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from ..core.graphs import SceneGraph
from ..scoring.matching import Rule, match
from ..scoring.scores import EMPTY
from .roles import NO_ROLE, Cast, Person
from .story import Story, identity
from .takes import TakeGraphs

PATIENT = "patient"
Samples = list[tuple[str, str]]
"""True and predicted labels."""


class Grade(NamedTuple):
    task: str
    label: str
    f1: float
    clock_f1: float
    support: int


def _f1(samples: Samples, label: str) -> float:
    right = sum(true == predicted == label for true, predicted in samples)
    return 2 * right / max(1, sum((true == label) + (predicted == label) for true, predicted in samples))


def _grades(task: str, ours: Samples, clock: Samples) -> list[Grade]:
    counts = Counter(true for true, _ in ours if true != NO_ROLE)
    return [Grade(task, label, _f1(ours, label), _f1(clock, label), count) for label, count in counts.items()]


def _mean(name: str, grades: Sequence[Grade]) -> Grade:
    f1, clock_f1 = fmean(grade.f1 for grade in grades), fmean(grade.clock_f1 for grade in grades)
    return Grade(grades[0].task, name, f1, clock_f1, sum(grade.support for grade in grades))


def _matched(graph: SceneGraph, cast: Cast, true: SceneGraph, rule: Rule, patient: str | None) -> dict[str, str]:
    """By true name, the predicted one. Those who are only remembered can be matched too."""
    listed = replace(graph, entities=dict.fromkeys(cast) | dict(graph.entities))
    return {theirs: ours for ours, theirs in match(listed, true, rule, patient).items()}


class Grader:
    """Pools the takes that it is given. A labelled scan that was not predicted is a miss."""

    def __init__(self, rule: Rule, patient: str | None) -> None:
        self.rule = rule
        self.patient = patient
        self.roles: Samples = []
        self.clock_roles: Samples = []
        self.phases: Samples = []
        self.clock_phases: Samples = []
        self.switches: dict[str, int] = {}
        """By take, how often someone's identity changes."""

    def _add_roles(self, story: Story, truth: TakeGraphs, by_the_clock: list[Cast]) -> None:
        rows = dict(zip(story.take.scans, zip(story.take.graphs, story.casts, by_the_clock)))
        identities: dict[str, list[str]] = {}
        for scan, true, roles in zip(truth.scans, truth.graphs, truth.roles):
            graph, cast, clock = rows.get(scan, (EMPTY, {}, {}))
            ours = _matched(graph, cast, true, self.rule, self.patient)
            patient = {self.patient: PATIENT} if self.patient and self.patient in true.entities else {}
            for name, role in {**roles, **patient}.items():
                found = ours.get(name, "")
                for samples, own in (self.roles, cast), (self.clock_roles, clock):
                    samples.append(
                        (role, PATIENT if found == self.patient else own.get(found, Person(0, NO_ROLE)).role)
                    )
                if found in cast and role not in (NO_ROLE, PATIENT):
                    identities.setdefault(role, []).append(identity(cast[found]))
        self.switches[str(truth.take)] = sum(len(list(groupby(own))) - 1 for own in identities.values())

    def add(self, story: Story, truth: TakeGraphs) -> None:
        learnt = story.learnt
        if learnt.roles and any(truth.roles):
            self._add_roles(story, truth, learnt.roles.by_the_clock(story.take))
        if learnt.phases:
            spans = story.phase_spans()
            for scan, true, by_the_clock in zip(truth.scans, truth.phases, learnt.phases.by_the_clock(truth)):
                if true:
                    found = next((span.name for span in spans if span.first <= scan.number <= span.last), "")
                    self.phases.append((true, found))
                    self.clock_phases.append((true, by_the_clock))

    def grades(self) -> Iterator[Grade]:
        if roles := sorted(_grades("roles", self.roles, self.clock_roles)):
            yield from roles
            if staff := [grade for grade in roles if grade.label != PATIENT]:
                yield _mean("macro_staff", staff)
            yield _mean("macro", roles)
        if phases := _grades("phases", self.phases, self.clock_phases):
            yield from (*phases, _mean("macro", phases))
