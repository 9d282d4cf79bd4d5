"""`tritemp check --cache`."""

import re
from pathlib import Path

from ..core.errors import InputError, Problems, command
from ..core.progress import progress_bar
from .blocks import block_in, discard
from .index import lock_cache
from .reader import Cache
from .stages import TEXT, Kind, Stage


def _stages_on_disk(cache: Cache) -> list[Stage]:
    features = [
        Stage(Kind.FEATURES, int(match["view"]), match["backbone"])
        for folder in sorted(cache.path.iterdir())
        if (match := re.fullmatch(rf"{Kind.FEATURES}_(?P<backbone>.+)_(?P<view>\d+)", folder.name))
    ]
    return [*cache.index.stages(), *features, TEXT]


def _name_missing_blocks(cache: Cache, problems: Problems) -> None:
    for stage in cache.index.stages():
        with problems.collect():
            cache.require([stage])
    features = [stage for stage in _stages_on_disk(cache) if stage.kind is Kind.FEATURES]
    for view in cache.index.prepare.views:
        if any(cache.missing_blocks(stage) for stage in features if stage.view == view):
            cure = command("cache-features", "--cache", cache.path)
            problems.warnings.append(
                f"Some features of view {view} are missing or out of date. To use them, run {cure}."
            )


def check_cache(path: Path, discard_damaged: bool = False) -> tuple[Problems, list[str]]:
    """Verifies every checksum. Returns the problems and a summary."""
    cache = Cache(path)
    problems = Problems(warnings=cache.outdated())
    blocks = [
        (stage, folder) for stage in _stages_on_disk(cache) for folder in sorted(path.glob(f"{stage.folder}/[!.]*/"))
    ]
    damaged: dict[Path, Stage] = {}
    for stage, folder in progress_bar("verify", "block", blocks):
        try:
            block_in(path, stage, folder.name).verify()
        except InputError as error:
            problems.errors.append(f"{folder} was damaged, and is discarded." if discard_damaged else str(error))
            damaged[folder] = stage
    if discard_damaged:
        with lock_cache(path):
            for folder in damaged:
                discard(folder)
        if TEXT in damaged.values():
            problems.errors.append(f"Run {command('embed-text', '--cache', path)} again, with the same --model.")
    _name_missing_blocks(cache, problems)
    return problems, [f"{len(blocks) - len(damaged)} of {len(blocks)} blocks have the right checksums."]
