"""When scans were taken. A gap cuts a take into stretches, and nothing that looks back in time may cross one."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from operator import attrgetter
from statistics import median_low

import numpy as np

from .takes import ScanId, Take

RATE_TOLERANCE = 0.15
TICKS_PER_SECOND = (1, 1e3, 1e6, 1e9)


def is_gap(step: float, step_before: float = 1.0) -> bool:
    """Steps are in intervals. A long one that only makes up for an early or repeated scan is jitter."""
    return step > 1.5 and step + min(step_before, 1.0) > 2.5


def is_same_rate(interval_s: float, other_s: float) -> bool:
    return abs(interval_s / other_s - 1) <= RATE_TOLERANCE


def usual_step(steps: Sequence[float]) -> float:
    """The median over runs of a few, in which jitter and repeated frames even out. Gaps spoil only a few runs."""
    length = 4 if len(steps) >= 12 else 2 if len(steps) >= 2 else 1
    return float(median_low(np.convolve(steps, np.ones(length), "valid").tolist()) / length)


def seconds_from_start(stamps: Sequence[float], interval_s: float) -> list[float]:
    """A take's timestamps, in seconds or milli-, micro- or nanoseconds, which must come `interval_s` apart."""
    steps = np.diff(stamps)
    if not len(steps):
        return [0.0]
    back = np.flatnonzero(steps < 0)
    if len(back):
        raise ValueError(f"time runs backwards from row {back[0]} to row {back[0] + 1}")
    if 2 * np.count_nonzero(steps) < len(steps):
        raise ValueError("most rows have the same timestamp as the row before")
    usual = usual_step(steps.tolist()) or steps.mean()
    ticks = min(TICKS_PER_SECOND, key=lambda unit: abs(np.log(usual / unit / interval_s)))
    usual_s = usual / ticks
    single_s = median_low(steps[steps > 0].tolist()) / ticks
    if not any(is_same_rate(step_s, interval_s) for step_s in (usual_s, single_s)):
        raise ValueError(
            f"its scans are {usual_s:.3g} s apart, not {interval_s:g} s. Supply scans at that rate, or, to train a "
            f"model of your own at this one, write interval_s = {usual_s:.3g} in the manifest"
        )
    return [round((stamp - stamps[0]) / ticks, 3) for stamp in stamps]


def stretch_starts(times_s: Sequence[float], interval_s: float, cuts: Collection[int] = ()) -> list[int]:
    """For each scan, the place of the first since the last gap or cut."""
    steps = [1.0, *(np.diff(times_s) / interval_s).tolist()]
    starts = (
        place * (is_gap(step, before) or place in cuts) for place, (before, step) in enumerate(pairwise(steps), start=1)
    )
    return list(accumulate(starts, max, initial=0))


def _sequences(scans: Sequence[ScanId], goes_on: Callable[[ScanId, ScanId], bool]) -> list[list[ScanId]]:
    sequences: list[list[ScanId]] = []
    for scan in scans:
        if not sequences or not goes_on(sequences[-1][-1], scan):
            sequences.append([])
        sequences[-1].append(scan)
    return sequences


@dataclass(frozen=True)
class Timeline:
    """A scan's place counts all that its take has before it. Usually that is its number too."""

    interval_s: float = 1.0
    times_s: Mapping[Take, Sequence[float]] = field(default_factory=dict)
    """By take and place, on the take's own clock. Scans that are not listed are evenly spaced."""
    ids: Mapping[Take, Sequence[ScanId]] = field(default_factory=dict)
    """By place, for the takes whose scans are not simply numbered from 0."""
    cuts: Mapping[Take, Collection[int]] = field(default_factory=dict)
    """The places at which the sensors change. A window crosses one no more than it does a gap."""
    holds_s: float = 0.0
    """The longest step from one numbered scan to the next that an event outlasts, even across a gap."""

    @cached_property
    def _starts(self) -> dict[Take, list[int]]:
        return {
            take: stretch_starts(times_s, self.interval_s, self.cuts.get(take, ()))
            for take, times_s in self.times_s.items()
        }

    @cached_property
    def _places(self) -> dict[ScanId, int]:
        return {scan: place for scans in self.ids.values() for place, scan in enumerate(scans)}

    def place(self, scan: ScanId) -> int:
        """Negative for a scan that its take's `ids` lack."""
        return self._places.get(scan, -1) if scan.take in self.ids else scan.number

    def at(self, take: Take, place: int) -> ScanId:
        return self.ids[take][place] if take in self.ids else ScanId(take, place)

    def _has_time(self, scan: ScanId) -> bool:
        return 0 <= self.place(scan) < len(self.times_s.get(scan.take, ()))

    def with_rows(self, scans: Iterable[ScanId]) -> "Timeline":
        """For sparse labels: in a take for which it lacks any of their times, these scans follow each other."""
        by_take = {take: list(own) for take, own in groupby(sorted(scans), attrgetter("take"))}
        rows = {take: own for take, own in by_take.items() if not all(map(self._has_time, own))}
        times_s = {take: own for take, own in self.times_s.items() if take not in rows}
        return replace(self, times_s=times_s, ids={**self.ids, **rows})

    def counts_rows(self, take: Take) -> bool:
        """Whether rows stand in for its time."""
        return take in self.ids and take not in self.times_s

    def start_s(self, scan: ScanId) -> float:
        place = self.place(scan)
        return self.times_s[scan.take][place] if self._has_time(scan) else place * self.interval_s

    def end_s(self, scan: ScanId) -> float:
        """A scan lasts until the next numbered one. If that is not near, it lasts one interval."""
        following = self._next_numbered(scan)
        if self._has_time(following) and self.is_near(scan, following):
            return self.start_s(following)
        return self.start_s(scan) + self.interval_s

    def _next_numbered(self, scan: ScanId) -> ScanId:
        later = self.ids.get(scan.take, ())
        place = self.place(scan) + 1
        return ScanId(scan.take, later[place].number if place < len(later) else scan.number + 1)

    def _stretch_start(self, scan: ScanId) -> int:
        return self._starts[scan.take][self.place(scan)] if self._has_time(scan) else 0

    def stretch(self, scan: ScanId) -> ScanId:
        """The first scan of the stretch that holds this one."""
        return self.at(scan.take, self._stretch_start(scan))

    def gaps(self, take: Take) -> list[int]:
        """The places that come after one."""
        return sorted(set(self._starts.get(take, ())) - {0})

    def is_near(self, earlier: ScanId, scan: ScanId) -> bool:
        """Whether an event can last from one to the other."""
        if earlier.take != scan.take:
            return False
        is_held = 0 < self.start_s(scan) - self.start_s(earlier) <= self.holds_s
        return is_held or self._stretch_start(earlier) == self._stretch_start(scan)

    def unbroken_sequences(self, scans: Sequence[ScanId]) -> list[list[ScanId]]:
        """Sorted scans, cut where one does not directly follow the other within a stretch."""
        return _sequences(scans, lambda earlier, scan: earlier != scan and self.leading_to(scan, 2)[0] == earlier)

    def events(self, scans: Sequence[ScanId]) -> list[list[ScanId]]:
        """Sorted, numbered scans, cut where one is left out or the next is not near."""
        return _sequences(
            scans, lambda earlier, scan: self._next_numbered(earlier) == scan and self.is_near(earlier, scan)
        )

    def leading_to(self, last: ScanId, length: int) -> list[ScanId]:
        """The `length` scans that end at `last`. The first scan of its stretch stands in for any before that."""
        first, place = self._stretch_start(last), self.place(last)
        return [self.at(last.take, max(first, place - back)) for back in reversed(range(length))]


EVEN = Timeline()
