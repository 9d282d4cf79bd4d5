"""When scans were taken. A gap cuts a take into stretches, and nothing that looks back in time may cross one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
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


def stretch_starts(times_s: Sequence[float], interval_s: float) -> list[int]:
    """For each scan, the first scan since the last gap."""
    steps = [1.0, *(np.diff(times_s) / interval_s).tolist()]
    starts = (scan * is_gap(step, before) for scan, (before, step) in enumerate(pairwise(steps), start=1))
    return list(accumulate(starts, max, initial=0))


@dataclass(frozen=True)
class Timeline:
    interval_s: float = 1.0
    times_s: Mapping[Take, Sequence[float]] = field(default_factory=dict)
    """By take, on its own clock. Scans that are not listed are evenly spaced."""

    @cached_property
    def _starts(self) -> dict[Take, list[int]]:
        return {take: stretch_starts(times_s, self.interval_s) for take, times_s in self.times_s.items()}

    def _lists(self, scan: ScanId) -> bool:
        return scan.number < len(self.times_s.get(scan.take, ()))

    def start_s(self, scan: ScanId) -> float:
        return self.times_s[scan.take][scan.number] if self._lists(scan) else scan.number * self.interval_s

    def end_s(self, scan: ScanId) -> float:
        """A scan lasts until the next. Before a gap, it lasts one interval."""
        following = ScanId(scan.take, scan.number + 1)
        if self._lists(following) and self.follows(scan, following):
            return self.start_s(following)
        return self.start_s(scan) + self.interval_s

    def stretch(self, scan: ScanId) -> ScanId:
        """The first scan of the stretch that holds this one."""
        return ScanId(scan.take, self._starts[scan.take][scan.number] if self._lists(scan) else 0)

    def gaps(self, take: Take) -> list[int]:
        """The scans that come after one."""
        return sorted(set(self._starts.get(take, ())) - {0})

    def follows(self, earlier: ScanId, scan: ScanId) -> bool:
        return scan == (earlier.take, earlier.number + 1) and self.stretch(scan) != scan

    def unbroken_sequences(self, scans: Sequence[ScanId]) -> list[list[ScanId]]:
        """Sorted scans, cut where one does not follow the other."""
        sequences: list[list[ScanId]] = []
        for scan in scans:
            if not sequences or not self.follows(sequences[-1][-1], scan):
                sequences.append([])
            sequences[-1].append(scan)
        return sequences

    def leading_to(self, last: ScanId, length: int) -> list[ScanId]:
        """The `length` scans that end at `last`. The first scan of its stretch stands in for any before that."""
        first = self.stretch(last).number
        return [ScanId(last.take, max(first, last.number - back)) for back in reversed(range(length))]


EVEN = Timeline()
