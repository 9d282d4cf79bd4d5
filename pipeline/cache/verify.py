"""`tritemp check --cache`."""

from pathlib import Path

from tqdm import tqdm

from ..errors import InputError, Problems, command
from .blocks import Block, discard
from .index import FEATURES, TEXT, writing
from .reader import Cache


def check_cache(path: Path, discard_damaged: bool = False) -> tuple[Problems, list[str]]:
    """Verifies every checksum. Returns the problems and a summary."""
    cache, problems = Cache(path), Problems()
    stages = [*cache.index.plan, *sorted(folder.name for folder in path.glob(f"{FEATURES}_*"))]
    names = [f"{stage}/{block.name}" for stage in (*stages, TEXT) for block in sorted((path / stage).glob("[!.]*/"))]
    damaged = []
    for name in tqdm(names, desc="verify", unit="block", disable=None):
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
    for stage in stages:
        if int(view if (view := stage.rpartition("_")[2]).isdigit() else 0) in (0, *cache.index.config.prepare.views):
            with problems.collect():
                maker = "cache-features" if stage.startswith(FEATURES) else "prepare"
                Cache(path).require([stage], command(maker, "--cache", path))
    return problems, [f"{len(names) - len(damaged)} of {len(names)} blocks have the right checksums."]
