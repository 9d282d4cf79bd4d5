"""Which files of a room are which."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ....core.errors import InputError
from ....core.files import MAX_TEXT_BYTES
from ....core.takes import Take, take_named
from ...video import VIDEO_SUFFIXES

LOOKS_LIKE = "a folder for each take, with videos such as cam1.mp4 or folders of frames such as cam1/"
IS_LAST_RESORT = True
"""Any other layout may have a video lying about."""
FRAME_SUFFIXES = (".jpg", ".jpeg", ".png")
DEPTH_SUFFIXES = (".png", ".tif", ".tiff")


def camera_number(name: str) -> int | None:
    """The digits after "cam" or "camera", or else the only ones."""
    groups = re.findall(r"cam(?:era)?[ _-]?([0-9]+)", name.lower()) or re.findall(r"[0-9]+", name)
    return int(groups[0]) if len(groups) == 1 else None


def is_depth(name: str) -> bool:
    return "depth" in name.lower()


def entries(folder: Path) -> Iterator[Path]:
    """Without hidden files, and those that Office and macOS leave behind."""
    return (path for path in folder.iterdir() if not path.name.startswith((".", "~$", "__MACOSX")))


def pictures(folder: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    return (path for path in entries(folder) if path.suffix.lower() in suffixes)


def _kind(path: Path) -> str | None:
    """The field of `TakeFiles` that it belongs in."""
    if path.is_dir():
        if is_depth(path.name):
            return "depth" if any(pictures(path, DEPTH_SUFFIXES)) else None
        return "colour" if camera_number(path.name) is not None and any(pictures(path, FRAME_SUFFIXES)) else None
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return "depth" if is_depth(path.stem) else "colour"
    return "boxes" if path.name.lower().endswith("boxes.json") else None


class TakeFiles(NamedTuple):
    """By camera."""

    folder: Path
    colour: dict[int, Path]
    depth: dict[int, Path]
    boxes: dict[int, Path]

    @classmethod
    def of(cls, folder: Path) -> "TakeFiles":
        files = cls(folder, {}, {}, {})
        for path in sorted(entries(folder)):
            kind = _kind(path)
            if kind is None:
                continue
            view = camera_number(path.name if path.is_dir() else path.stem)
            if view is None:
                raise InputError(f"{path}: its name must give the number of its camera, as cam1 does.")
            if kind == "depth" and not path.is_dir():
                raise InputError(f"{path}: depth must be a folder of 16-bit PNG or TIFF files, not a video.")
            first = getattr(files, kind).setdefault(view, path)
            if first != path:
                raise InputError(f"{folder} holds both {first.name} and {path.name} for camera {view}. Keep one.")
        for path in () if files.boxes else (*folder.glob("[!.]*.json"), *folder.glob("annotations/[!.]*.json")):
            if path.stat().st_size <= MAX_TEXT_BYTES and b'"bbox"' in path.read_bytes():
                raise InputError(f"{path} holds boxes. Put it beside its camera, with a name such as cam1_boxes.json.")
        return files


def _has_cameras(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and any(_kind(path) == "colour" for path in entries(folder))


def _require_no_hidden_take(folder: Path) -> None:
    """For a folder beside the takes."""
    if not os.access(folder, os.R_OK):
        return
    inner = [path for path in entries(folder) if path.is_dir()]
    deeper = next(filter(_has_cameras, inner), None)
    if deeper or any(path.stem.lower() == "labels" and path.is_file() for path in entries(folder)):
        has = f"its cameras lie deeper, in {deeper.name}" if deeper else "it has labels and no camera"
        raise InputError(
            f"{folder} is no take: {has}. A take's videos or folders of frames lie directly in its folder, and that "
            "in the room's. Move them there, or move this folder out."
        )


def take_folders(root: Path) -> dict[Take, Path]:
    """A room may also be a single take."""
    folders = [path for path in sorted(entries(root)) if path.is_dir() and _has_cameras(path)]
    for other in sorted(set(filter(Path.is_dir, entries(root))) - set(folders)) if folders else ():
        _require_no_hidden_take(other)
    found: dict[Take, Path] = {}
    for folder in folders or [root] * _has_cameras(root):
        try:
            take = take_named(unicodedata.normalize("NFC", folder.resolve().name if folder == root else folder.name))
        except ValueError as error:
            raise InputError(f"{folder}: {error}.") from None
        if found.setdefault(take, folder) != folder:
            raise InputError(f"{found[take]} and {folder} are both take {take}. Rename one.")
    return dict(sorted(found.items()))


def recognise(root: Path) -> bool:
    return bool(take_folders(root))
