"""How takes and their scans are named."""

import re
from contextlib import suppress
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from .errors import InputError

MAX_NAME_BYTES = 200


class TakeName(str):
    """Sorts after every number, so that a dataset can have takes of both kinds."""

    def __lt__(self, other: object) -> bool:
        return isinstance(other, str) and str(self) < str(other)

    def __gt__(self, other: object) -> bool:
        return not isinstance(other, str) or str(self) > str(other)


def take_named(name: int | str) -> int | str:
    """A name that is all digits is that number. Any other must be fit to stand in a file's name."""
    if isinstance(name, int) or re.fullmatch(r"[0-9]{1,9}", name):
        return int(name)
    if not re.fullmatch(r"[^./\s][^/]*", name) or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(
            f"a take cannot be called {name!r}. Use at most {MAX_NAME_BYTES} bytes of plain text, with no slash, "
            "and no dot or space at the start"
        )
    return TakeName(name)


Take = Annotated[int | str, AfterValidator(take_named)]


class ScanId(NamedTuple):
    """A scan is one step in time: what all the sensors recorded then."""

    take: Take
    number: int
    offset: int = 0
    """Where labels are sparse, the scans that only fill a numbered one's window count back from it: -2, -1."""

    def __str__(self) -> str:
        return f"{self.take}_{self.number:06d}{self.offset or ''}"

    @classmethod
    def parse(cls, text: str) -> "ScanId":
        """Reads `4_000031` or `monday_000031`, with or without the split suffix of prediction files."""
        for pattern in r"([0-9]{1,9})_([0-9]{1,9})(_[012])?", r"(.+?)_([0-9]{6,9})(_[012])?":
            if match := re.fullmatch(pattern, text.strip()):
                with suppress(ValueError):
                    return cls(take_named(match[1]), int(match[2]))
        raise InputError(f"{text!r} does not name a scan. Write take and scan like 4_000031.")
