"""What a command asks to train, checked against the cache and against what the run has done so far."""

from dataclasses import dataclass
from pathlib import Path

from ...model.network import Parts
from ..cache.index import read_index
from ..cache.reader import Cache
from ..cache.text import model_name
from ..core.choices import Request
from ..core.config import Config, differences, override
from ..core.errors import InputError, command
from ..core.files import DEFAULT_CACHE
from ..core.manifest import Manifest
from ..runs.code_hash import code_hash, is_other_code
from ..runs.lineage import require_same_inputs
from ..runs.parts import OwnParts, class_name, import_parts, require_named
from ..runs.record import CHECKPOINT, LAST, RECORD, RUNS, RunRecord, has_weights, read_run
from ..runs.saved import require_clouds
from ..runs.weights import Weights


@dataclass(frozen=True)
class RunPlan:
    folder: Path
    cache: Cache
    config: Config
    parts: OwnParts
    resumed: RunRecord | None
    """If it has weights already."""
    parent: Path | None
    """What it starts from, or started from."""


def check_cache_fits(cache: Cache, config: Config) -> None:
    prepared = cache.index.prepare
    again = "prepare", "--cache", cache.path
    if changed := differences(prepared, config.prepare, "prepare."):
        raise InputError(
            f"The cache was made with other settings ({'; '.join(changed)}). Run {command(*again)} with yours."
        )
    largest = 0 if config.model.backbone.frozen else max(config.train.augment.short_sides, default=0)
    if largest > prepared.frames.short_side:
        cure = command(*again, "--set", f"prepare.frames.short_side={largest}")
        raise InputError(
            f"The cache's frames have short side {prepared.frames.short_side}, but train.augment.short_sides goes up "
            f"to {largest}. Lower it, or run {cure}."
        )
    cache.require_window(config.model.window)
    require_clouds(config, cache.index.has_points, cache.path, "Add --set model.point_temp.enabled=false.")
    cache.require(cache.index.training_stages(config.model.views))


def fitted_to_vocabulary(config: Config, manifest: Manifest) -> Config:
    return config if manifest.staff else override(config, {"model.detector.staff_queries": 0})


def changed_settings(before: RunRecord, config: Config) -> list[str]:
    """Those that may not change when a run resumes. A language model is the same however it is named."""
    free = {"name": before.config.name, "machine": before.config.machine}
    used = before.text_model or "none"
    wanted = config.model.text
    same_text = wanted == before.config.model.text == "latest" or model_name(wanted) == used
    after = override(config.model_copy(update=free), {"model.text": used} if same_text else {})
    return differences(override(before.config, {"model.text": used}), after)


def changed_parts(before: RunRecord, own: OwnParts) -> list[str]:
    changes = []
    for part in {**before.substitutes, **own}:
        was = before.substitutes.get(part, "none")
        now = class_name(own[part]) if part in own else "none"
        if was != now:
            changes.append(f"parts.{part}: {was} -> {now}")
        elif is_other_code(before.code_hashes.get(part), code_hash(own[part])):
            changes.append(f"parts.{part}: the code of {now} has changed")
    return changes


def _check_resume(plan: RunPlan, before: RunRecord) -> None:
    run = plan.folder
    if plan.parent != before.initialised_from:
        raise InputError(f"{run} has started already. --init-from needs a new --run.")
    advice = f"Name a new --run; add --init-from {run} to start it from these weights."
    if changed := changed_settings(before, plan.config) + changed_parts(before, plan.parts):
        raise InputError("\n".join([f"{run} was started with other settings:", *(f"  {c}" for c in changed), advice]))
    require_same_inputs(run, before, plan.cache, advice)
    if (run / CHECKPOINT).exists():
        return
    is_finished = (run / LAST).exists() and Weights(run / LAST).progress.step == before.total_steps
    if not is_finished:
        raise InputError(f"{run} has weights, but no {CHECKPOINT} to resume from. {advice}")


def plan_run(
    cache: Path | None, run: Path | None, request: Request, init_from: Path | None = None, parts: Parts | None = None
) -> RunPlan:
    """Options win over what the run remembers, and that over what the cache does."""
    run = run or RUNS / request.choices(read_index(cache or DEFAULT_CACHE).choices).name
    before = read_run(run) if (run / RECORD).exists() else None
    resumed = before if has_weights(run) else None
    opened = Cache(cache or (before and before.cache) or DEFAULT_CACHE)
    remembered = opened.index.choices.with_run(before.config, before.substitutes) if before else opened.index.choices
    version_1 = resumed is not None and resumed.first_format == 1
    own = import_parts(request.parts, parts)
    config = fitted_to_vocabulary(request.config(remembered, opened.index.prepare, version_1, own), opened.manifest)
    wanted = resumed.substitutes if resumed else request.choices(remembered).parts
    require_named(wanted, own, f"{run} was started with" if before else f"The cache {opened.path} was prepared for")
    parent = init_from.resolve() if init_from else resumed.initialised_from if resumed else None
    plan = RunPlan(run, opened, config, own, resumed, parent)
    check_cache_fits(opened, config)
    if resumed:
        _check_resume(plan, resumed)
    return plan
