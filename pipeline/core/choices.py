"""What users ask for, with a preset, a TOML file and `--set`, and the settings that come of it."""

import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from .config import Config, PrepareSettings, leaves, override
from .errors import InputError, suggestion
from .files import MANIFESTS, read_toml
from .migrations import version_1_preset

PRESETS = {path.stem: path for path in sorted((MANIFESTS / "presets").glob("[!.]*.toml"))}
DEFAULT_PRESET = "paper"
PARTS = "parts."
MODEL_FOLDERS = ("model.backbone.weights", "model.text")


class PartName(NamedTuple):
    """A class of the user's own. This is only its name: `runs/parts.py` imports it."""

    part: str
    module: str
    """As for `import`, or the path of a Python file."""
    attribute: str
    origin: str

    @classmethod
    def parse(cls, key: str, value: object, origin: str, folder: Path) -> "PartName":
        module, _, attribute = str(value).rpartition(":")
        if not module or not attribute.isidentifier():
            raise InputError(f"{origin}: {key} = {value!r} must name a class, as FILE.py:Class or module:Class.")
        if module.endswith(".py"):
            module = str((folder / Path(module).expanduser()).resolve())
        return cls(key.removeprefix(PARTS), module, attribute, origin)


class Changes(NamedTuple):
    origin: str
    """Where the user wrote them."""
    settings: dict[str, Any]
    """By dotted name."""
    parts: tuple[PartName, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[tuple[str, Any]], origin: str, folder: Path = Path()) -> "Changes":
        """The path of a part's file starts at `folder`, and that of a model may."""
        settings, parts = {}, []
        for key, value in entries:
            if key.startswith(PARTS):
                parts.append(PartName.parse(key, value, origin, folder))
            elif key in MODEL_FOLDERS and not Path(str(value)).exists() and (folder / str(value)).exists():
                settings[key] = str((folder / value).resolve())
            else:
                settings[key] = value
        return cls(origin, settings, tuple(parts))

    @classmethod
    def of_overrides(cls, overrides: Sequence[str]) -> "Changes":
        if isinstance(overrides, str):
            raise InputError(f"Give the overrides as a list, such as [{overrides!r}].")
        return cls.of(map(_parse_override, overrides), "--set")


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"--set {text!r} needs the form section.name=value, such as train.epochs=10.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value  # Text needs no quotes on a command line.


class Choices(BaseModel, frozen=True):
    """As a cache remembers them. They are checked only when they are used, so no setting can make it unreadable."""

    preset: str = DEFAULT_PRESET
    room: dict[str, Any] = {}
    """The settings that follow from the recordings. They hold under any preset, unless the user has others."""
    settings: dict[str, Any] = {}
    parts: dict[str, str] = {}
    """The names of the user's classes. They are never imported from here."""

    @property
    def name(self) -> str:
        return str(self.settings.get("name", self.preset))

    def with_run(self, config: Config, parts: Mapping[str, str]) -> "Choices":
        """A run remembers every setting."""
        later = {key: value for key, value in leaves(config.model_dump()) if not key.startswith("prepare.")}
        return Choices(room=self.room, settings=later, parts=dict(parts))


def _read_preset(name: str, version_1: bool) -> Config:
    if name not in PRESETS:
        raise InputError(f"There is no preset {name!r}. {suggestion(name, PRESETS)}")
    changes = {"name": name} | dict(leaves(read_toml(PRESETS[name], "preset")))
    return override(Config(), version_1_preset(name, changes) if version_1 else changes, str(PRESETS[name]))


@dataclass(frozen=True)
class Request:
    """The `--config` and `--set` options of one command."""

    preset: str | None = None
    """None goes on from what a cache or run remembers."""
    layers: tuple[Changes, ...] = ()
    """The later ones win."""

    @classmethod
    def read(cls, config: str | Path | Config | None = None, overrides: Sequence[str] = ()) -> "Request":
        return cls._of_config(config).with_changes(Changes.of_overrides(overrides))

    @classmethod
    def _of_config(cls, config: str | Path | Config | None) -> "Request":
        if isinstance(config, Config):
            return cls(DEFAULT_PRESET, (Changes.of(leaves(config.model_dump()), "config"),))
        if config is None or str(config) in PRESETS:
            return cls(None if config is None else str(config))
        path = Path(config)
        if not path.exists():
            raise InputError(f"--config {config} is neither a preset nor a file. {suggestion(str(config), PRESETS)}")
        content = {"name": path.stem} | read_toml(path, "config")
        preset = str(content.pop("preset", DEFAULT_PRESET))
        if preset not in PRESETS:
            raise InputError(f"{path}: there is no preset {preset!r}. {suggestion(preset, PRESETS)}")
        return cls(preset, (Changes.of(leaves(content), str(path), path.parent),))

    def with_changes(self, changes: Changes) -> "Request":
        return replace(self, layers=(*self.layers, changes))

    @property
    def parts(self) -> list[PartName]:
        """The only code that this command may import."""
        return [name for layer in self.layers for name in layer.parts]

    def _start(self, remembered: Choices | None) -> Choices:
        remembered = remembered or Choices()
        return Choices(preset=self.preset, room=remembered.room) if self.preset else remembered

    def choices(self, remembered: Choices | None = None) -> Choices:
        start = self._start(remembered)
        settings = {key: value for layer in self.layers for key, value in layer.settings.items()}
        parts = {name.part: name.attribute for name in self.parts}
        return Choices(
            preset=start.preset, room=start.room, settings=start.settings | settings, parts=start.parts | parts
        )

    def config(
        self,
        remembered: Choices | None = None,
        prepared: PrepareSettings | None = None,
        version_1: bool = False,
        own_parts: Collection[str] = (),
    ) -> Config:
        """`prepared` is what a cache holds. It takes the place of the preset's values, but not of the user's own.

        With `version_1`, the presets are those of the first release. A ViewTemp among the user's `own_parts` is
        used even if the preset has none.
        """
        start = self._start(remembered)
        config = _read_preset(start.preset, version_1)
        if "view_temp" in own_parts:
            config = override(config, {"model.view_temp.enabled": True})
        if prepared:
            config = config.model_copy(update={"prepare": prepared})
        config = override(config, start.room | start.settings, "The remembered settings, which --config replaces")
        for layer in self.layers:
            config = override(config, layer.settings, layer.origin)
        return config
