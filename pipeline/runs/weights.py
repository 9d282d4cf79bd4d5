"""A weights file as it was when it was opened. Training replaces these files while other commands read them."""

import hashlib
import json
import weakref
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..core.errors import InputError
from ..core.provenance import History
from .anatomy import Anatomy

MAX_HEADER_BYTES = 100_000_000
"""That of the safetensors format."""


@dataclass
class Progress:
    step: int = 0
    best_f1: float = -1.0
    validation_is_due: bool = False


class Notes(NamedTuple):
    """What a weights file says of itself, besides the progress."""

    history: History
    anatomy: Anatomy

    def metadata(self, progress: Progress) -> dict[str, str]:
        own = {name: note.model_dump_json() for name, note in self._asdict().items()}
        return own | {"progress": json.dumps(asdict(progress))}


class Weights:
    """Keeps the file open, so that its checksum, its notes and its values are of the same version."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        try:
            length = int.from_bytes(self._file.read(8), "little")
            notes = json.loads(self._file.read(min(length, MAX_HEADER_BYTES))).get("__metadata__") or {}
            self.progress = Progress(**json.loads(notes.get("progress", "{}")))
            self.history = History.model_validate_json(notes["history"]) if "history" in notes else None
            self.anatomy = Anatomy.model_validate_json(notes["anatomy"]) if "anatomy" in notes else None
        except (ValueError, TypeError, AttributeError):
            raise InputError(
                f"{path} is damaged, or not a safetensors file. A new run can start from another with --init-from."
            ) from None

    @cached_property
    def checksum(self) -> str:
        self._file.seek(0)
        return hashlib.file_digest(self._file, "sha256").hexdigest()[:16]

    def content(self) -> bytes:
        self._file.seek(0)
        return self._file.read()
