"""Time as people read it."""

import math

TICK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
MAX_TICKS = 10


def clock(time_s: float) -> str:
    """m:ss or h:mm:ss, with tenths if there are any."""
    seconds, tenths = divmod(round(10 * time_s), 10)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02d}" if hours else str(minutes)) + f":{seconds:02d}" + f".{tenths}" * bool(tenths)


def ticks(start_s: float, end_s: float) -> range:
    least_s = (end_s - start_s) / MAX_TICKS
    step_s = next((step for step in TICK_STEPS_S if step >= least_s), 3600 * math.ceil(least_s / 3600))
    return range(math.ceil(start_s / step_s) * step_s, math.floor(end_s) + 1, step_s)
