"""The photos in which a summary sees what people wear."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ..answers.looks import THUMBNAIL, Photos
from ..cache.reader import Cache
from ..cache.stages import Kind, Stage
from ..core.arrays import Array
from ..core.errors import InputError, short_list
from ..core.takes import ScanId
from ..predict.dense import Origin
from ..predict.opening import Recordings
from ..predict.stored import about_other_cache
from ..sources.dataset import Dataset
from ..sources.missing import require_photos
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
        require_photos([listed[scan] for scan in scans], [view])
        with keeping_videos_open():
            for scan in map(listed.__getitem__, scans):
                yield scan.read_photo(view, THUMBNAIL[::-1]) if view in scan.photos else blank

    return photos


def photos_of_file(
    origin: Origin, scans: Collection[ScanId], cache: Cache | None, recordings: Recordings | None
) -> tuple[Photos | None, list[str]]:
    """With any caution. Another recording's photos are not used."""
    if recordings:
        others = recordings.about_others(origin, {scan.take for scan in scans})
        return None if others else recorded_photos(recordings.dataset, recordings.camera_of(origin)), others
    if cache is None:
        return None, []
    others = about_other_cache(origin, cache)
    has_all = origin.view in cache.index.prepare.views and all(map(cache.holds, scans))
    return cached_photos(cache, origin.view) if has_all and not others else None, others
