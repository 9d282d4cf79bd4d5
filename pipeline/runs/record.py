"""A run folder, or an exported model: what it records about itself."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from ..cache.index import has_index, read_index
from ..core.choices import DEFAULT_PRESET
from ..core.config import Config, override
from ..core.errors import InputError, command
from ..core.files import DEFAULT_CACHE, digest, read_json, reading, require_format, write_json
from ..core.manifest import Manifest
from ..core.migrations import upgrade_settings, version_1_history
from ..core.provenance import History, Inputs
from .anatomy import Anatomy, Architecture
from .weights import Weights

FORMAT = 2
RUNS = Path("runs")
RECORD = "run.json"
METRICS = "metrics.jsonl"
DECODING = "decoding.json"
BEST = "best.safetensors"
LAST = "last.safetensors"
CHECKPOINT = "checkpoint.safetensors"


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
    """The names of the user's own classes, by part."""
    code_hashes: dict[str, str] = {}
    """Of those classes."""
    backbone: Architecture | None = None
    """None for the built-in one, and for the user's own."""
    first_backbone: str = ""
    """A hash of the published weights that the backbone started from."""
    source_px: dict[int, list[tuple[int, int]]] = {}
    """The widths and heights that each view's photos had."""
    cache: Path | None
    """None in an exported model."""
    inputs: Inputs = {}
    cache_fingerprint: str = ""
    """What version 1 recorded in place of `inputs`."""
    history: History = History()
    random_parts: list[str] = []
    """The beginnings of the names of parameters that could have started from earlier weights, and did not."""
    total_steps: int = 0
    steps_taken: int | None = None
    """In an exported model. A run's are in its weights."""
    initialised_from: Path | None = None
    recipe: str = ""
    """In an exported model: its run's `recipe_hash`."""
    versions: dict[str, str] = Field(default_factory=_versions)

    @property
    def image_weights(self) -> str:
        """What the backbone started from."""
        if self.backbone:
            return self.backbone.source
        return self.substitutes.get("backbone", self.config.model.backbone.weights)

    @property
    def network_substitutes(self) -> dict[str, str]:
        """Those that predicting needs."""
        return {part: name for part, name in self.substitutes.items() if part != "loss"}

    def anatomy(self) -> Anatomy:
        model = self.config.model
        entities, predicates = self.manifest.vocabulary
        return Anatomy(
            entities=entities,
            predicates=predicates,
            staff_queries=model.detector.staff_queries,
            views=model.views,
            heads=model.heads,
            has_points=model.point_temp.enabled,
            pools_views=model.relation.pool_views,
            text_width=self.text_width,
            substitutes=self.substitutes,
            backbone=self.backbone,
        )

    def recipe_hash(self) -> str:
        """The same for runs that differ in their seed alone."""
        settings = override(self.config, {"train.seed": 0, "model.text": ""}).model_dump(exclude={"name", "machine"})
        parents = [ancestor.weights for ancestor in self.history.ancestors] or str(self.initialised_from)
        parts = self.substitutes, self.code_hashes, self.first_backbone
        made_from = self.text_model, parts, self.inputs or self.cache_fingerprint, parents, self.random_parts
        return self.recipe or digest(settings, self.config.machine.precision, *made_from)


def read_run(run: Path) -> RunRecord:
    if not (run / RECORD).exists():
        raise InputError(
            f"There is no run in {run}. Name one with --run, or start it with {command('train', '--run', run)}."
        )
    with reading(run / RECORD, "run record"):
        content = read_json(run / RECORD, "run record")
        require_format(content["format"], FORMAT, run)
        settings = upgrade_settings(content["config"], content["format"])
        upgraded = {"format": FORMAT, "config": override(Config(), settings, str(run / RECORD))}
        record = RunRecord.model_validate({"first_format": content["format"]} | content | upgraded)
    if "history" not in content:
        record.history = version_1_history(record.manifest, _parents_history(run, record))
    return record


def _parents_history(run: Path, record: RunRecord) -> History:
    """Version 1 recorded only the parent's path, and an export not even that."""
    parent = record.initialised_from
    if parent is None:
        return History(is_whole=record.cache is not None)
    folder = parent if parent.is_dir() else parent.parent
    is_there = (folder / RECORD).exists() and folder != run.resolve()
    return read_run(folder).history if is_there else History(is_whole=False)


def write_run(run: Path, record: RunRecord) -> None:
    write_json(run / RECORD, record.model_dump(mode="json"))


def default_run(cache: Path | None = None) -> Path:
    """Where a bare `tritemp train` puts its run; or else the only run there is."""
    cache = cache or DEFAULT_CACHE
    expected = RUNS / (read_index(cache).choices.name if has_index(cache) else DEFAULT_PRESET)
    others = [record.parent for record in RUNS.glob(f"*/{RECORD}")]
    return others[0] if len(others) == 1 and not expected.exists() else expected


def has_weights(run: Path) -> bool:
    return any(run.glob("[!.]*.safetensors"))


def weights_of(run: Path) -> Path:
    """The best weights; the last, if the run was never validated."""
    for name in BEST, LAST:
        if (run / name).exists():
            return run / name
    raise InputError(f"{run} has no weights yet. Run {command('train', '--run', run)}.")


def steps_taken(run: Path, record: RunRecord) -> int | None:
    """None if an older export does not say."""
    if record.cache is None:
        return record.steps_taken
    return max((Weights(run / name).progress.step for name in (LAST, BEST) if (run / name).exists()), default=0)


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Leaves out a last line that a kill cut short."""
    if not (run / METRICS).exists():
        return []
    return [json.loads(line) for line in (run / METRICS).read_text().split("\n")[:-1]]
