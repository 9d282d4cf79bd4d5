"""Finds the missing, empty and cut files of many scans at once."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..core.errors import Problems
from ..core.progress import progress_bar
from .images import inspect_mask
from .photos import inspect_source
from .recording import Scan

READERS = 8


def usable_views(scan: Scan, views: Sequence[int]) -> list[int]:
    return [view for view in views if view in scan.photos and (view in scan.cameras or not scan.cloud)]


def inspect_annotations(scan: Scan, points: int | None, problems: Problems) -> None:
    """Names the faults in a scan's poses and instance labels. Reads the cloud only if its `points` do not fit."""
    if scan.poses:
        with problems.collect():
            scan.poses.read()
    if scan.instances and scan.cloud:
        with problems.collect():
            if points not in (scan.instances.count(), None):
                scan.instances.read(scan.cloud.read())


def _inspect(scan: Scan, views: Sequence[int]) -> list[str]:
    """Reads headers and the small files whole."""
    problems = Problems()
    points = None
    for view in usable_views(scan, views):
        with problems.collect():
            inspect_source(scan.photos[view], scan.cameras.get(view))
        if view in scan.masks:
            with problems.collect():
                inspect_mask(scan.masks[view].path)
    with problems.collect():
        points = scan.cloud.inspect() if scan.cloud else None
    inspect_annotations(scan, points, problems)
    return problems.errors


def check_files(scans: Sequence[Scan], views: Sequence[int], problems: Problems) -> None:
    with ThreadPoolExecutor(READERS) as pool:
        inspected = pool.map(partial(_inspect, views=views), scans)
        for faults in progress_bar("check", "scan", inspected, total=len(scans)):
            problems.errors += [line for fault in faults for line in fault.splitlines()]
