"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from ...model.losses import Losses, count
from ..allowance import reuse_freed_memory
from ..cache.loading import load, loader_workers, to_device
from ..errors import InputError
from ..progress import progress_bar
from .batches import Batch, TrainingBatches
from .checkpoints import Progress, load_optimiser, save_checkpoint, save_weights
from .metrics import Metrics
from .objective import Objective, compile_step, of_any_size
from .optimiser import build_optimiser, set_rate
from .run import BEST, CHECKPOINT, LAST
from .validation import Validation


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a request to stop after the step. A second Ctrl-C does not wait for it."""
    asked = threading.Event()

    def ask(*_: object) -> None:
        asked.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signals = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, ask) for number in signals}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Trainer:
    def __init__(
        self, run: Path, objective: Objective, batches: TrainingBatches, progress: Progress, accelerator: Accelerator
    ) -> None:
        self.run, self.batches, self.progress, self.accelerator = run, batches, progress, accelerator
        self.config, self.device = batches.config, accelerator.device
        if self.device.type == "cpu":
            reuse_freed_memory()
        self.model = objective.to(self.device).model
        self.optimiser = build_optimiser(self.model, self.config.train)
        if progress.step:
            load_optimiser(self.optimiser, run / CHECKPOINT)
        if self.config.machine.compile:
            compile_step(objective, self.config.train)
        self.objective = accelerator.prepare(objective)
        self.workers = loader_workers(self.config.machine, self.device)
        self.validation = Validation(batches.reader, self.config, accelerator, self.workers)
        self.metrics = Metrics(run, accelerator, progress.step, self.config.train.batch)
        self.unread: Tensor | None = None

    def update(self, parts: list[Batch]) -> None:
        """Queues one step. Nothing in here waits for a GPU, so the next batch is fetched while it works."""
        accelerator, train = self.accelerator, self.config.train
        entropy = np.random.SeedSequence([train.seed, 2, self.progress.step, accelerator.process_index])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        own = torch.stack([count(part.targets) for part in parts]).sum(dim=0)
        counts = accelerator.reduce(own.to(self.device, non_blocking=True), "sum")
        losses = torch.zeros(len(Losses._fields), device=self.device)
        for part in parts:
            moments, targets = to_device(part.moments, self.device), to_device(part.targets, self.device)
            with nullcontext() if part is parts[-1] else accelerator.no_sync(self.objective):
                terms = self.objective(of_any_size(moments), targets, counts)
                # Each term is a share of the update's loss. Processes average their gradients, so undo that.
                accelerator.backward(terms[0] * accelerator.num_processes)
            losses += terms.detach()
        norm = accelerator.clip_grad_norm_(self.model.parameters(), train.max_gradient_norm)
        self.unread = torch.cat([accelerator.reduce(losses, "sum"), norm[None]])
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.progress.step += 1

    def settle(self) -> None:
        """Waits for the last step and logs it. If it went wrong, the run ends before its weights can be saved."""
        if self.unread is not None:
            (*losses, norm), self.unread = self.unread.tolist(), None
            if not math.isfinite(losses[0] + norm):
                raise InputError(
                    f"The loss or its gradient is not finite at step {self.progress.step}, on scans "
                    f"{', '.join(map(str, self.batches.scenes(self.progress.step - 1)))}. The last checkpoint is kept. "
                    "Look at them with `tritemp show`, or start a run with a lower train.learning_rate."
                )
            self.metrics.add(losses)

    def any_process(self, asked: bool) -> bool:
        if self.accelerator.num_processes == 1:
            return asked
        return bool(self.accelerator.reduce(torch.tensor(int(asked), device=self.device), "sum"))

    def validate(self) -> dict[str, float]:
        with self.metrics.paused():
            scores = self.validation(self.model)
            if scores and scores["val_macro_f1"] >= self.progress.best_f1:
                self.progress.best_f1 = scores["val_macro_f1"]
                if self.accelerator.is_main_process:
                    save_weights(self.model, self.run / BEST, self.progress)
        return scores

    def save(self) -> None:
        """The checkpoint goes last: a kill before it repeats the steps, which write the other files again."""
        self.settle()
        if self.accelerator.is_main_process:
            with self.metrics.paused():
                save_weights(self.model, self.run / LAST, self.progress)
                save_checkpoint(self.model, self.optimiser, self.run / CHECKPOINT, self.progress)

    def fit(self, last_step: int) -> bool:
        """Trains up to `last_step`. Returns whether a signal stopped it."""
        train, machine, progress, total = self.config.train, self.config.machine, self.progress, len(self.batches)
        epoch, saved, stopped = self.batches.steps_per_epoch, time.monotonic(), False
        shown: dict[str, float] = {}
        updates = load(self.batches, range(progress.step, last_step), self.workers, self.device)
        quiet = not self.accelerator.is_main_process
        with (
            _stop_requests() as asked,
            progress_bar("train", "step", total=total, initial=progress.step, disable=quiet) as bar,
        ):
            for parts in self.metrics.timed(updates):
                self.settle()
                stopped = self.any_process(asked.is_set())
                rate = set_rate(self.optimiser, train, progress.step, total)
                self.update(parts)
                step = progress.step
                validating = step % (epoch * train.validate_every) == 0 or step == total
                ending = stopped or step == last_step
                if validating or ending or step % machine.log_every == 0:
                    self.settle()
                    values = self.metrics.summarise() | (self.validate() if validating else {})
                    self.metrics.write(step, {"epoch": step / epoch, "learning_rate": rate} | values)
                    shown |= {key: values[key] for key in ("loss", "samples_per_s", "val_macro_f1") if key in values}
                    bar.set_postfix(shown, refresh=False)
                if ending or time.monotonic() - saved >= 60 * machine.checkpoint_minutes:
                    self.save()
                    saved = time.monotonic()
                bar.update()
                if stopped:
                    break
        return stopped
