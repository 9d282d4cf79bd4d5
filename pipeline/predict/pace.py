"""Whether a stream's scans come at the rate that the model was trained at."""

from typing import NamedTuple

import numpy as np

from ..core.timing import is_gap, is_same_rate, usual_step

MIN_TWO_STEPS = 1.3
"""In intervals. Jitter shortens one step, but not two in a row."""
MAX_GAPS_IN_A_ROW = 2
AVERAGED_STEPS = 12
LATEST_S = 1e11
"""Past any date in seconds since 1970, and before today's in milliseconds."""


class Pace(NamedTuple):
    interval_s: float
    time_s: float | None = None
    steps: tuple[float, ...] = ()
    """The last few since a gap, in intervals."""
    gaps: int = 0
    """In a row, up to the last scan."""
    fault: str = ""
    """Why the last scan must not be used."""

    def after(self, time_s: float | None) -> "Pace":
        """Raises a ValueError if this is no time at all."""
        if time_s is None:
            return Pace(self.interval_s, None if self.time_s is None else self.time_s + self.interval_s, (1.0,))
        if np.ndim(time_s) or np.asarray(time_s).dtype.kind not in "fiu" or not abs(time_s) < LATEST_S:
            raise ValueError(f"time_s must be a number of seconds, not {time_s!r}")
        now = Pace(self.interval_s, float(time_s))
        if self.time_s is None:
            return now
        step = (float(time_s) - self.time_s) / self.interval_s
        before = self.steps[-1] if self.steps else 1.0
        if step < 0:
            return now._replace(gaps=1)
        if not self.steps and 750 < step < 1250:
            return now._replace(fault="give time_s in seconds, not milliseconds")
        needed = f"and the model needs one every {self.interval_s:g} s"
        if is_gap(step, before):
            is_too_many = self.gaps >= MAX_GAPS_IN_A_ROW
            return now._replace(gaps=self.gaps + 1, fault=f"scans keep coming too far apart, {needed}" * is_too_many)
        now = now._replace(steps=(*self.steps, step)[-AVERAGED_STEPS:])
        is_repeat = step == 0 and before > 0
        if not is_repeat and step + (before or 1.0) < MIN_TWO_STEPS:
            return now._replace(fault=f"it comes {step * self.interval_s:.3g} s after the last, {needed}")
        usual = usual_step(now.steps) if len(now.steps) == AVERAGED_STEPS else 1.0
        if not is_same_rate(usual, 1.0):
            return now._replace(fault=f"scans come {usual * self.interval_s:.3g} s apart, {needed}")
        return now
