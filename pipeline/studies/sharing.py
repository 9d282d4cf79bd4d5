"""Lets commands that were given the same jobs divide them, on any machines that share a file system."""

import fcntl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.progress import tell
from ..core.writing import Busy, lock_folder

CLAIMS = ".claims"
FIRST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 60.0


@contextmanager
def first_word(name: str, own: str, folder: Path) -> Iterator[str]:
    """Yields what the first of the commands that are now inside this said. Without locks, that is always `own`."""
    (folder / CLAIMS).mkdir(parents=True, exist_ok=True)
    with (folder / CLAIMS / f"{name}.txt").open("a+") as file:
        said = own
        with suppress(OSError):
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.truncate(0)
                print(own, end="", file=file, flush=True)
            fcntl.flock(file, fcntl.LOCK_SH)
            file.seek(0)
            said = file.read()
        yield said


def share[Result](jobs: Mapping[str, Callable[[], Result]], folder: Path) -> dict[str, Result]:
    """Does each job, and leaves till last those that another command is at.

    Every command gets to every job, so one that is done must cost little, and one that was cut off must resume.
    """
    results: dict[str, Result] = {}
    pause_s = FIRST_PAUSE_S
    while waiting := [name for name in jobs if name not in results]:
        obstacles = []
        for name in waiting:
            try:
                with lock_folder(folder / CLAIMS / name, "claim"):
                    results[name] = jobs[name]()
            except Busy as busy:
                obstacles.append(busy)
        if len(obstacles) < len(waiting):
            pause_s = FIRST_PAUSE_S
            continue
        if pause_s == FIRST_PAUSE_S:
            tell(f"Waiting for {len(waiting)} of {len(jobs)} jobs. This goes on by itself. ({obstacles[0]})")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
    return results


def in_turn[Result](name: str, job: Callable[[], Result], folder: Path) -> Result:
    """Does a job once no other command is at one of that name."""
    return share({name: job}, folder)[name]
