"""Opens recordings that a model is to read, or that predictions are about."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import Problems
from ..core.takes import Take
from ..runs.saved import SavedModel, require_rate
from ..sources.dataset import Dataset, check_views, open_dataset
from ..sources.missing import with_stand_ins
from ..sources.photos import file_of, mark_of
from ..sources.recording import Scan
from .dense import Origin
from .live_rig import camera_order


def marks_of(scans: Sequence[Scan], views: Sequence[int]) -> set[str]:
    photos = [scan.photos[view] for scan in scans for view in views if view in scan.photos]
    sources = {*photos, *(source for scan in scans for source in scan.cloud_files())}
    return {mark_of(source) for source in sources if file_of(source).exists()}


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
    return dataset, views


class Recordings(NamedTuple):
    """Opened to be looked at."""

    path: Path
    dataset: Dataset
    views: list[int]
    """The cameras that stand for a model's views. Without a model, those that the room's manifest names, if any."""
    has_model: bool

    @classmethod
    def open(cls, model: SavedModel | None, data: Path, manifest: Path | None, allow_missing: bool) -> "Recordings":
        if model:
            return cls(data, *open_recordings(model, data, manifest, allow_missing), has_model=True)
        problems = Problems()
        dataset = open_dataset(data, problems, manifest)
        views = list(dataset.manifest.room.views)
        if allow_missing:
            dataset = with_stand_ins(dataset, views or sorted(next(dataset.scans()).photos), problems)
        problems.raise_errors()
        return cls(data, dataset, views, has_model=False)

    def camera_of(self, origin: Origin) -> int:
        """The one that the predictions' boxes are in."""
        return self.views[0] if self.has_model else origin.view

    def about_others(self, origin: Origin, takes: Collection[Take]) -> list[str]:
        """A caution if the predictions for these takes were made from other files."""
        views = [self.camera_of(origin), *self.views]
        known = [take for take in self.dataset.takes if take in takes and str(take) in origin.marks]
        return origin.about_others({take: marks_of(self.dataset.takes[take], views) for take in known}, self.path)
