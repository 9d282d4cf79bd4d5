"""Opens recordings that a model is to read, or that predictions are about."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import Problems
from ..runs.saved import SavedModel, require_clouds, require_rate
from ..sources.dataset import Dataset, check_views, open_dataset
from ..sources.missing import with_stand_ins
from ..sources.photos import mark_of
from ..sources.recording import Scan
from .live_rig import camera_order


def marks_of(scans: Sequence[Scan], views: Sequence[int]) -> set[str]:
    photos = [scan.photos[view] for scan in scans for view in views if view in scan.photos]
    return set(map(mark_of, {*photos, *(source for scan in scans for source in scan.cloud_files())}))


def open_recordings(
    model: SavedModel, data: Path, manifest: Path | None = None, allow_missing: bool = False
) -> tuple[Dataset, list[int]]:
    """With the cameras that stand for the model's views."""
    problems = Problems()
    dataset = open_dataset(data, problems, manifest, model.manifest, past_scans=model.config.model.window - 1)
    require_rate(model, dataset.manifest, data)
    views = camera_order(model.views, dataset.room_settings().get("prepare.views", ())) or list(model.views)
    if allow_missing:
        dataset = with_stand_ins(dataset, views, problems)
    check_views(dataset, views, problems)
    problems.raise_errors()
    require_clouds(model.config, dataset.has_clouds, data)
    return dataset, views


def open_to_look_at(
    model: SavedModel | None, data: Path, manifest: Path | None, allow_missing: bool
) -> tuple[Dataset, list[int]]:
    """Without a model, the views are those that the room's manifest names, if any."""
    if model:
        return open_recordings(model, data, manifest, allow_missing)
    problems = Problems()
    dataset = open_dataset(data, problems, manifest)
    views = list(dataset.manifest.room.views)
    if allow_missing:
        dataset = with_stand_ins(dataset, views or sorted(next(dataset.scans()).photos), problems)
    problems.raise_errors()
    return dataset, views
