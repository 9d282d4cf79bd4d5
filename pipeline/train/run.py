"""A run folder, or an exported model: what it records about itself."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from ..cache.index import has_index, read_index
from ..config import Config
from ..errors import InputError, command
from ..files import read_json, reading, require_format, write_json
from ..manifest import Manifest
from ..migrations import upgrade_settings

FORMAT = 2
RUNS = Path("runs")
RECORD, METRICS, DECODING = "run.json", "metrics.jsonl", "decoding.json"
BEST, LAST, CHECKPOINT = "best.safetensors", "last.safetensors", "checkpoint.safetensors"


def _versions() -> dict[str, str]:
    packages = "tritemp", "torch", "accelerate", "numpy", "zarr"
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


class RunRecord(BaseModel):
    format: int = FORMAT
    first_format: int = FORMAT
    """That of the release which started the run, and whose presets it keeps."""
    config: Config
    manifest: Manifest
    text_model: str | None
    text_width: int
    substitutes: dict[str, str]
    """The parts that the user replaced from Python, by class name."""
    cache: Path | None
    """None in an exported model."""
    cache_fingerprint: str
    total_steps: int = 0
    initialised_from: Path | None = None
    versions: dict[str, str] = Field(default_factory=_versions)


def read_run(run: Path) -> RunRecord:
    if not (run / RECORD).exists():
        raise InputError(
            f"There is no run in {run}. Name one with --run, or start it with {command('train', '--run', run)}."
        )
    with reading(run / RECORD, "run record"):
        content = read_json(run / RECORD, "run record")
        require_format(content["format"], FORMAT, run)
        if content["format"] == 1:
            upgrade_settings(content["config"])
            content |= {"format": FORMAT, "first_format": 1}
        return RunRecord.model_validate(content)


def write_run(run: Path, record: RunRecord) -> None:
    write_json(run / RECORD, record.model_dump(mode="json"))


def default_run(cache: Path | None = None) -> Path:
    """Where a bare `tritemp train` puts its run; or else the only run there is."""
    cache = cache or Path("cache")
    expected = RUNS / (read_index(cache).config.name if has_index(cache) else Config().name)
    others = [record.parent for record in RUNS.glob(f"*/{RECORD}")]
    return others[0] if len(others) == 1 and not expected.exists() else expected


def weights_of(run: Path) -> Path:
    """The best weights; the last, if the run was never validated."""
    for name in BEST, LAST:
        if (run / name).exists():
            return run / name
    raise InputError(f"{run} has no weights yet. Run {command('train', '--run', run)}.")


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Leaves out a last line that a kill cut short."""
    if not (run / METRICS).exists():
        return []
    return [json.loads(line) for line in (run / METRICS).read_text().split("\n")[:-1]]
