"""How what earlier releases stored reads today. Stored settings all pass through `upgrade_settings`."""

from collections.abc import Iterable
from typing import Any

from .config import FrameSettings, leaves
from .manifest import Manifest
from .provenance import History, SeenTake

VERSION_1_DEFAULTS: dict[str, Any] = {"train.max_layer_rate": 0.0, "train.rare_share": 0.0, "train.warmup_steps": 0}
_VERSION_1_FAST: dict[str, Any] = {
    "train.batch": 16,
    "train.clip": 4,
    "train.learning_rate": 1e-4,
    "train.warmup_steps": 200,
    "train.augment.short_sides": [480, 544, 608, 672],
}
VERSION_1_PRESETS: dict[str, dict[str, Any]] = {
    "demo": {
        "train.rare_share": 0.2,
        "train.warmup_steps": 100,
        "model.window": 3,
        "model.view_temp.enabled": True,
        "model.point_temp.temporal": True,
        "model.spots.enabled": False,
        "model.spots.width": 64,
        "model.detector.sees_rivals": False,
        "model.detector.sees_heights": False,
        "train.optimiser": "adamw",
        "train.average": 0.0,
        "train.augment.shift": 0.0,
        "train.augment.shift_m": 0.0,
        "train.augment.lose_cloud": 0.0,
        "train.augment.lose_view": 0.0,
    },
    "fast": _VERSION_1_FAST,
    "frozen": _VERSION_1_FAST | {"train.detector_rate": 0.1, "train.schedule": "step"},
}
"""The values that have changed since. With them, the command that started a run still resumes it."""


def version_1_preset(name: str, changes: dict[str, Any]) -> dict[str, Any]:
    """From the `changes` that today's preset makes to the defaults."""
    return VERSION_1_DEFAULTS | changes | VERSION_1_PRESETS.get(name, {})


def upgrade_settings(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Some or all of the settings, as a cache or run of this format `version` holds them, by today's dotted names.

    Whoever renames or removes a setting, or adds one whose default changes a recipe, adds a step here.
    """
    settings = dict(leaves(stored))
    if version == 1:
        settings |= {"train.max_layer_rate": 0.0, "model.spots.enabled": False}
        if settings["machine.compile"] is False:  # That was the default, and so makes way for today's.
            settings["machine.compile"] = "auto"
    return settings


def version_1_frame_settings(settings: FrameSettings) -> dict[str, Any]:
    """As its fingerprints held them. Its frames were all stretched to 4:3."""
    return settings.model_dump(exclude={"aspect", "pad"} if (settings.aspect, settings.pad) == (4 / 3, False) else None)


def version_1_history(manifest: Manifest, inherited: History) -> History:
    """It knew takes by their numbers."""
    trained = [SeenTake(take=take, use="trained") for take in manifest.splits.get("train", ())]
    return inherited.with_takes(
        [*trained, *(SeenTake(take=t, use="validated") for t in manifest.splits.get("val", ()))]
    )


def version_1_optimiser_order(names: Iterable[str], backbone_rate: float, detector_rate: float) -> list[str]:
    """Its checkpoints numbered the trained parameters, which were grouped by their learning rates."""
    groups: dict[float, list[str]] = {}
    for name in names:
        is_new = name.startswith(("detector.scores", "detector.queries", "detector.peaks"))
        rate = detector_rate if name.startswith(("backbone.", "detector.")) and not is_new else 1.0
        groups.setdefault(backbone_rate if name.startswith("backbone.resnet") else rate, []).append(name)
    return [name for group in groups.values() for name in group]
