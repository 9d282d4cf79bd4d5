"""`tritemp train`: starts a run, or checks that it can be resumed, and hands it to the loop."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import torch
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from ...model.losses import Criterion
from ...model.network import Parts
from ..cache.clips import MomentReader
from ..cache.index import TARGETS, of_view
from ..cache.reader import Cache, features_name, input_stages
from ..cache.text import Embeddings, model_name, read_embeddings
from ..compute.hardware import Hardware
from ..config import Config, differences, leaves, load_config, override
from ..errors import InputError, command, is_out_of_memory, warn
from ..prepare.features import store_features
from ..progress import tell
from ..writing import lock_folder
from .batches import TrainingBatches
from .checkpoints import build_model, load_weights
from .lineage import history_of, learnt_from, require_same_inputs
from .loop import Trainer
from .pretrained import checksum, load_pretrained
from .run import CHECKPOINT, FORMAT, LAST, RECORD, RUNS, RunRecord, has_weights, read_run, weights_of, write_run
from .step import Objective
from .weights import Progress, Weights

DEFAULT_CACHE = Path("cache")


class Trained(NamedTuple):
    run: Path
    step: int
    total_steps: int
    best_f1: float | None
    """On validation, with plain decoding."""
    interrupted: bool


def _resolve(
    cache: Path | None, run: Path | None, source: str | Path | Config | None, overrides: Sequence[str]
) -> tuple[Cache, Path, Config, RunRecord | None]:
    """Options win over what the run remembers, and that over what the cache does."""
    if run is None:
        run = RUNS / load_config(source, overrides, Cache(cache or DEFAULT_CACHE).index.config).name
    before = read_run(run) if (run / RECORD).exists() else None
    opened = Cache(cache or (before and before.cache) or DEFAULT_CACHE)
    prepared = opened.index.config
    resumed = before if has_weights(run) else None
    version_1 = resumed is not None and resumed.first_format == 1
    config = load_config(source, overrides, before.config if before else prepared, prepared.prepare, version_1)
    return opened, run, config, resumed


def _check_cache(cache: Cache, config: Config) -> None:
    prepared, again = cache.index.config.prepare, ("prepare", "--cache", cache.path)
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
    cache.require([*input_stages(config.model.views), of_view(TARGETS, config.model.views[0])])


def changed_settings(before: RunRecord, config: Config) -> list[str]:
    """Those that may not change when a run resumes. A language model is the same however it is named."""
    free = {"name": before.config.name, "machine": before.config.machine}
    used, wanted = before.text_model or "none", config.model.text
    same_text = wanted == before.config.model.text == "latest" or model_name(wanted) == used
    after = override(config.model_copy(update=free), {"model.text": used} if same_text else {})
    return differences(override(before.config, {"model.text": used}), after)


def _check_resume(run: Path, before: RunRecord, cache: Cache, config: Config, origin: Path | None) -> None:
    if origin != before.initialised_from:
        raise InputError(f"{run} has started already. --init-from needs a new --run.")
    advice = f"Name a new --run; add --init-from {run} to start it from these weights."
    if changed := changed_settings(before, config):
        raise InputError("\n".join([f"{run} was started with other settings:", *(f"  {c}" for c in changed), advice]))
    require_same_inputs(run, before, cache, advice)
    if (
        (run / LAST).exists()
        and not (run / CHECKPOINT).exists()
        and Weights(run / LAST).progress.step == before.total_steps
    ):
        raise InputError(f"{run} is finished, and is never overwritten. Name a new --run.")


def _progress(run: Path) -> Progress:
    return Weights(run / CHECKPOINT).progress if (run / CHECKPOINT).exists() else Progress()


def _accelerator(run: Path, config: Config, hardware: Hardware) -> Accelerator:
    tracker = config.machine.tracker
    if tracker and tracker not in (available := [str(kind) for kind in get_available_trackers()]):
        raise InputError(f"machine.tracker = {tracker!r} is unknown or not installed. Installed: {available}.")
    # `Objective` casts the network alone, so that the losses stay in float32.
    return Accelerator(cpu=not hardware.is_gpu, mixed_precision="no", log_with=tracker or None, project_dir=run)


@contextmanager
def _explaining_memory(config: Config) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"Out of memory. Raise train.accumulate from {config.train.accumulate} to take the same update in smaller "
            "parts, lower train.augment.short_sides or machine.memory_gb, or use --config frozen."
        ) from None


def _reader(cache: Cache, objective: Objective, accelerator: Accelerator, is_inherited: bool) -> MomentReader:
    """Adds a frozen backbone's features if `cache-features` could not have, or did so in the other precision."""
    settings, backbone, hardware = objective.model.settings, objective.model.backbone, objective.hardware
    if not settings.backbone.frozen:
        return MomentReader(cache, settings.views)
    wanted, other = (features_name(checksum(backbone), exact) for exact in (hardware.exact, not hardware.exact))
    has_wanted, has_other = (cache.has_features(name, settings.views) for name in (wanted, other))
    if (has_other or is_inherited) and not has_wanted and accelerator.is_main_process:
        tell(f"Adding to {cache.path} the features of this run's backbone, in its precision.")
        store_features(cache.path, backbone, settings.views, hardware)
    accelerator.wait_for_everyone()
    return MomentReader(Cache(cache.path), settings.views, wanted)


def _objective(
    record: RunRecord, text: Embeddings | None, parts: Parts | None, weights: Weights | None, hardware: Hardware
) -> tuple[Objective, dict[str, str]]:
    """Also returns the parts that start at random, and why."""
    config, random_parts = record.config, {}
    torch.manual_seed(config.train.seed)
    model = build_model(record, parts)
    if weights:
        load_weights(model, weights)
    else:
        random_parts = load_pretrained(config.model, model.backbone, model.detector, model.view_temp)
        if text:
            model.knowledge_transfer.initialise_classifier(torch.from_numpy(text.predicates))  # type: ignore[operator]
    triplets = torch.from_numpy(text.triplets) if text else None
    criterion = Criterion(config.loss, len(record.manifest.entities), config.model.detector.staff_queries, triplets)
    return Objective(model, criterion, hardware), random_parts


def _tell_random_parts(random_parts: dict[str, str], config: Config) -> None:
    if "detector" in random_parts:
        part = "backbone and the detector" if "backbone" in random_parts else "detector"
        rate, cause = config.train.learning_rate, random_parts["detector"]
        tell(f"Starting at random, and so at the full learning rate of {rate:g}: the {part} ({cause}).")


def _set_up(
    cache: Cache, config: Config, before: RunRecord | None, start: Path | None, parts: Parts | None, hardware: Hardware
) -> tuple[RunRecord, Objective, dict[str, str]]:
    """From the weights at `start`, or else afresh. The last is as for `_objective`."""
    text_model = (before.text_model if before else config.model.text) or "none"
    text = None if text_model == "none" else read_embeddings(cache, text_model)
    weights = Weights(weights_of(start) if start.is_dir() else start) if start else None
    record = RunRecord(
        first_format=before.first_format if before else FORMAT,
        config=config,
        manifest=cache.manifest,
        text_model=text.model if text else None,
        text_width=text.predicates.shape[1] if text else 0,
        substitutes=before.substitutes if before else (parts or Parts()).substitutes(),
        cache=cache.path.resolve(),
        inputs=learnt_from(cache, config, text),
        history=history_of(cache, config, weights),
    )
    objective, random_parts = _objective(record, text, parts, weights, hardware)
    record.random_parts = before.random_parts if before else list(random_parts)
    return record, objective, random_parts


def train(
    cache: str | Path | None = None,
    run: str | Path | None = None,
    config: str | Path | Config | None = None,
    overrides: Sequence[str] = (),
    max_steps: int | None = None,
    init_from: str | Path | None = None,
    parts: Parts | None = None,
) -> Trained:
    """Trains until the schedule ends, or the run has taken `max_steps` in all. Called again, it resumes."""
    cache, run, init_from = (Path(path) if path else None for path in (cache, run, init_from))
    opened, run, settings, before = _resolve(cache, run, config, overrides)
    _check_cache(opened, settings)
    origin = init_from.resolve() if init_from else before.initialised_from if before else None
    if before:
        _check_resume(run, before, opened, settings, origin)
    hardware = Hardware.find(settings.machine.precision)
    accelerator, progress = _accelerator(run, settings, hardware), _progress(run)
    start = run / CHECKPOINT if progress.step else origin
    record, objective, random_parts = _set_up(opened, settings, before, start, parts, hardware)
    record.initialised_from = origin
    if before and progress.step:
        record.history = before.history
    if not before and accelerator.is_main_process:
        _tell_random_parts(random_parts, settings)
        warn(*opened.outdated())
    reader = _reader(opened, objective, accelerator, origin is not None)
    batches = TrainingBatches(reader, settings, accelerator.process_index, accelerator.num_processes)
    last_step, interrupted = min(max_steps or len(batches), len(batches)), False
    with lock_folder(run, "run") if accelerator.is_main_process else nullcontext(), _explaining_memory(settings):
        if _progress(run) != progress:
            raise InputError(f"Another command has just trained {run} further. Run this one again.")
        if progress.step < last_step or progress.validation_is_due:
            if accelerator.is_main_process:
                write_run(run, record.model_copy(update={"total_steps": len(batches)}))
            accelerator.init_trackers("tritemp", {key: str(value) for key, value in leaves(settings.model_dump())})
            trainer = Trainer(run, record, objective, batches, progress, accelerator)
            interrupted = trainer.fit(last_step)
        accelerator.end_training()
    return Trained(run, progress.step, len(batches), progress.best_f1 if progress.best_f1 >= 0 else None, interrupted)
