"""The photos in which a summary sees what people wear."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..answers.looks import THUMBNAIL, Photos
from ..cache.reader import Cache
from ..cache.stages import Kind, Stage
from ..core.arrays import Array
from ..core.errors import InputError, short_list
from ..core.takes import ScanId
from ..predict.dense import Origin
from ..predict.opening import marks_of
from ..predict.stored import about_other_cache
from ..sources.dataset import Dataset
from ..sources.video import keeping_videos_open
from ..transforms.frames import BAR_GREY


def cached_photos(cache: Cache, view: int) -> Photos:
    cache.require([Stage(Kind.FRAMES, view)])
    return lambda scans: cache.small_frames(scans, view, THUMBNAIL[::-1])


def recorded_photos(dataset: Dataset, view: int) -> Photos:
    listed = {scan.id: scan for scan in dataset.scans() if view in (*scan.photos, *scan.blank_views)}
    blank = np.full((1, 1, 3), BAR_GREY, np.uint8)

    def photos(scans: Sequence[ScanId]) -> Iterator[Array]:
        if missing := [scan for scan in scans if scan not in listed]:
            raise InputError(f"The recordings have no photo of camera {view} for {short_list(missing, 3)}.")
        with keeping_videos_open():
            for scan in map(listed.__getitem__, scans):
                yield scan.read_photo(view, THUMBNAIL[::-1]) if view in scan.photos else blank

    return photos


class Recordings(NamedTuple):
    """That a prediction file is said to be of."""

    path: Path
    dataset: Dataset
    views: list[int]


def photos_of_file(
    origin: Origin, cache: Cache | None, recordings: Recordings | None, has_model: bool
) -> tuple[Photos | None, list[str]]:
    """With any caution. Another recording's photos are not used."""
    if recordings:
        path, dataset, views = recordings
        view = views[0] if has_model else origin.view
        takes = {take: scans for take, scans in dataset.takes.items() if str(take) in origin.marks}
        others = origin.about_others({take: marks_of(own, [view, *views]) for take, own in takes.items()}, path)
        return None if others else recorded_photos(dataset, view), others
    if cache and origin.view in cache.index.prepare.views:
        others = about_other_cache(origin, cache)
        return None if others else cached_photos(cache, origin.view), others
    return None, []
