"""`tritemp summary`: the official files of roles and phases, the tables of actions, and a page for each take."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..answers.actions import Action, totals_s
from ..answers.grading import Grade
from ..answers.story import Story, identity, phase_spans
from ..core.errors import short_list
from ..core.files import write_json, write_text
from ..core.manifest import Manifest
from ..core.tables import terminal_text, write_csv
from ..core.writing import publishing
from ..sources.layouts.four_d_or.phases import PHASE_FILE, phase_record
from .drawing import COLOURS
from .summarise import Summary
from .templating import render

ROLES = "roles.json"
ACTIONS = "actions.csv"
TOTALS = "totals.csv"
SCORES = "scores.csv"
PAGE = "summary_{}.html"
ACTION_COLUMNS = ["take", *Action._fields, "duration_s", "total_s", "phase"]


class Summarised(NamedTuple):
    actions: pd.DataFrame
    totals: pd.DataFrame
    scores: pd.DataFrame
    text: str
    """For the terminal."""


class Total(NamedTuple):
    predicate: str
    total_s: float
    """In which anyone does it."""
    episodes: int
    true_s: float | None


def _official_name(role: str) -> str:
    return role.replace("-", "_")


def _true_totals_s(summary: Summary, story: Story) -> dict[str, float] | None:
    """Of the labels as they are, with no breaks joined."""
    truth = summary.labelled.get(story.take.take)
    if truth is None:
        return None
    seconds: dict[str, float] = {}
    for graph, start_s, end_s in zip(truth.graphs, truth.starts_s, truth.ends_s):
        for predicate in {relation.predicate for relation in graph.relations} - {summary.manifest.quiet}:
            seconds[predicate] = seconds.get(predicate, 0.0) + end_s - start_s
    return seconds


def _totals(summary: Summary, story: Story) -> list[Total]:
    found, true = totals_s(story.actions), _true_totals_s(summary, story)
    episodes = Counter(action.predicate for action in story.actions)
    return [
        Total(
            name,
            round(found.get(name, 0.0), 3),
            episodes[name],
            None if true is None else round(true.get(name, 0.0), 3),
        )
        for name in summary.manifest.predicates
        if name in found or name in (true or {})
    ]


def _lanes(story: Story) -> dict[str, dict[tuple[str, str], list[Action]]]:
    """By subject, and then by predicate and object. Those who do most come first."""
    lanes: dict[str, dict[tuple[str, str], list[Action]]] = {}
    for action in story.actions:
        lanes.setdefault(action.subject, {}).setdefault((action.predicate, action.object), []).append(action)
    return dict(sorted(lanes.items(), key=lambda entry: -len(entry[1])))


def _action_rows(story: Story) -> Iterator[dict[str, object]]:
    lanes = _lanes(story)
    lane_s = {(who, *what): sum(own.duration_s for own in lane) for who in lanes for what, lane in lanes[who].items()}
    starts_s = story.take.starts_s
    for action in story.actions:
        yield {
            "take": story.take.take,
            "subject": _official_name(action.subject) if action.subject in _roles(story) else action.subject,
            "predicate": action.predicate,
            "object": _official_name(action.object) if action.object in _roles(story) else action.object,
            "start_s": action.start_s,
            "end_s": action.end_s,
            "duration_s": round(action.duration_s, 3),
            "total_s": round(lane_s[action.subject, action.predicate, action.object], 3),
            "phase": story.phases[bisect_left(starts_s, action.start_s)] if story.phases else "",
        }


def _roles(story: Story) -> list[str]:
    return story.learnt.roles.roles if story.learnt.roles else []


def _in_words(name: str, manifest: Manifest) -> str:
    entity = manifest.entities.get(name)
    return entity.phrase if entity else manifest.predicates.get(name) or name.replace("_", " ").replace("-", " ")


def _page(summary: Summary, story: Story) -> str:
    truth = summary.labelled.get(story.take.take)
    phases = story.phase_spans()
    true_phases = list(phase_spans(truth, truth.phases)) if truth else []
    known = story.learnt.phases.mean_starts if story.learnt.phases else {}
    names: dict[str, Counter[str]] = {}
    for cast in story.casts:
        for name, person in cast.items():
            names.setdefault(identity(person), Counter())[name] += 1
    return render(
        "summary.html.jinja",
        story=story,
        cautions=list(summary.cautions(story)),
        words=partial(_in_words, manifest=summary.manifest),
        phases=phases,
        true_phases=true_phases,
        colours=dict(zip(dict.fromkeys([*known, *(phase.name for phase in true_phases)]), cycle(COLOURS))),
        lanes=_lanes(story),
        totals=_totals(summary, story),
        names={who: [name for name, _ in own.most_common()] for who, own in sorted(names.items())},
    )


def _said(summary: Summary, grades: pd.DataFrame) -> Iterator[str]:
    for story in summary.stories:
        source = f"; learnt from takes {short_list(story.learnt.takes, 12)}" if story.learnt.takes else ""
        phases = len(story.phase_spans())
        yield f"Take {story.take.take}: {phases} phases and {len(story.actions):,} actions{source}."
    if summary.manifest.staff and not any(box for graph in summary.graphs.values() for box in graph.entities.values()):
        yield "There are no boxes, so people are followed by their relations and numbers, which is less sure."
    if len(grades):
        yield from ("", terminal_text(grades), "", "clock_f1 is the baseline that only looks at the clock.")
    if switches := summary.grader.switches:
        counts = short_list((f"{count} in take {take}" for take, count in switches.items()), 20)
        yield f"People matched by {summary.grader.rule}. Changes of identity: {counts}."
    yield from dict.fromkeys(caution for story in summary.stories for caution in summary.cautions(story))


def write_summary(summary: Summary, out: Path) -> Summarised:
    stories = summary.stories
    grades = pd.DataFrame(summary.grader.grades(), columns=Grade._fields)
    totals = [(story.take.take, *total) for story in stories for total in _totals(summary, story)]
    tables = {
        ACTIONS: pd.DataFrame([row for story in stories for row in _action_rows(story)], columns=ACTION_COLUMNS),
        TOTALS: pd.DataFrame(totals, columns=["take", *Total._fields]).astype({"true_s": float}),
    } | ({SCORES: grades} if len(grades) else {})
    official: dict[str, object] = {
        PHASE_FILE.format(story.take.take): phase_record((own.name, own.first, own.last) for own in story.phase_spans())
        for story in stories
        if story.phases
    }
    roles = {
        str(scan): {name: _official_name(person.role) for name, person in sorted(cast.items())}
        for story in stories
        for scan, cast in zip(story.take.scans, story.casts)
        if story.learnt.roles
    }
    official |= {ROLES: roles} if roles else {}
    pages = {PAGE.format(story.take.take): story for story in stories}
    with publishing(out, "summary", [*official, *pages, *tables]) as draft:
        for name, content in official.items():
            write_json(draft / name, content, indent=None)
        for name, story in pages.items():
            write_text(draft / name, _page(summary, story))
        for name, table in tables.items():
            write_csv(draft / name, table)
    text = "\n".join(
        [*_said(summary, grades), f"Wrote {out / ACTIONS} and {short_list((out / name for name in pages), 3)}."]
    )
    return Summarised(tables[ACTIONS], tables[TOTALS], grades, text)
