"""What derived things were made from. Blocks, runs, fits, predictions and tables are all checked through here."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from .files import digest, reading
from .takes import Take

CODE_VERSIONS = {
    "frames": 2,
    "points": 2,
    "projections": 1,
    "targets": 2,
    "features": 1,
    "text": 1,
    "predictions": 2,
    "decoding": 4,
}
"""Raise one whenever a change to the code would change, by more than rounding, what is stored under that name."""

Inputs = dict[str, str]
"""Each thing that went into a result, named as a message would name it, and a hash of it."""

Use = Literal["trained", "validated"]
MARK_PIECES, MARK_PIECE_BYTES = 8, 512
MIN_SHARED_MARKS = 3
"""Those of one scan. Two takes may well share a black frame, or a picture of the empty room."""


def versioned(kind: str, fingerprint: str) -> str:
    """Ties a hash of inputs to the code that turns them into a `kind` of result."""
    return fingerprint if CODE_VERSIONS[kind] == 1 else digest(CODE_VERSIONS[kind], fingerprint)


def changed_inputs(recorded: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    return [name for name in {**recorded, **current} if recorded.get(name) != current.get(name)]


def file_mark(path: Path) -> str:
    """Knows a photo, cloud or depth map again under any name and date, from a few pieces of it."""
    with reading(path, "file", max_bytes=2**63), path.open("rb", buffering=0) as file:
        size = path.stat().st_size
        content = hashlib.sha256(str(size).encode())
        for piece in range(MARK_PIECES):
            file.seek(size * (2 * piece + 1) // (2 * MARK_PIECES))
            content.update(file.read(MARK_PIECE_BYTES))
    return content.hexdigest()[:12]


class SeenTake(BaseModel, frozen=True):
    take: Take
    use: Use
    marks: str = ""
    """Of its files, between spaces. Without them, as from an older cache, it is known by its number alone."""


class Ancestor(BaseModel, frozen=True):
    name: str
    weights: str
    text_model: str | None = None
    backbone: str | None = None


class History(BaseModel, frozen=True):
    """All that a model's weights have been shown, through any chain of runs and exports."""

    takes: tuple[SeenTake, ...] = ()
    ancestors: tuple[Ancestor, ...] = ()
    """The models that it was started from, the earliest first."""
    is_whole: bool = True
    """False if some of those did not say what they had seen."""

    def with_takes(self, takes: Iterable[SeenTake]) -> "History":
        return self.model_copy(update={"takes": tuple(dict.fromkeys([*self.takes, *takes]))})

    def with_ancestor(self, ancestor: Ancestor) -> "History":
        return self.model_copy(update={"ancestors": (*self.ancestors, ancestor)})

    def seen_among(self, marks_by_take: Mapping[Take, set[str]], use: Use) -> list[Take]:
        """Which of these takes it has seen in this way, wholly or in part."""
        seen = [take for take in self.takes if take.use == use]
        marks = {mark for take in seen for mark in take.marks.split()}
        numbers = {take.take for take in seen}
        unmarked = {take.take for take in seen if not take.marks}

        def was_seen(take: Take, own: set[str]) -> bool:
            if not own:
                return take in numbers
            return take in unmarked or len(own & marks) >= min(MIN_SHARED_MARKS, len(own))

        return [take for take, own in marks_by_take.items() if was_seen(take, own)]
