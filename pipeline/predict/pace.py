"""Whether a stream's moments come at the rate that the model was trained at."""

import math
from numbers import Real
from typing import NamedTuple

from ..timing import is_gap

MIN_TWO_STEPS = 1.3
"""In intervals. Jitter shortens one step, but not two in a row."""
MAX_GAPS_IN_A_ROW = 2
LATEST_S = 1e11
"""Past any date in seconds since 1970, and before today's in milliseconds."""


class Pace(NamedTuple):
    interval_s: float
    time_s: float | None = None
    step: float | None = None
    """The last, in intervals. None after the first moment."""
    gaps: int = 0
    """In a row, up to the last moment."""

    @property
    def is_too_slow(self) -> bool:
        return self.gaps > MAX_GAPS_IN_A_ROW

    def after(self, time_s: float | None) -> "Pace":
        """Raises a ValueError if a moment cannot come at this time."""
        if time_s is None:
            return Pace(self.interval_s, None if self.time_s is None else self.time_s + self.interval_s, 1.0)
        if not isinstance(time_s, Real) or not math.isfinite(time_s) or abs(time_s) > LATEST_S:
            raise ValueError(f"time_s must be a number of seconds, not {time_s!r}")
        if self.time_s is None:
            return Pace(self.interval_s, float(time_s))
        step_s = float(time_s) - self.time_s
        step, before = step_s / self.interval_s, 1.0 if self.step is None else self.step
        if step < 0:
            return Pace(self.interval_s, float(time_s), gaps=1)
        if self.step is None and 750 < step < 1250:
            raise ValueError(f"time_s went up by {step_s:g}. Give it in seconds, not milliseconds")
        is_repeat = step == 0 and before > 0
        if not is_repeat and step + (before or 1.0) < MIN_TWO_STEPS:
            raise ValueError(
                f"it comes {step_s:.3g} s after the last, and the model needs one every {self.interval_s:g} s"
            )
        return Pace(self.interval_s, float(time_s), step, self.gaps + 1 if is_gap(step, before) else 0)
