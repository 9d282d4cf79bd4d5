"""A trained model on disk, in a run folder or exported. Nothing here runs a network or writes a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..cache.reader import Cache
from ..core.choices import Changes
from ..core.config import Config, MachineSettings, differences, override
from ..core.errors import InputError, short_list, warn
from ..core.manifest import Manifest
from ..core.timing import is_same_rate
from .code_hash import code_hash, is_other_code
from .parts import OwnParts, class_name, given_parts, import_class
from .record import RunRecord, read_run, steps_taken, weights_of
from .weights import Weights

if TYPE_CHECKING:
    from ...model.network import Parts


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    record: RunRecord
    weights: Weights
    steps_taken: int | None
    """None if an older export does not say."""
    machine: MachineSettings
    """For predicting."""
    parts: OwnParts
    """Those of its own classes that the user has named."""

    @property
    def config(self) -> Config:
        return self.record.config

    @property
    def manifest(self) -> Manifest:
        return self.record.manifest

    @property
    def views(self) -> tuple[int, ...]:
        return self.config.model.views

    def code_hashes(self) -> dict[str, str]:
        """Of the network's own classes: as they are now if they are at hand, and else as they were."""
        now = {part: code_hash(own) for part, own in self.parts.items()}
        return {
            part: now.get(part) or self.record.code_hashes.get(part, "") for part in self.record.network_substitutes
        }

    def edited_classes(self) -> list[str]:
        recorded = self.record.code_hashes
        edited = [part for part, now in self.code_hashes().items() if is_other_code(recorded.get(part), now)]
        return [self.record.substitutes[part] for part in edited]


def _machine(trained: Config, changes: Changes) -> MachineSettings:
    """A run's float32 carries over. Its choice of bf16 or of compiling suited the machine that it trained on."""
    if others := [key for key in changes.settings if not key.startswith("machine.")]:
        raise InputError(f"--set {others[0]}: only the machine settings of a trained model can be changed.")
    precision = "fp32" if trained.machine.precision == "fp32" else "auto"
    return override(trained, {"machine.precision": precision, "machine.compile": "auto"} | changes.settings).machine


def _parts_of(record: RunRecord, offered: list[tuple[str, Any]]) -> OwnParts:
    """Of two classes with its name, the one that has its code."""
    own: dict[str, Any] = {}
    for part, candidate in offered:
        is_named = record.substitutes.get(part) == class_name(candidate)
        if is_named and (part not in own or code_hash(candidate) == record.code_hashes.get(part)):
            own[part] = candidate
    return own


def open_models(folders: Sequence[Path], changes: Changes, parts: Sequence["Parts"] = ()) -> list[SavedModel]:
    """`changes` may set the `machine` and name classes. Each model takes its own from those and the `parts`."""
    records = [read_run(folder) for folder in folders]
    offered = [entry for given in parts for entry in given_parts(given).items()]
    offered += [(name.part, import_class(name)) for name in changes.parts]
    for part, candidate in offered:
        if all(record.substitutes.get(part) != class_name(candidate) for record in records):
            used = short_list({record.substitutes.get(part, "none of your own") for record in records})
            raise InputError(
                f"{short_list(folders)}: the {part} that was trained is {used}, not {class_name(candidate)}."
            )
    models = []
    for folder, record in zip(folders, records):
        steps = steps_taken(folder, record)  # First: a run must not pass for finished on older weights.
        weights = Weights(weights_of(folder))
        model = SavedModel(folder, record, weights, steps, _machine(record.config, changes), _parts_of(record, offered))
        if edited := model.edited_classes():
            warn(f"The code of {short_list(edited)} has changed since {folder} was trained.")
        models.append(model)
    return models


def open_model(folder: Path, overrides: Sequence[str] = (), parts: "Parts | None" = None) -> SavedModel:
    return open_models([folder], Changes.of_overrides(overrides), [parts] if parts else [])[0]


def require_rate(model: SavedModel, manifest: Manifest, place: Path) -> None:
    if not is_same_rate(manifest.interval_s, model.manifest.interval_s):
        raise InputError(
            f"The scans in {place} are {manifest.interval_s:g} s apart, but {model.folder} was trained on scans "
            f"{model.manifest.interval_s:g} s apart, and would misread every movement."
        )


def require_clouds(config: Config, has_clouds: bool, place: Path, cure: str = "") -> None:
    if config.model.point_temp.enabled and not has_clouds:
        raise InputError(f"The model reads point clouds, and there are none in {place}. {cure}".strip())


def open_cache(model: SavedModel, path: Path | None = None) -> Cache:
    """The one at `path`, or else the run's own, if the model can read it."""
    own = model.record.cache
    path = path or own
    if path is None or not path.exists():
        gone = f"its cache {path} is not there" if path else "it is an exported model"
        raise InputError(f"{model.folder} has no cache to read: {gone}. Name one with --cache.")
    cache = Cache(path)
    trained, prepared = model.config.prepare, cache.index.prepare
    changed = differences(trained.frames, prepared.frames, "frames.")
    changed += differences(trained.points, prepared.points, "points.")
    if changed or cache.manifest.vocabulary != model.manifest.vocabulary:
        cause = "; ".join(changed) or "another vocabulary"
        raise InputError(f"The cache {path} was not prepared as {model.folder} was trained ({cause}).")
    require_rate(model, cache.manifest, path)
    cache.require_window(model.config.model.window)
    require_clouds(model.config, cache.index.has_points, path)
    return cache
