"""The metrics log: losses, throughput and the share of time spent waiting for data."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator

from ...model.losses import Losses
from ..core.files import write_text
from ..runs.record import METRICS, read_metrics

HEADLINE = ("loss", "samples_per_s", "val_macro_f1")


class Metrics:
    def __init__(self, run: Path, accelerator: Accelerator, first_step: int, batch: int) -> None:
        """Forgets what was logged after `first_step`, since those steps are about to be taken again."""
        self.run = run
        self.accelerator = accelerator
        self.batch = batch
        self.losses: list[list[float]] = []
        self.headline: dict[str, float] = {}
        self.waited = 0.0
        self.started = self.since = time.perf_counter()
        self._rewrite([row for row in read_metrics(run) if row["step"] <= first_step])

    def _rewrite(self, rows: list[dict[str, float]]) -> None:
        if self.accelerator.is_main_process:
            write_text(self.run / METRICS, "".join(f"{json.dumps(row)}\n" for row in rows))

    def timed[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        asked = self.since = time.perf_counter()
        for item in items:
            self.waited += time.perf_counter() - asked
            yield item
            asked = time.perf_counter()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps validation and saving out of the rate."""
        before = time.perf_counter()
        yield
        self.since += time.perf_counter() - before

    def add(self, losses: list[float]) -> None:
        self.losses.append(losses)

    def _summarise(self) -> dict[str, float]:
        """The means since the last call."""
        now = time.perf_counter()
        means = zip(Losses._fields, np.mean(self.losses, axis=0).tolist())
        values = {"loss" if name == "total" else f"loss_{name}": mean for name, mean in means}
        seconds = now - self.since
        values |= {"samples_per_s": len(self.losses) * self.batch / seconds, "data_wait": self.waited / seconds}
        if self.accelerator.device.type == "cuda":
            values["peak_gpu_gib"] = torch.cuda.max_memory_allocated() / 2**30
        self.losses = []
        self.waited = 0.0
        self.since = now
        return values

    def _publish(self, step: int, values: dict[str, float]) -> dict[str, float]:
        values = values | {"elapsed_s": time.perf_counter() - self.started}
        self.headline |= {name: values[name] for name in HEADLINE if name in values}
        self.accelerator.log(values, step=step)
        return {"step": step} | {name: round(value, 10) for name, value in values.items()}

    def write(self, step: int, values: dict[str, float]) -> None:
        """Adds a row, if any step has been taken since the last."""
        if self.losses:
            row = self._publish(step, values | self._summarise())
            if self.accelerator.is_main_process:
                with (self.run / METRICS).open("a") as file:
                    file.write(json.dumps(row) + "\n")

    def amend(self, step: int, values: dict[str, float]) -> None:
        """Adds to the row of a step."""
        added = self._publish(step, values)
        self._rewrite([row | added if row["step"] == step else row for row in read_metrics(self.run)])
