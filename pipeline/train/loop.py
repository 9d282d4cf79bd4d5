"""The training loop. The host stays one step ahead of a GPU: it reads a step's losses once the next is queued."""

import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from ...model.losses import Losses
from ..cache.loading import Loader, plan_workers
from ..core.compute.transfer import Download, size_in_bytes
from ..core.compute.tuning import paths_to_try
from ..core.errors import InputError
from ..core.progress import progress_bar
from ..core.resources import reuse_freed_memory
from ..runs.checkpoints import load_training_state, save_checkpoint, save_weights
from ..runs.record import BEST, CHECKPOINT, LAST, RunRecord
from ..runs.weights import Notes, Progress
from .average import WeightAverage
from .batches import Batch, TrainingBatches
from .metrics import Metrics
from .optimiser import build_optimiser, rate_at, set_rate
from .step import Objective, Step, sum_over_processes
from .stopping import StopRequest
from .validation import Validation


class Diverged(InputError):
    """The weights are no longer worth saving."""


class _Outcome(NamedTuple):
    losses: Tensor
    gradient_norm: Tensor
    stop_requests: Tensor
    """How many processes had one when they queued the step."""


class _Queued(NamedTuple):
    step: int
    outcome: Download[_Outcome]


class Trainer:
    def __init__(
        self,
        run: Path,
        record: RunRecord,
        objective: Objective,
        batches: TrainingBatches,
        progress: Progress,
        accelerator: Accelerator,
    ) -> None:
        self.run = run
        self.batches = batches
        self.progress = progress
        self.accelerator = accelerator
        self.config = batches.config
        self.notes = Notes(record.history, record.anatomy())
        self.hardware = objective.hardware
        if not self.hardware.is_gpu:
            reuse_freed_memory()
        self.model = objective.to(self.hardware.device).model
        self.step = Step(objective)
        self.optimiser = build_optimiser(self.model, self.config.train, record.random_parts)
        self.average = WeightAverage(self.model, self.config.train.average)
        if progress.step:
            load_training_state(
                self.model, self.optimiser.state, self.average.means, run / CHECKPOINT, self.config.train
            )
        self.metrics = Metrics(run, accelerator, progress.step, self.config.train.batch)
        self.stop = StopRequest()
        self.last_step = len(batches)
        self.validation = Validation(self.model, self.hardware, batches.reader, self.config, accelerator, self.stop)
        self.queued: _Queued | None = None

    def plan_memory(self) -> int:
        """Returns the number of workers that load batches. They may take half of the memory that the user allows.

        Validation's workers run beside them, in what is left. The rest keeps scans.
        """
        machine = self.config.machine
        largest = self.batches.example(self.batches.short_sides[0])
        memory_bytes = machine.memory_gb * 1e9
        update_bytes = self.config.train.accumulate * size_in_bytes(largest)
        plan = plan_workers(machine, self.hardware.device, update_bytes, memory_bytes / 2)
        memory_bytes -= plan.memory_bytes
        memory_bytes -= self.validation.plan_memory(memory_bytes)
        self.batches.reader.room_bytes = memory_bytes / max(1, plan.workers)
        return plan.workers

    def tune(self) -> None:
        train = self.config.train
        steps = self.last_step - self.progress.step
        scans = steps * train.batch // train.clip * (train.clip + self.config.model.window - 1)
        paths = paths_to_try(self.config.machine.compile, self.hardware, steps, scans // self.accelerator.num_processes)
        # A GPU records each picture size. On a CPU they all run the same code, and the smallest checks it soonest.
        sides = self.batches.short_sides if self.hardware.is_gpu else self.batches.short_sides[-1:]
        if paths:
            self.step.tune(paths, [self.batches.example(side) for side in sides])
        if self.accelerator.is_main_process:
            self.hardware.announce(self.step.tuned.describe())

    def update(self, parts: list[Batch]) -> _Queued:
        """Queues one step. Nothing in here waits for a GPU."""
        train, step = self.config.train, self.progress.step
        entropy = np.random.SeedSequence([train.seed, 2, step, self.accelerator.process_index])
        losses = self.step(parts, seed=int(entropy.generate_state(1)[0]))
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), train.max_gradient_norm)
        set_rate(self.optimiser, rate_at(train, step, len(self.batches)))
        self.optimiser.step()
        self.progress.step += 1
        self.average.add(self.progress.step)
        outcome = _Outcome(sum_over_processes(losses), norm, sum_over_processes(norm.new_full((), self.stop.is_made)))
        return _Queued(self.progress.step, Download(outcome))

    def finish_queued(self) -> None:
        """Waits for the queued step and logs it. If it went wrong, the run ends before its weights can be saved."""
        if self.queued is None:
            return
        step = self.queued.step
        outcome = self.queued.outcome.wait()
        self.queued = None
        if not math.isfinite(Losses(*outcome.losses).total + outcome.gradient_norm):
            raise Diverged(
                f"The loss or its gradient is not finite at step {step}, on scans "
                f"{', '.join(map(str, self.batches.scans(step - 1)))}. The last checkpoint is kept. "
                "Look at them with `tritemp show`, or start a run with a lower train.learning_rate."
            )
        if outcome.stop_requests:
            self.stop.make()
            self.last_step = min(self.last_step, step + 1)  # Some process may have queued that one already.
        self.metrics.add(outcome.losses.tolist())
        if step % self.config.machine.log_every == 0 or self.validates_at(step):
            self.log(step)

    def log(self, step: int) -> None:
        rate = rate_at(self.config.train, step - 1, len(self.batches))
        self.metrics.write(step, {"epoch": step / self.batches.steps_per_epoch, "learning_rate": rate})

    def validates_at(self, step: int) -> bool:
        between = self.batches.steps_per_epoch * self.config.train.validate_every
        return step % between == 0 or step == len(self.batches)

    def validate(self) -> None:
        """A request to stop cuts it short. It then stays due, and comes first when the run resumes."""
        self.finish_queued()
        self.progress.validation_is_due = True
        self._ensure_checkpoint()
        with self.metrics.paused(), self.average.in_model():
            # If the recordings of the step leave too little memory for it, they are given up.
            predictions = self.step.tuned.run(lambda _: self.validation.predict(), torch.OutOfMemoryError)
            scores = self.validation.score(predictions)
            self.progress.validation_is_due = scores is None
            if scores is None:
                self.stop.make()
                self.last_step = self.progress.step
            elif scores:
                self.metrics.amend(self.progress.step, scores)
                self.keep_if_best(scores["val_macro_f1"])

    def keep_if_best(self, f1: float) -> None:
        if f1 >= self.progress.best_f1:
            self.progress.best_f1 = f1
            if self.accelerator.is_main_process:
                save_weights(self.model, self.run / BEST, self.progress, self.notes)

    def _save_checkpoint(self) -> None:
        moments, means = self.optimiser.state, self.average.means
        save_checkpoint(self.model, moments, means, self.run / CHECKPOINT, self.progress, self.notes)

    def _ensure_checkpoint(self) -> None:
        """One comes before any other weights. So a run that lacks it was not just killed early, and never restarts."""
        if self.accelerator.is_main_process and not (self.run / CHECKPOINT).exists():
            with self.metrics.paused():
                self._save_checkpoint()

    def save(self) -> None:
        """The checkpoint goes last: a kill before it repeats the steps, which write the other files again."""
        self.finish_queued()
        self._ensure_checkpoint()
        if self.accelerator.is_main_process:
            with self.metrics.paused():
                with self.average.in_model():
                    save_weights(self.model, self.run / LAST, self.progress, self.notes)
                self._save_checkpoint()

    def take_steps(self, updates: Loader[list[Batch]]) -> None:
        progress = self.progress
        quiet = not self.accelerator.is_main_process
        saved = time.monotonic()
        with progress_bar("train", "step", total=len(self.batches), initial=progress.step, disable=quiet) as bar:
            for parts in self.metrics.timed(updates):
                queued = self.update(parts)
                self.finish_queued()
                self.queued = queued
                if self.validates_at(progress.step):
                    self.validate()
                bar.set_postfix(self.metrics.headline, refresh=False)
                bar.update()
                if progress.step >= self.last_step or (self.stop.is_made and self.accelerator.num_processes == 1):
                    break
                if time.monotonic() - saved >= 60 * self.config.machine.checkpoint_minutes:
                    self.save()
                    saved = time.monotonic()

    def fit(self, last_step: int) -> bool:
        """Trains up to `last_step`, and saves. Returns whether a signal stopped it."""
        self.last_step = last_step
        with self.stop.on_signals():
            workers = self.plan_memory()
            self.tune()
            if self.progress.validation_is_due:
                self.validate()
            steps = range(self.progress.step, self.last_step)
            try:
                with Loader(self.batches, steps, workers, self.hardware.device, self.stop.make) as updates:
                    self.take_steps(updates)
            except (InputError, OSError) as error:  # A scan that cannot be read does not undo the steps before it.
                if self.progress.step > steps.start and not isinstance(error, Diverged):
                    self.save()
                raise
            self.finish_queued()
            self.log(self.progress.step)
            self.save()
        if self.stop.error:
            raise InputError(f"{self.stop.error} The run is saved at step {self.progress.step:,}, and can be resumed.")
        return self.stop.is_made
