"""Lets commands that were given the same jobs divide them, on any machines that share a file system."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from ..core.progress import tell
from ..core.writing import Busy, lock_folder

CLAIMS = ".claims"
PAUSE_S = 5.0


def share[Result](jobs: Mapping[str, Callable[[], Result]], folder: Path) -> dict[str, Result]:
    """Does each job, and leaves till last those that another command is at.

    Every command gets to every job, so one that is done must cost little, and one that was cut off must resume.
    """
    results: dict[str, Result] = {}
    told = None
    while True:
        obstacle = None
        for name, job in jobs.items():
            try:
                if name not in results:
                    with lock_folder(folder / CLAIMS / name, "claim"):
                        results[name] = job()
            except Busy as busy:
                obstacle = obstacle or f"{name} has to wait: {busy}"
        if obstacle is None:
            return results
        if obstacle != told:
            tell(told := obstacle)
        time.sleep(PAUSE_S)


def in_turn[Result](name: str, job: Callable[[], Result], folder: Path) -> Result:
    """Does a job once no other command is at one of that name."""
    return share({name: job}, folder)[name]
