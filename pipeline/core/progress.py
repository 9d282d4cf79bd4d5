"""Progress bars that also suit a cluster's log file."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(title: str, unit: str, items: Iterable[Any] = (), **options: Any) -> "tqdm[Any]":
    """In a file, the bar appears only for long work, and is drawn twice a minute."""
    pace: dict[str, Any] = {} if sys.stderr.isatty() else {"mininterval": 30, "maxinterval": 30, "delay": 5}
    return tqdm(items, desc=title, unit=unit, **pace, **options)


def tell(message: str) -> None:
    """Beside the progress bars, where it stays out of any result on standard output."""
    if sys.stderr.isatty():
        tqdm.write(message, file=sys.stderr)
    else:  # tqdm would draw a bar that is not due yet, and never end its line.
        print(message, file=sys.stderr)
