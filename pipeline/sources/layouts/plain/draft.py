"""`tritemp init`: drafts a room's manifest from what is in it."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import chain, combinations, count, product, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomlkit
from pydantic import ValidationError

from ....core.errors import InputError, Problems, command, short_list
from ....core.files import write_text
from ....core.manifest import Manifest, is_staff
from ....core.takes import Take
from ...dataset import MANIFEST_FILE, locate_recordings
from ...folders import Folder
from ...geometry import overlaps, thinned
from ...video import Video
from .annotations import LABEL_ADVICE
from .calibration import CALIBRATION_FILE, find_calibration, read_rig
from .coco import read_drawn_frames
from .folders import TakeFiles, take_folders
from .ground import AXES, SAMPLE_POINTS, find_ground
from .numbered_files import NumberedFiles
from .spreadsheet import LabelRow, find_sheet, name_key, read_label_rows
from .streams import Stream, list_frames
from .takes import first_readings, plain_cloud, require_calibrated

HELD_OUT_SHARE = 0.2
USUAL_RATES = (2, 5, 10, 15, 20, 25, 30, 50, 60, 120)
UNITS = {1.0: "metres", 1000.0: "millimetres", 100.0: "centimetres", 1 / 0.0254: "inches"}
BY_CHANCE = 0.25
"""How far depth cameras may agree under a wrong calibration."""
OVERLAP_OF_DISTANCE = 0.04
DEPTH_STEPS_M = (0.001, 0.00025, 0.0002, 0.0001)


@dataclass
class Draft:
    content: dict[str, Any] = field(default_factory=dict)
    room: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What it assumed."""


def phrase_of(name: str) -> str:
    """LyingOn is "lying on", and C_arm "C arm"."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", name).split()
    return " ".join(word if word.isupper() else word.lower() for word in words) or name


def _first_spellings(names: Iterable[str]) -> dict[str, str]:
    spellings: dict[str, str] = {}
    for name in filter(None, names):
        spellings.setdefault(name_key(name), name)
    return spellings


def _note_near_twins(spellings: dict[str, str], draft: Draft) -> None:
    for one, other in combinations(spellings, 2):
        if SequenceMatcher(None, one, other).ratio() > 0.85 and re.sub(r"\d", "", one) != re.sub(r"\d", "", other):
            draft.notes.append(
                f"{spellings[one]!r} and {spellings[other]!r} are different names. If one is a slip, mend it."
            )


def _vocabulary(rows: list[LabelRow], drawn: list[str], draft: Draft) -> None:
    entities = _first_spellings([*(name for row in rows for name in (row.subject, row.object)), *drawn])
    predicates = _first_spellings(row.predicate for row in rows)
    seconds: Counter[str] = Counter()
    for row in rows:
        seconds[name_key(row.predicate)] += round(1000 * (row.end_s - row.start_s))
    if any(map(is_staff, entities)):
        draft.content["staff"] = {"phrase": "medical staff member"}
        draft.notes.append(
            "Names such as human_0 are numbers without meaning. People with roles learn better by their roles."
        )
    draft.content["entities"] = {
        name: {"phrase": phrase_of(name)} for key, name in entities.items() if not is_staff(key)
    }
    draft.content["predicates"] = {
        predicates[key]: phrase_of(predicates[key]) for key in sorted(predicates, key=seconds.__getitem__)
    }
    if quiet := [predicates[key] for key in predicates if re.fullmatch(r"close[ _-]?to|near(by)?|next[ _-]?to", key)]:
        draft.content["quiet"] = quiet[0]
        draft.notes.append(f"{quiet[0]} is no action: pictures show it as a bare line, and summaries leave it out.")
    if rows:
        draft.notes.append(f"Entities: {short_list(entities.values(), 40)}. Each occurs at most once at a time.")
        draft.notes.append(
            f"Predicates: {short_list(draft.content['predicates'], 100)}. "
            "Where two overlap, the earlier holds: the rarest come first."
        )
        draft.notes.append("The phrases for the language model are made from the names. Correct any that read badly.")
    else:
        draft.notes.append(f"There are no labels, so these takes can only be predicted. {LABEL_ADVICE}")
    for spellings in entities, predicates:
        _note_near_twins(spellings, draft)


def _splits(takes: list[Take], labelled: list[Take], draft: Draft) -> None:
    share = max(1, round(HELD_OUT_SHARE * len(labelled)))
    test = labelled[-share:] if len(labelled) > 2 else []
    rest = [take for take in labelled if take not in test]
    val = rest[-share:] if len(rest) > 1 else []
    splits = {
        "train": [take for take in rest if take not in val],
        "val": val,
        "test": test + [take for take in takes if take not in labelled],
    }
    draft.content["splits"] = splits
    listed = "; ".join(f"{split} {short_list(own, 20)}" for split, own in splits.items() if own)
    draft.notes.append(f"Splits, by the order of the names: {listed}. Takes of one day or team belong in one split.")
    if 0 < len(labelled) < 3:
        draft.notes.append("With fewer than three labelled takes, none is held out for a fair test.")


def _views(listed: Mapping[Take, TakeFiles], boxed_frames: Counter[int], draft: Draft) -> None:
    everywhere = set.intersection(*(set(files.colour) for files in listed.values()))
    if not everywhere:
        raise InputError("No camera number occurs in every take. Give a camera the same number in each.")
    views = sorted(everywhere, key=lambda view: (-boxed_frames[view], view))
    draft.room["views"] = views
    draft.notes.append(f"Views: {views}. Entities are found in the first, so it should see them all.")
    if others := {view for files in listed.values() for view in files.colour} - everywhere:
        draft.notes.append(f"Cameras {sorted(others)} are left out, since some takes lack them.")
    if not boxed_frames:
        draft.notes.append("There are no boxes. A model learns without, but better with some.")


def _rate(frames: NumberedFiles, length_s: float | None, labels_end_s: float, every_s: float) -> tuple[float, str]:
    """With what it goes by."""
    step = float(np.median(np.diff(frames.numbers))) if len(frames.numbers) > 1 else 1.0
    span = float(frames.numbers[-1] - frames.numbers[0]) + step
    if length_s:
        return float(f"{span / length_s:.4g}"), "to last as long as the take's video"
    if not 0 < labels_end_s < span / step * every_s / 1.9:
        return step / every_s, "so that each frame is a scan"
    return max(
        rate for rate in USUAL_RATES if rate == USUAL_RATES[0] or span / rate >= 0.97 * labels_end_s
    ), "to last about as long as the labels"


def _rates(listed: Mapping[Take, TakeFiles], rows: Mapping[Take, list[LabelRow]], every_s: float, draft: Draft) -> None:
    found: dict[int, list[tuple[tuple[float, str], bool]]] = {}
    for take, files in listed.items():
        streams = {view: list_frames(path) for view, path in files.colour.items()}
        video = next((frames for frames in streams.values() if isinstance(frames, Video)), None)
        length_s = Stream(video.path, video, video.times_s).end_s if video else None
        labels_end_s = max((row.end_s for row in rows.get(take, ())), default=0.0)
        for view, frames in streams.items():
            if isinstance(frames, NumberedFiles) and not frames.are_times:
                found.setdefault(view, []).append(
                    (_rate(frames, length_s, labels_end_s, every_s), bool(length_s or labels_end_s))
                )
    rates = {
        view: min([guess for guess, is_informed in own if is_informed] or [own[0][0]]) for view, own in found.items()
    }
    if rates:
        draft.room["frames_per_second"] = {str(view): rate for view, (rate, _) in rates.items()}
    for view, (rate, reason) in rates.items():
        draft.notes.append(f"CHECK: camera {view}'s numbered frames are taken to come at {rate:g} a second, {reason}.")


class _Scales(NamedTuple):
    units_per_metre: float
    step_m: float


def _scales(calibration: Path, files: TakeFiles, draft: Draft) -> _Scales:
    """Of those that make a room of a likely size, the ones under which the cameras agree best; else the more usual."""
    rigs = {unit: read_rig(calibration, unit) for unit in UNITS}
    require_calibrated(rigs[1.0], files.depth, calibration)
    steps = [steps for _, steps in first_readings(rigs[1.0], files, DEPTH_STEPS_M[0])]
    usual_steps = np.median(np.concatenate([own[own > 0][::50] for own in steps] + [[1]]))

    def shares(scales: _Scales) -> list[float | None]:
        sensors = [rigs[scales.units_per_metre].sensor(view, scales.step_m) for view in files.depth]
        # A fixed tolerance would favour whatever shrinks the room.
        return overlaps(list(zip(sensors, steps)), OVERLAP_OF_DISTANCE * usual_steps * scales.step_m)

    def merit(scales: _Scales) -> tuple[bool, bool, float, bool]:
        positions_m = np.array([camera.position_m for camera in rigs[scales.units_per_metre].colour.values()])
        spread_m = np.ptp(positions_m, axis=0).max()
        agreement = float(np.mean([share or 0.0 for share in shares(scales)]))
        return (
            bool(0.3 < usual_steps * scales.step_m < 8),
            bool(0.15 < spread_m < 30),
            round(agreement, 1) * (agreement > BY_CHANCE),
            bool(np.abs(positions_m).max() < 50),
        )

    best = max(starmap(_Scales, product(UNITS, DEPTH_STEPS_M)), key=merit)
    if lone := [view for view, share in zip(files.depth, shares(best)) if share is not None and share < BY_CHANCE]:
        draft.notes.append(
            f"CHECK: the depth of cameras {lone} agrees little with the others' in any unit. "
            f"Does each table of {calibration.name} have its own camera's name?"
        )
    return best


def _geometry(root: Path, listed: Mapping[Take, TakeFiles], draft: Draft) -> None:
    calibrations = [find_calibration(files.folder, root) for files in listed.values()]
    first = next(iter(listed.values()))
    if not all(files.depth for files in listed.values()) or not all(calibrations):
        if any(files.depth for files in listed.values()):
            draft.room["use_depth"] = False
            draft.notes.append(f"The depth is not used, since not every take has both that and a {CALIBRATION_FILE}.")
        draft.notes.append("There is no cloud, so the model goes by colour alone.")
        return
    assert calibrations[0]
    unit, step_m = _scales(calibrations[0], first, draft)
    draft.content["units_per_metre"] = unit
    draft.room["depth_step_m"] = step_m
    draft.notes.append(f"The calibration is in {UNITS[unit]}, and a step of depth is {1000 * step_m:g} mm.")
    rig = read_rig(calibrations[0], unit)
    points_m = thinned(plain_cloud(first_readings(rig, first, step_m)), SAMPLE_POINTS).points_m
    ground = find_ground(points_m.astype(float), list(rig.colour.values()))
    if ground is None:
        draft.notes.append('CHECK: no floor shows in the depth. State it under [room], as up = "z" and floor = 0.')
    elif len(set(calibrations)) > 1:
        draft.notes.append("The floor is found anew for each calibration file.")
    else:
        draft.room["up"] = next(
            (name for name, axis in AXES.items() if (axis == ground.up).all()), ground.up.round(5).tolist()
        )
        draft.room["floor"] = round(ground.height_m * unit, 4)
        draft.notes.append(f"The floor lies at {draft.room['floor']:g} along the upward axis {draft.room['up']}.")


def draft_manifest(root: Path, every_s: float) -> Draft:
    listed = {take: TakeFiles.of(folder) for take, folder in take_folders(root).items()}
    problems = Problems()
    rows: dict[Take, list[LabelRow]] = {}
    drawn: list[str] = []
    boxed_frames: Counter[int] = Counter()
    for take, files in listed.items():
        with problems.collect():
            sheet = find_sheet(files.folder)
            rows[take] = read_label_rows(sheet) if sheet else []
            for view, path in files.boxes.items():
                for frame in read_drawn_frames(path):
                    drawn += frame.boxes_xywh_px
                    boxed_frames[view] += 1
    problems.raise_errors()
    draft = Draft({"name": root.resolve().name, "interval_s": every_s})
    draft.notes.append(
        f"A scan is taken every {every_s:g} s, and all cameras start together. "
        "If they do not, state offsets_s under [room]."
    )
    _views(listed, boxed_frames, draft)
    _rates(listed, rows, every_s, draft)
    _geometry(root, listed, draft)
    _splits(list(listed), [take for take in listed if rows[take]], draft)
    draft.content["room"] = draft.room
    _vocabulary(list(chain.from_iterable(rows.values())), list(dict.fromkeys(drawn)), draft)
    return draft


def init_room(folder: Path, every_s: float = 1.0) -> tuple[Path, list[str]]:
    """Returns the file that it wrote, and what it assumed. A manifest that is there already is kept."""
    if not 0 < every_s < math.inf:
        raise InputError(f"--every must be a number of seconds above zero, not {every_s}.")
    root, layout = locate_recordings(folder)
    if layout.__name__ != __package__:
        raise InputError(
            f"{root} holds {layout.LOOKS_LIKE}, which need no draft. Go on with {command('prepare', '--data', folder)}."
        )
    draft = draft_manifest(root, every_s)
    names = chain([MANIFEST_FILE], (f"manifest-draft-{number}.toml" for number in count(1)))
    taken = Folder(root)
    path = next(root / name for name in names if not taken.find(name))
    try:
        Manifest.model_validate(draft.content)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise InputError(f"{root}: its labels make no valid manifest: {where} {fault['msg']}.") from None
    comments = "".join(f"# {line}\n" for note in draft.notes for line in textwrap.wrap(note, 116))
    write_text(
        path, f"# Drafted by tritemp init, which assumed the following.\n{comments}\n{tomlkit.dumps(draft.content)}"
    )
    return path, draft.notes
