"""A knee replacement as a sequence of scene graphs, different in every take."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..core.graphs import Relation, SceneGraph
from ..core.manifest import staff_name

SURGEON = "head-surgeon"
ASSISTANT = "assistant-surgeon"
NURSE = "circulating-nurse"
ANAESTHETIST = "anaesthetist"
PATIENT, INSTRUMENT = "Patient", "instrument"
TABLE = "operating_table"
MACHINE = "anesthesia_equipment"
TRAY = "instrument_table"
SIDE_TABLE = "secondary_table"
WITH_TOOL = ("Cementing", "Cleaning", "Cutting", "Drilling", "Hammering", "Sawing", "Suturing")
SHORTEST_SCRIPT = 80


class Cue(NamedTuple):
    """What the room must show at one scan."""

    graph: SceneGraph
    roles: Mapping[str, str]
    phase: str | None = None


class Part(NamedTuple):
    """Where one person stands and what they do, as (predicate, target)."""

    near: tuple[str, ...] = ()
    acts: tuple[tuple[str, str], ...] = ()


class Step(NamedTuple):
    length: float
    parts: Mapping[str, Part]
    table: str = "docked"
    """Or "loose", while it is wheeled about, or "away"."""


HOLD = ("Holding", INSTRUMENT)
BEDSIDE = (PATIENT, TABLE)
BY_TRAY = (PATIENT, TABLE, TRAY)


def _work(predicate: str) -> tuple[tuple[str, str], ...]:
    return ((predicate, PATIENT), HOLD) if predicate in WITH_TOOL else ((predicate, PATIENT),)


def _surgery(rng: np.random.Generator) -> Iterator[tuple[str, Step]]:
    """The order that medicine fixes is kept, and the rest is shuffled."""
    bone = rng.permutation(["Sawing", "Drilling", "Hammering", "Touching", "Preparing", "Sawing", "Drilling"]).tolist()
    opening = rng.permutation(["Preparing", "Cleaning", "Touching"]).tolist()
    closing = rng.permutation(["Cementing", "Hammering", "Preparing"]).tolist()
    by_phase = {
        "patient_prep": opening,
        "knee_prep": ["Cutting", *bone],
        "knee_insert": closing,
        "surgery_conclusion": ["Suturing"],
    }
    plan = [(phase, predicate) for phase, predicates in by_phase.items() for predicate in predicates]
    counts = Counter(predicate for _, predicate in plan)
    waiting = [(), (HOLD,), (("Touching", TRAY),), (("Touching", TRAY), HOLD), _work("Cleaning"), _work("Preparing")]
    for phase, predicate in plan:
        if predicate in WITH_TOOL:
            taking = Part(BEDSIDE, (HOLD,) * int(rng.integers(2)))
            yield phase, Step(1.5, {SURGEON: taking, ASSISTANT: Part(BY_TRAY, (("Assisting", SURGEON), HOLD))})
        for _ in range(2):
            aside = waiting[rng.choice(len(waiting), p=[0.3, 0.2, 0.15, 0.1, 0.1, 0.15])]
            length = 2.2 if counts[predicate] > 1 else 3.5
            yield phase, Step(length, {SURGEON: Part(BEDSIDE, _work(predicate)), ASSISTANT: Part(BY_TRAY, aside)})
        pause = Part(BEDSIDE, (HOLD,) * int(rng.integers(2)))
        yield phase, Step(1.2, {SURGEON: pause, ASSISTANT: Part(BY_TRAY, waiting[rng.integers(4)])})


def _steps(rng: np.random.Generator) -> Iterator[tuple[str, Step]]:
    """Each with its phase."""
    wheeling = Part(BEDSIDE, (("Operating", TABLE),))
    first, second = rng.permutation([NURSE, ANAESTHETIST]).tolist()
    yield "sterile", Step(2, {NURSE: Part()}, "away")
    yield "sterile", Step(3, {ANAESTHETIST: Part((TRAY,), (("Touching", TRAY),))}, "away")
    yield "roll_in", Step(4, {first: wheeling, second: Part(BEDSIDE) if rng.random() < 0.5 else wheeling}, "loose")
    yield "roll_in", Step(2, {ANAESTHETIST: Part((*BEDSIDE, MACHINE), (("Touching", MACHINE),))})
    yield "roll_in", Step(3, {ANAESTHETIST: Part((*BEDSIDE, MACHINE)), SURGEON: Part()})
    yield from _surgery(rng)
    yield (
        "surgery_conclusion",
        Step(3, {SURGEON: Part(), ASSISTANT: Part((TRAY,)), ANAESTHETIST: Part((*BEDSIDE, MACHINE))}),
    )
    yield "roll_out", Step(4, {second: wheeling}, "loose")
    yield "cleanup", Step(3, {}, "away")


def _nurse(rng: np.random.Generator) -> Iterator[Part | None]:
    """The circulating nurse's own round, wherever the script does not need them. None is out of the room."""
    sorting = ("Touching", SIDE_TABLE)
    duties = [None, Part(), Part((SIDE_TABLE,)), Part((SIDE_TABLE,), (sorting,)), Part((SIDE_TABLE,), (HOLD,))]
    while True:
        yield from [duties[rng.choice(len(duties), p=[0.12, 0.2, 0.28, 0.32, 0.08])]] * int(rng.integers(2, 7))


def _cue(step: Step, parts: Mapping[str, Part], order: list[str]) -> Cue:
    names = {role: staff_name(number) for number, role in enumerate(role for role in order if role in parts)}
    lying = step.table != "away"
    pairs: dict[tuple[str, str], str] = {}
    links = [(PATIENT, "LyingOn", TABLE)] if lying else []
    links += [(MACHINE, "CloseTo", other) for other in BEDSIDE if step.table == "docked"]
    for role, part in parts.items():
        links += [(names[role], "CloseTo", thing) for thing in part.near]
        links += [(names[role], predicate, names.get(target, target)) for predicate, target in part.acts]
    for subject, predicate, target in links:
        pairs[subject, target] = predicate
        pairs.setdefault((target, subject), "CloseTo")
    entities = sorted([INSTRUMENT, MACHINE, TRAY, SIDE_TABLE, *(BEDSIDE if lying else ()), *names.values()])
    relations = tuple(sorted(Relation(subject, predicate, target) for (subject, target), predicate in pairs.items()))
    return Cue(SceneGraph(dict.fromkeys(entities), relations), {name: role for role, name in names.items()})


def write_script(scans: int, rng: np.random.Generator) -> list[Cue]:
    phases, steps = zip(*_steps(rng))
    weights = np.array([step.length for step in steps]) * rng.lognormal(0, 0.35, len(steps))
    total = max(scans, SHORTEST_SCRIPT)
    ends = np.round(np.cumsum(weights) / weights.sum() * (total - len(steps))).astype(int)
    lengths = 1 + np.diff(ends, prepend=0)
    order = rng.permutation([SURGEON, ASSISTANT, NURSE, ANAESTHETIST]).tolist()
    nurse = _nurse(rng)
    cues = []
    for phase, step, length in zip(phases, steps, lengths):
        for _ in range(length):
            duty = next(nurse)
            cues.append(
                _cue(step, ({} if duty is None else {NURSE: duty}) | dict(step.parts), order)._replace(phase=phase)
            )
    return [cues[index] for index in np.linspace(0, total - 1, scans).round().astype(int)]
