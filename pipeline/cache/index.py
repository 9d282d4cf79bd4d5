"""The cache's description of itself: its format, its settings and the blocks that belong to it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..core.choices import Choices
from ..core.config import Config, PrepareSettings, override
from ..core.errors import InputError, command
from ..core.files import PARTIAL, reading, require_format
from ..core.manifest import Manifest
from ..core.migrations import upgrade_settings
from ..core.takes import ScanId, Take
from ..core.timing import Timeline
from ..core.writing import lock_folder
from .blocks import METADATA, read_group, write_group
from .stages import POINTS, PREPARED_KINDS, Kind, Stage, for_views

FORMAT = 2

Plan = dict[str, dict[str, str]]
"""By a stage's folder and a block, the fingerprint that it must have. A block is named after its first place."""
PhotoSizes = dict[int, tuple[int, int]]
"""Width and height, by view."""


class Index(BaseModel):
    format: int = FORMAT
    prepare: PrepareSettings
    """Those that made the blocks."""
    choices: Choices = Choices()
    """What else the user asked for, which later commands go on from."""
    manifest: Manifest
    data: Path
    labels: Path | None
    manifest_file: Path | None
    read_from: list[Path] = []
    """The label files and the manifest that were used, whether named or found."""
    times_s: dict[Take, list[float]] = {}
    code_versions: dict[str, int] = dict.fromkeys(PREPARED_KINDS, 1)
    takes: dict[Take, int]
    """The number of scans in each."""
    numbers: dict[Take, list[tuple[int, int]]] = {}
    """Each scan's number and offset, for the takes whose scans are not simply numbered from 0."""
    source_px: dict[Take, PhotoSizes]
    """Those that each take starts with."""
    later_px: dict[Take, dict[int, PhotoSizes]] = {}
    """Those from each place at which a take's sensors change."""
    incomplete: dict[Take, dict[int, list[int]]] = {}
    """The places of scans with missing files, and the views that are blank in each."""
    plan: Plan
    latest_text: str | None = None

    @property
    def has_points(self) -> bool:
        return POINTS.folder in self.plan

    def input_stages(self, views: Sequence[int]) -> list[Stage]:
        """Those that a model of these views is shown."""
        points = [POINTS, *for_views(Kind.PROJECTIONS, views)] if self.has_points else []
        return [*for_views(Kind.FRAMES, views), *points]

    def training_stages(self, views: Sequence[int]) -> list[Stage]:
        return [*self.input_stages(views), Stage(Kind.TARGETS, views[0])]

    def stages(self) -> list[Stage]:
        """All that `prepare` makes."""
        return [*self.input_stages(self.prepare.views), *for_views(Kind.TARGETS, self.prepare.views)]

    def timeline(self) -> Timeline:
        ids = {take: [ScanId(take, *number) for number in numbers] for take, numbers in self.numbers.items()}
        return Timeline(self.manifest.interval_s, self.times_s, ids, self.later_px, self.manifest.rules.holds_s)


def _upgraded(attributes: dict[str, Any]) -> dict[str, Any]:
    """Version 1 held every setting in `config`. Those of later commands all count as the user's choices."""
    choices = attributes.get("choices", {})
    version = attributes["format"]
    used = upgrade_settings(attributes.get("config") or {"prepare": attributes["prepare"]}, version)
    prepared = {key: value for key, value in used.items() if key.startswith("prepare.")}
    chosen = {key: value for key, value in used.items() if key not in prepared}
    chosen |= upgrade_settings(choices["settings"], version) if choices else {}
    return attributes | {
        "format": FORMAT,
        "prepare": override(Config(), prepared, "The cache's settings").prepare,
        "choices": choices | {"settings": chosen},
    }


def has_index(cache: Path) -> bool:
    return (cache / METADATA).is_file()


def read_index(cache: Path) -> Index:
    if not has_index(cache):
        raise InputError(f"There is no cache in {cache}. Make one with {command('prepare', '--cache', cache)}.")
    with reading(cache / METADATA, "cache index (remove this file and prepare again; the blocks are kept)"):
        attributes = read_group(cache)
        require_format(attributes["format"], FORMAT, cache)
        return Index.model_validate(_upgraded(attributes))


def write_index(cache: Path, index: Index) -> None:
    write_group(cache, index.model_dump(mode="json"))


def add_stage(cache: Path, stage: Stage) -> None:
    if not (cache / stage.folder / METADATA).exists():
        write_group(cache / stage.folder, {})


@contextmanager
def lock_cache(cache: Path) -> Iterator[None]:
    """Locks the cache against other writers, and clears away what a killed one left."""
    with lock_folder(cache, "cache"):
        for leftover in cache.glob(f"*/{PARTIAL}*/"):
            shutil.rmtree(leftover, ignore_errors=True)
        yield
