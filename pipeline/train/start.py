"""`tritemp train`: hands a planned run to the loop."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from ..cache.clips import ScanReader, stack
from ..cache.reader import Cache
from ..core.compute.hardware import Hardware
from ..core.compute.transfer import upload
from ..core.config import Config, leaves
from ..core.errors import InputError, is_out_of_memory, warn
from ..core.progress import tell
from ..core.writing import Busy, lock_folder
from ..prepare.features import blank_features, store_features
from ..runs.encoding import features_of
from ..runs.record import CHECKPOINT, LAST, write_run
from ..runs.weights import Progress, Weights
from .batches import TrainingBatches
from .loop import Trainer
from .plan import RunPlan
from .setup import set_up
from .step import Objective

CALIBRATION_SCANS = 64


class Trained(NamedTuple):
    run: Path
    step: int
    total_steps: int
    best_f1: float | None
    """On validation, with plain decoding."""
    interrupted: bool

    @classmethod
    def at(cls, run: Path, progress: Progress, total_steps: int, interrupted: bool = False) -> "Trained":
        return cls(run, progress.step, total_steps, progress.best_f1 if progress.best_f1 >= 0 else None, interrupted)


def _progress(run: Path) -> Progress:
    return Weights(run / CHECKPOINT).progress if (run / CHECKPOINT).exists() else Progress()


def _accelerator(run: Path, config: Config, hardware: Hardware) -> Accelerator:
    tracker = config.machine.tracker
    available = [str(kind) for kind in get_available_trackers()]
    if tracker and tracker not in available:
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


def _reader(cache: Cache, objective: Objective, accelerator: Accelerator) -> ScanReader:
    """A frozen backbone's features are added to the cache if it lacks them."""
    settings = objective.model.settings
    backbone, hardware = objective.model.backbone, objective.hardware
    if not settings.backbone.frozen:
        return ScanReader(cache, settings.views, points=settings.point_temp.enabled)
    wanted = features_of(backbone, hardware)
    if accelerator.is_main_process and not cache.has_features(wanted, settings.views):
        tell(f"Adding the features of this run's backbone to {cache.path}, as `tritemp cache-features` would.")
        store_features(cache.path, backbone, settings.views, hardware)
    accelerator.wait_for_everyone()
    return ScanReader(Cache(cache.path), settings.views, wanted, settings.point_temp.enabled)


def _calibrate_spots(objective: Objective, reader: ScanReader) -> None:
    """On scans from all over the training takes, which are the same for every seed and process."""
    scans, hardware = reader.cache.scans("train"), objective.hardware
    examples = (stack([[reader[scan]]]) for scan in scans[:: -(-len(scans) // CALIBRATION_SCANS)])
    with hardware.autocast():
        objective.model.to(hardware.device).calibrate_spots(upload(clips, hardware.device) for clips in examples)


def train_run(plan: RunPlan, max_steps: int | None = None) -> Trained:
    """Trains until the schedule ends, or the run has taken `max_steps` in all."""
    run, config = plan.folder, plan.config
    if plan.resumed and not (run / CHECKPOINT).exists():  # Only a finished run gets this far without one.
        return Trained.at(run, Weights(run / LAST).progress, plan.resumed.total_steps)
    hardware = Hardware.find(config.machine.precision)
    accelerator = _accelerator(run, config, hardware)
    progress = _progress(run)
    record, objective, remarks = set_up(plan, progress.step > 0, hardware)
    if not plan.resumed and accelerator.is_main_process:
        for remark in remarks:
            tell(remark)
        warn(*plan.cache.outdated())
    reader = _reader(plan.cache, objective, accelerator)
    blank = None
    if reader.features and config.losable_views():
        blank = blank_features(objective.model.backbone, plan.cache.index.prepare.frames, hardware)
    batches = TrainingBatches(reader, config, accelerator.process_index, accelerator.num_processes, blank)
    if config.model.spots.enabled and not progress.step:
        _calibrate_spots(objective, reader)
    record.total_steps = len(batches)
    last_step = min(max_steps or len(batches), len(batches))
    interrupted = False
    with lock_folder(run, "run") if accelerator.is_main_process else nullcontext(), _explaining_memory(config):
        if _progress(run) != progress:
            raise Busy(f"Another command has just trained {run} further. Run this one again.")
        if progress.step < last_step or progress.validation_is_due:
            if accelerator.is_main_process:
                write_run(run, record)
            accelerator.init_trackers("tritemp", {key: str(value) for key, value in leaves(config.model_dump())})
            interrupted = Trainer(run, record, objective, batches, progress, accelerator).fit(last_step)
        accelerator.end_training()
    return Trained.at(run, progress, len(batches), interrupted)
