"""What takes the place of a photo or cloud that a scan lacks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final, Literal

CLOUD: Final = "cloud"
Sensor = int | Literal["cloud"]
"""A camera's number, or the cloud."""
MAX_REPEATS = 3
"""Scans. After that, the last reading is too old to say what is going on."""


@dataclass(frozen=True)
class Latest[Reading]:
    """One sensor's. It is None where there is nothing to show."""

    reading: Reading | None = None
    age: int = 0

    def after(self, reading: Reading | None) -> "Latest[Reading]":
        if reading is not None:
            return Latest(reading)
        return Latest(self.reading if self.age < MAX_REPEATS else None, self.age + 1)


def bridged[Reading](readings: Iterable[Reading | None], starts: Iterable[bool]) -> Iterator[Reading | None]:
    """Nothing is carried over to a scan that `starts` a stretch."""
    latest: Latest[Reading] = Latest()
    for reading, is_start in zip(readings, starts, strict=True):
        latest = (Latest[Reading]() if is_start else latest).after(reading)
        yield latest.reading
