"""`tritemp check --cache`."""

from pathlib import Path

from ..errors import InputError, Problems, command
from ..progress import progress_bar
from .blocks import Block, discard
from .index import FEATURES, TEXT, of_view, writing
from .reader import Cache


def check_cache(path: Path, discard_damaged: bool = False) -> tuple[Problems, list[str]]:
    """Verifies every checksum. Returns the problems and a summary."""
    cache, problems = Cache(path), Problems()
    names = [block.relative_to(path).as_posix() for block in sorted(path.glob("[!.]*/[!.]*/"))]
    names, damaged = [name for name in names if name.startswith((*cache.index.plan, FEATURES, TEXT))], []
    for name in progress_bar("verify", "block", names):
        try:
            Block(path, name).verify()
        except InputError as error:
            problems.errors.append(f"{path / name} was damaged, and is discarded." if discard_damaged else str(error))
            damaged.append(name)
    if discard_damaged:
        with writing(path):
            for name in damaged:
                discard(path / name)
        if any(name.startswith(TEXT) for name in damaged):
            problems.errors.append(f"Run {command('embed-text', '--cache', path)} again, with the same --model.")
    for stage in cache.index.plan:
        with problems.collect():
            Cache(path).require([stage])
    problems.warnings += cache.outdated()
    for view in cache.index.config.prepare.views:
        if any(Cache(path).lacking(folder.name) for folder in path.glob(of_view(f"{FEATURES}_*", view))):
            cure = command("cache-features", "--cache", path)
            problems.warnings.append(
                f"Some features of view {view} are missing or out of date. To use them, run {cure}."
            )
    return problems, [f"{len(names) - len(damaged)} of {len(names)} blocks have the right checksums."]
