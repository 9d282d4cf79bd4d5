"""Which takes the download holds, and which frames belong to each second of them."""

import os
import re
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, NonNegativeInt, TypeAdapter

from ....core.errors import InputError
from ....core.files import read_json, reading
from ....core.manifest import Manifest
from ...folders import Folder
from ..four_d_or.download import MAX_SCANS

LOOKS_LIKE = "folders such as 001_PKA beside take_jsons/ (the MM-OR download)"
LIST = "timestamp_to_pcd_and_frames_list{}.json"
SECOND_LIST = "_azure"
SECONDS = "take_jsons/{}.json"
RAW_LABELS = "relation_labels{}"
_FOLDER = r"\d{3}[\d_-]*_(pka|tka)"


class Record(BaseModel):
    """The frame that each kind of camera took in one second."""

    azure: NonNegativeInt | None = None
    simstation: NonNegativeInt | None = None


class Row(NamedTuple):
    second: NonNegativeInt
    record: Record


class _Seconds(BaseModel):
    timestamps: dict[NonNegativeInt, Record]


_ROWS = TypeAdapter(list[Row])


class ListedTake(NamedTuple):
    name: str
    folder: Folder
    list_file: Path
    is_shared: bool
    """Whether its folder holds other takes too."""

    def raw_labels(self) -> Path | None:
        plain, own = (self.folder.find(RAW_LABELS.format(suffix)) for suffix in ("", f"_{self.name}"))
        if self.is_shared and plain and not own:
            raise InputError(
                f"{plain} could be of any take in that folder. Add the take's name, as in {plain.name}_{self.name}."
            )
        return own if self.is_shared else plain or own


def _take_folders(root: Folder) -> list[Path]:
    paths = (root.file(name) for name in root.names() if re.fullmatch(_FOLDER, name))
    return [path for path in paths if path.is_dir()]


def _lists(folder: Folder) -> dict[str, Path]:
    """By take. The plain list is that of the folder's own take, unless that has one under its name."""
    found = {}
    for name in folder.names():
        match = re.fullmatch(LIST.format("_(.+)"), name)
        if match and not name.endswith(f"{SECOND_LIST}.json"):
            found[match[1].upper()] = folder.file(name)
    return found or {folder.path.name.upper(): folder.file(LIST.format(""))}


def recognise(root: Path) -> bool:
    folders = _take_folders(Folder(root)) if os.access(root, os.R_OK) else []
    return any(path.exists() for folder in folders for path in _lists(Folder(folder)).values())


def all_takes(root: Path) -> list[ListedTake]:
    takes: dict[str, ListedTake] = {}
    for folder in map(Folder, _take_folders(Folder(root))):
        lists = _lists(folder)
        for name, path in lists.items():
            first = takes.setdefault(name, ListedTake(name, folder, path, len(lists) > 1))
            if first.list_file != path:
                raise InputError(f"{first.list_file} and {path} are both of take {name}. Keep one.")
    return list(takes.values())


def wanted_takes(takes: list[ListedTake], manifest: Manifest) -> list[ListedTake]:
    """Without those that the manifest leaves out, unless there are no others."""
    return [take for take in takes if manifest.split_of(take.name) or take.name not in manifest.left_out] or takes


def read_list(path: Path) -> list[Any]:
    """As it is written."""
    rows = read_json(path, "timestamp list")
    if not isinstance(rows, list) or not 0 < len(rows) <= MAX_SCANS:
        raise InputError(f"{path}: a timestamp list must have from 1 to {MAX_SCANS:,} rows of [timepoint, record].")
    return rows


def read_rows(path: Path) -> list[Row]:
    """The seconds that can have labels. A label's number is its place among them."""
    with reading(path, "timestamp list"):
        rows = _ROWS.validate_python([row[:2] if isinstance(row, list) else row for row in read_list(path)])
        for place, (before, row) in enumerate(pairwise(rows)):
            if row.second < before.second:
                raise ValueError(f"time runs backwards from row {place} to row {place + 1}")
        return rows


def read_seconds(root: Folder, take: str) -> dict[int, Record]:
    """Every second of a take."""
    path = root.file(SECONDS.format(take))
    with reading(path, "list of the take's seconds"):
        return _Seconds.model_validate(read_json(path, "list of the take's seconds")).timestamps
