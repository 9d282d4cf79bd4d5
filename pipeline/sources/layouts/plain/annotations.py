"""Joins a take's intervals and boxes to its scans."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from ....core.errors import InputError, Problems, command, naming_place, short_list, suggestion
from ....core.files import reading
from ....core.graphs import Annotations, Box, Relation, SceneGraph, checked_graph
from ....core.manifest import Manifest
from ....core.takes import ScanId, Take
from ...dataset import MANIFEST_FILE, Dataset
from ...photos import inspect_source
from ...recording import Scan
from .coco import read_drawn_frames
from .folders import TakeFiles, take_folders
from .spreadsheet import LabelRow, PhaseRow, find_sheet, name_key, read_label_rows, read_phase_rows
from .streams import Stream, nearest, open_streams

LABEL_ADVICE = "They belong in labels.csv or labels.xlsx, in each take's folder."
ROUNDING_S = 1e-4
BOX_WITHIN_S = 0.25
"""A box serves a scan that is this near in time, and within a quarter of the interval."""


class _Names:
    """The manifest's spelling of what a user typed."""

    def __init__(self, names: Iterable[str], kind: str) -> None:
        self.kind = kind
        self.by_key: dict[str, str] = {}
        for name in names:
            if self.by_key.setdefault(name_key(name), name) != name:
                raise InputError(
                    f"The manifest has {name!r} and {self.by_key[name_key(name)]!r}, which count as one name."
                )

    def __getitem__(self, typed: str) -> str:
        if name_key(typed) not in self.by_key:
            raise InputError(f"the manifest has no {self.kind} {typed!r}. {suggestion(typed, self.by_key.values())}")
        return self.by_key[name_key(typed)]


def _spelt(rows: list[LabelRow], sheet: Path, manifest: Manifest) -> list[LabelRow]:
    entities, predicates = _Names(manifest.slot_names(), "entity"), _Names(manifest.predicates, "predicate")
    spelt = []
    faults: dict[str, list[int]] = {}
    for row in rows:
        try:
            relation = (predicates[row.predicate], entities[row.object]) if row.predicate else ("", "")
            spelt.append(LabelRow(row.row, entities[row.subject], *relation, row.start_s, row.end_s))
        except InputError as error:
            faults.setdefault(str(error), []).append(row.row)
    if faults:
        raise InputError("\n".join(f"{sheet}, row {short_list(own, 1)}: {fault}" for fault, own in faults.items()))
    return spelt


def _require_within(rows: Sequence[LabelRow | PhaseRow], sheet: Path, end_s: float, interval_s: float) -> None:
    late = [row for row in rows if row.start_s > end_s + interval_s or row.end_s > 1.05 * end_s + 2 * interval_s]
    if late:
        hint = "Are these its labels, and is the rate of its frames right?"
        if all(time_s % 60 == 0 for row in rows for time_s in (row.start_s, row.end_s)):
            hint = "A spreadsheet turns 1:30 into an hour and a half: type 0:01:30, or seconds."
        raise InputError(
            f"{sheet}, row {late[0].row}: it goes on to {late[0].end_s:g} s, but the take ends at {end_s:g} s. {hint}"
        )


def _span(row: LabelRow | PhaseRow, times_s: list[float]) -> range:
    return range(*(bisect_left(times_s, time_s - ROUNDING_S) for time_s in (row.start_s, row.end_s)))


def _phases(sheet: Path, scans: list[Scan], interval_s: float, spellings: dict[str, str]) -> dict[ScanId, str]:
    """`spellings` has each phase as it was first typed, in any take."""
    rows = read_phase_rows(sheet)
    times_s = [scan.time_s for scan in scans]
    _require_within(rows, sheet, times_s[-1] + interval_s, interval_s)
    by_scan: dict[ScanId, PhaseRow] = {}
    for row in rows:
        for place in _span(row, times_s):
            other = by_scan.setdefault(scans[place].id, row)
            if name_key(other.phase) != name_key(row.phase):
                raise InputError(
                    f"{sheet}, rows {other.row} and {row.row}: two phases overlap at {times_s[place]:g} s."
                )
    return {scan: spellings.setdefault(name_key(row.phase), row.phase) for scan, row in by_scan.items()}


def _relations(
    rows: list[LabelRow], spans: list[range], scans: int, sheet: Path, manifest: Manifest, problems: Problems
) -> list[list[Relation]]:
    """Of each scan. Where predicates overlap on a pair, the one that the manifest lists first holds."""
    ranks = {predicate: rank for rank, predicate in enumerate(manifest.predicates)}
    by_scan: list[dict[tuple[str, str], LabelRow]] = [{} for _ in range(scans)]
    overlaps: dict[tuple[str, str], list[str]] = {}
    related = [(row, span) for row, span in zip(rows, spans) if row.predicate]
    for row, span in sorted(related, key=lambda entry: ranks[entry[0].predicate]):
        winners = {by_scan[scan].setdefault((row.subject, row.object), row) for scan in span}
        for winner in sorted(winner for winner in winners if winner.predicate != row.predicate):
            overlaps.setdefault((winner.predicate, row.predicate), []).append(f"{winner.row} and {row.row}")
    for (kept, lost), where in overlaps.items():
        problems.warnings.append(
            f"{sheet}: {kept} and {lost} overlap on one pair (rows {short_list(where, 2)}). "
            f"There {kept} holds, since the manifest lists it first."
        )
    if brief := [row.row for row, span in related if not span]:
        problems.warnings.append(
            f"{sheet}: no scan falls within rows {short_list(brief)}. A shorter interval_s may catch them."
        )
    return [[Relation(row.subject, row.predicate, row.object) for row in pairs.values()] for pairs in by_scan]


def _graphs(sheet: Path, scans: list[Scan], end_s: float, manifest: Manifest, problems: Problems) -> list[SceneGraph]:
    """A named entity is there throughout, unless it has rows of its own that say when."""
    rows = _spelt(read_label_rows(sheet), sheet, manifest)
    _require_within(rows, sheet, end_s, manifest.interval_s)
    if not rows:
        return []
    times_s = [scan.time_s for scan in scans]
    spans = [_span(row, times_s) for row in rows]
    always = manifest.entities.keys() - {row.subject for row in rows if not row.predicate}
    entities = [set(always) for _ in scans]
    for row, span in sorted(zip(rows, spans), key=lambda entry: bool(entry[0].predicate)):
        timed = {row.subject, row.object} & manifest.entities.keys() if row.predicate else set()
        for scan in span:
            if absent := timed - entities[scan]:
                raise InputError(
                    f"{sheet}, row {row.row}: at {times_s[scan]:g} s, {min(absent)} is not in the room, going by the "
                    "rows that name it alone. Widen or remove those, or fill in their predicate and object."
                )
            entities[scan].update(filter(None, (row.subject, row.object)))
    last_s = max(row.end_s for row in rows)
    if last_s < end_s / 2:
        problems.warnings.append(
            f"{sheet} ends at {last_s:g} s of {end_s:g} s, so nothing happens after that. "
            "If the rest is not labelled yet, cut the recording."
        )
    relations = _relations(rows, spans, len(scans), sheet, manifest, problems)
    shared_graph = cache(partial(checked_graph, manifest=manifest))  # A long take repeats a few graphs.
    return [shared_graph(frozenset(names), frozenset(own)) for names, own in zip(entities, relations)]


def _drawn_boxes(
    path: Path, stream: Stream, scans: list[Scan], manifest: Manifest, problems: Problems
) -> dict[int, dict[str, Box | None]]:
    """By scan. An entity that this file boxes elsewhere is out of view where it has none."""
    names = _Names(manifest.slot_names(), "entity")
    photo_px = inspect_source(stream.photo(0), None)
    by_place: dict[int, dict[str, Box | None]] = {}
    for frame in read_drawn_frames(path):
        with reading(path, "COCO file"), naming_place(path):
            place = stream.place_of(frame.name)
            if place is None or place in by_place:
                fault = "no frame" if place is None else "listed twice among the frames"
                raise ValueError(f"{frame.name} is {fault} of {stream.path.name}")
            by_place[place] = {names[name]: box for name, box in frame.boxes(photo_px).items()}
    if not by_place:
        return {}
    places = sorted(by_place)
    unseen = dict.fromkeys(sorted({name for boxes in by_place.values() for name in boxes}))
    shown_s = stream.times_s[nearest(stream.times_s, np.array([scan.time_s for scan in scans]))]
    drawn_s = stream.times_s[places]
    closest = nearest(drawn_s, shown_s)
    is_near = np.abs(drawn_s[closest] - shown_s) <= min(BOX_WITHIN_S, manifest.interval_s / 4)
    served = {scan: unseen | by_place[places[closest[scan]]] for scan in np.flatnonzero(is_near).tolist()}
    if len(served) < min(len(places), len(scans)) / 2:
        problems.warnings.append(
            f"{path}: only {len(served)} of its {len(places)} frames with boxes are at the time of a scan."
        )
    return served


def _labelled(take: Take, files: TakeFiles, sheet: Path, dataset: Dataset, problems: Problems) -> list[Scan]:
    scans, manifest = dataset.takes[take], dataset.manifest
    streams = open_streams({view: files.colour[view] for view in scans[0].photos}, take, manifest.room)
    graphs = _graphs(sheet, scans, max(stream.end_s for stream in streams.values()), manifest, problems)
    if stray := files.boxes.keys() - files.colour.keys():
        raise InputError(f"{files.boxes[min(stray)]}: this take has no camera {min(stray)}.")
    boxes = {
        view: _drawn_boxes(path, streams[view], scans, manifest, problems)
        for view, path in files.boxes.items()
        if view in streams
    }
    return [
        replace(scan, graph=graph, drawn_boxes={view: own[number] for view, own in boxes.items() if number in own})
        for number, (scan, graph) in enumerate(zip(scans, graphs))
    ] or scans


def attach_labels(dataset: Dataset, named: Path | None, problems: Problems) -> Dataset:
    if named:
        raise InputError(f"The labels of {dataset.root} belong in each take's folder. Leave --labels out.")
    if dataset.manifest_file is None:
        raise InputError(f"{dataset.root} has no {MANIFEST_FILE}. Draft one with {command('init', dataset.root)}.")
    takes = dict(dataset.takes)
    sheets = []
    known = Annotations()
    spellings: dict[str, str] = {}
    for take, folder in take_folders(dataset.root).items():
        with problems.collect():
            sheet = find_sheet(folder)
            if sheet and take in takes:
                sheets.append(sheet)
                takes[take] = _labelled(take, TakeFiles.of(folder), sheet, dataset, problems)
            phase_sheet = find_sheet(folder, "phases")
            if phase_sheet and take in takes:
                known.phases |= _phases(phase_sheet, takes[take], dataset.manifest.interval_s, spellings)
    return replace(dataset, takes=takes, label_files=tuple(sheets), annotations=known)
