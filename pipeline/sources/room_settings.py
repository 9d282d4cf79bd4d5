"""The settings that follow from recordings which are not all as 4D-OR's."""

from collections.abc import Sequence
from typing import Any

from .dataset import Dataset


def settings_for(dataset: Dataset, views: Sequence[int], aspect: float, pool_views: bool) -> dict[str, Any]:
    """By dotted name. `pool_views` is for a model that must read its views without a cloud, always or at times."""
    settings: dict[str, Any] = {
        "prepare.views": views,
        "prepare.frames.aspect": aspect,
        "prepare.frames.pad": True,
        "model.views": views,
    }
    if not dataset.has_clouds:
        settings["model.point_temp.enabled"] = False
    if pool_views:
        settings["model.relation.pool_views"] = True
    if not any(scan.drawn_boxes.get(views[0]) or views[0] in scan.masks for scan in dataset.scans()):
        settings["model.detector.from_peaks"] = False  # A heat map that nothing teaches would only add noise.
    return settings
