"""A folder of frames, and the count or the time in their names."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....core.arrays import Array
from ....core.errors import InputError
from .folders import pictures

EARLIEST_DATE = 1e9
"""In seconds since 1970. A larger number in a frame's name is a date, in that or a finer unit."""
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_DATE = r"(?<!\d)(20\d\d)[-_]?(\d\d)[-_]?(\d\d)[-_T ]?(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)(?:\.?(\d+))?\D*$"
_CLOCK = r"(?<!\d)\d\d[-_:]\d\d[-_:]\d\d\.\d+\D*$"


def _bare(name: str) -> str:
    """Without its suffix and its camera."""
    return re.sub(r"(?i)\.[a-z]\w{2,3}$|cam(era)?[0-9]{1,2}(?![0-9])", "", name)


def number_in(name: str) -> str | None:
    """The one after "frame", or else the last, with any decimals."""
    numbers = re.findall(rf"(?i)frame[_-]?({_NUMBER})", name) or re.findall(_NUMBER, _bare(name))
    return str(numbers[-1]) if numbers else None


def _date_in(name: str) -> float | None:
    """In seconds since 1970, from a name such as 2024-03-01_12-00-50.250."""
    found = re.search(_DATE, _bare(name))
    if not found:
        return None
    try:
        whole = datetime.strptime("".join(found.groups()[:6]), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
    except ValueError:
        return None
    return whole.timestamp() + float(f"0.{found[7] or 0}")


def _are_dated(paths: Sequence[Path]) -> bool:
    """A day and a count, as in 20240301_000030, would start at midnight."""
    dates = [date for path in paths if (date := _date_in(path.name))]
    return len(dates) == len(paths) and min(dates) % 86400 >= 120


def _require_one_order(paths: Sequence[Path]) -> None:
    """`paths` are sorted by one number in their names, which may be just the seconds of a clock."""
    names = [_bare(path.name) for path in paths]
    numbers = [list(map(float, re.findall(_NUMBER, name))) for name in names]
    are_alike = len({re.sub(_NUMBER, "", name) for name in names}) == 1
    if re.search(_CLOCK, names[0]) or (are_alike and numbers != sorted(numbers)):
        raise InputError(
            f"{paths[0].parent}: names such as {paths[0].name} do not tell when a frame was taken. "
            "Name frames by one count, or by date and time, as 2024-03-01_12-00-50.250."
        )


class NumberedFiles(NamedTuple):
    """In the order of their numbers."""

    paths: list[Path]
    numbers: Array
    are_times: bool
    are_dated: bool

    @classmethod
    def of(cls, folder: Path, suffixes: Sequence[str]) -> "NumberedFiles":
        paths = list(pictures(folder, suffixes))
        are_dated = _are_dated(paths)
        by_number: dict[float, Path] = {}
        for path in paths:
            number = _date_in(path.name) if are_dated else number_in(path.name)
            if number is None:
                raise InputError(f"{path}: a frame needs a number or a time in its name.")
            first = by_number.setdefault(float(number), path)
            if first != path:
                raise InputError(f"{folder}: the names of {first.name} and {path.name} end in the same number.")
        numbers = sorted(by_number)
        paths = [by_number[number] for number in numbers]
        if not are_dated:
            _require_one_order(paths)
        are_times = numbers[0] >= EARLIEST_DATE or any("." in str(number_in(path.name)) for path in paths)
        return cls(paths, np.array(numbers), are_times, are_dated)

    def place_of(self, name: str) -> int | None:
        number = _date_in(name) if self.are_dated else number_in(name)
        if number is None:
            return None
        place = int(np.searchsorted(self.numbers, float(number)))
        return place if place < len(self.paths) and self.numbers[place] == float(number) else None

    def seconds(self) -> Array:
        """If the numbers `are_times`."""
        first = self.numbers[0]
        ticks = 1000 ** round(math.log(first / EARLIEST_DATE, 1000)) if first >= EARLIEST_DATE else 1
        return np.asarray(self.numbers / ticks)
