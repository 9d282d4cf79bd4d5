"""The training loop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor, nn

from ...model.losses import Criterion, count
from ...model.network import TriTempOR
from ...model.tensors import Moments, Targets
from ..allowance import reuse_freed_memory
from ..cache.loading import load, loader_workers, to_device
from ..errors import InputError
from ..hardware import autocast, compile_in_place
from ..progress import progress_bar
from .batches import Batch, TrainingBatches
from .checkpoints import Progress, load_optimiser, save_checkpoint, save_weights
from .metrics import Metrics
from .optimiser import build_optimiser, set_rate
from .run import BEST, CHECKPOINT, LAST
from .validation import Validation


class Objective(nn.Module):
    """The network, the matching and the losses: one graph of fixed shapes."""

    def __init__(self, model: TriTempOR, criterion: Criterion, precision: str) -> None:
        super().__init__()
        self.model, self.criterion, self.precision = model, criterion, precision

    def forward(self, moments: Moments, targets: Targets, counts: Tensor) -> Tensor:
        with autocast(counts.device, self.precision):
            outputs = self.model(moments)
        return torch.stack(self.criterion(outputs, targets, counts))


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a request to stop after the step."""
    asked = threading.Event()
    signals = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in signals}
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
            compile_in_place(objective, self.device)
        self.objective = accelerator.prepare(objective)
        self.workers = loader_workers(self.config.machine, self.device)
        self.validation = Validation(batches.reader, self.config, accelerator, self.workers)
        self.metrics = Metrics(run, accelerator, progress.step, self.config.train.batch)

    def update(self, parts: list[Batch], stop_asked: bool) -> tuple[Tensor, bool]:
        """Takes one step. Returns the losses of the whole update, and whether any process was asked to stop."""
        accelerator, train = self.accelerator, self.config.train
        entropy = np.random.SeedSequence([train.seed, 2, self.progress.step, accelerator.process_index])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        own = torch.stack([count(part.targets) for part in parts]).sum(dim=0)
        shared = accelerator.reduce(torch.cat([own, torch.tensor([stop_asked])]).to(self.device), "sum")
        losses = torch.zeros(4, device=self.device)
        for part in parts:
            with nullcontext() if part is parts[-1] else accelerator.no_sync(self.objective):
                terms = self.objective(
                    to_device(part.moments, self.device), to_device(part.targets, self.device), shared[:3]
                )
                # Each term is a share of the update's loss. Processes average their gradients, so undo that.
                accelerator.backward(terms[0] * accelerator.num_processes)
            losses += terms.detach()
        norm = accelerator.clip_grad_norm_(self.model.parameters(), train.max_gradient_norm)
        losses = accelerator.reduce(losses, "sum")
        if not (losses[0] + norm).isfinite():
            scenes = ", ".join(gather_object([scene for part in parts for scene in part.scenes]))
            raise InputError(
                f"The loss or its gradient is not finite at step {self.progress.step + 1}, on scans {scenes}. The last "
                "checkpoint is kept. Look at them with `tritemp show`, or start a run with a lower train.learning_rate."
            )
        self.optimiser.step()
        self.optimiser.zero_grad()
        return losses, bool(shared[3])

    def validate(self) -> dict[str, float]:
        scores = self.validation(self.model)
        if scores and scores["val_macro_f1"] >= self.progress.best_f1:
            self.progress.best_f1 = scores["val_macro_f1"]
            if self.accelerator.is_main_process:
                save_weights(self.model, self.run / BEST, self.progress)
        return scores

    def save(self) -> None:
        """The checkpoint goes last: a kill before it repeats the steps, which write the other files again."""
        if self.accelerator.is_main_process:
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
                rate = set_rate(self.optimiser, train, progress.step, total)
                losses, stopped = self.update(parts, asked.is_set())
                self.metrics.add(losses)
                step = progress.step = progress.step + 1
                validating = step % (epoch * train.validate_every) == 0 or step == total
                ending = stopped or step == last_step
                if validating or ending or step % machine.log_every == 0:
                    values = self.metrics.summarise() | (self.validate() if validating else {})
                    self.metrics.write(step, {"epoch": step / epoch, "learning_rate": rate} | values)
                    shown |= {key: values[key] for key in ("loss", "samples_per_s", "val_macro_f1") if key in values}
                    bar.set_postfix(shown, refresh=False)
                if validating or ending or time.monotonic() - saved >= 60 * machine.checkpoint_minutes:
                    self.save()
                    saved = time.monotonic()
                bar.update()
                if stopped:
                    break
        return stopped
