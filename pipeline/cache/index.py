"""The cache's description of itself: its format, its settings and the blocks that belong to it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from ..config import Config
from ..errors import InputError, command
from ..files import PARTIAL, reading, require_format
from ..graphs import SceneId
from ..manifest import Manifest
from ..migrations import upgrade_settings
from ..writing import lock_folder
from .blocks import METADATA, read_group, write_group

FORMAT = 2
FRAMES, POINTS, PROJECTIONS, TARGETS, FEATURES, TEXT = "frames", "points", "projections", "targets", "features", "text"

Plan = dict[str, dict[str, str]]
"""Stage, then block, to the fingerprint that the block must have. A block is named after its first scan."""


def of_view(stage: str, view: int) -> str:
    return f"{stage}_{view}"


class Index(BaseModel):
    format: int = FORMAT
    config: Config
    manifest: Manifest
    data: Path
    labels: Path | None
    manifest_file: Path | None
    read_from: list[Path] = []
    """The label files and the manifest that were used, whether named or found."""
    times_s: dict[int, list[float]] = {}
    code_versions: dict[str, int] = dict.fromkeys((FRAMES, POINTS, PROJECTIONS, TARGETS), 1)
    takes: dict[int, int]
    """The number of scans in each."""
    source_px: dict[int, dict[int, tuple[int, int]]]
    """The calibrated size of the photos, by take and view."""
    plan: Plan
    latest_text: str | None = None

    def block_of(self, scene: SceneId) -> tuple[str, int]:
        """The name of the block that holds a scan, and the scan's row in it."""
        row = scene.scan % self.config.prepare.block_scans
        return str(SceneId(scene.take, scene.scan - row)), row

    def scenes_of(self, block: str) -> list[SceneId]:
        take, first = SceneId.parse(block)
        last = min(first + self.config.prepare.block_scans, self.takes[take])
        return [SceneId(take, scan) for scan in range(first, last)]


def has_index(cache: Path) -> bool:
    return (cache / METADATA).is_file()


def read_index(cache: Path) -> Index:
    if not has_index(cache):
        raise InputError(f"There is no cache in {cache}. Make one with {command('prepare', '--cache', cache)}.")
    with reading(cache / METADATA, "cache index (remove this file and prepare again; the blocks are kept)"):
        attributes = read_group(cache)
        require_format(attributes["format"], FORMAT, cache)
        if attributes["format"] == 1:
            upgrade_settings(attributes["config"])
        return Index.model_validate(attributes | {"format": FORMAT})


def write_index(cache: Path, index: Index) -> None:
    write_group(cache, index.model_dump(mode="json"))


def add_stage(cache: Path, stage: str) -> None:
    if not (cache / stage / METADATA).exists():
        write_group(cache / stage, {})


@contextmanager
def writing(cache: Path) -> Iterator[None]:
    """Locks the cache against other writers, and clears away what a killed one left."""
    with lock_folder(cache, "cache"):
        for leftover in cache.glob(f"*/{PARTIAL}*/"):
            shutil.rmtree(leftover, ignore_errors=True)
        yield
