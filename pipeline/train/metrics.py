"""The metrics log: losses, throughput and the share of time spent waiting for data."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from accelerate import Accelerator

from ...model.losses import Losses
from ..files import write_text
from .run import METRICS, read_metrics

Item = TypeVar("Item")


class Metrics:
    def __init__(self, run: Path, accelerator: Accelerator, first_step: int, batch: int) -> None:
        """Forgets what was logged after `first_step`, since those steps are about to be taken again."""
        self.path, self.accelerator, self.batch = run / METRICS, accelerator, batch
        self.losses: list[list[float]] = []
        self.waited = 0.0
        self.started = self.since = time.perf_counter()
        if accelerator.is_main_process:
            write_text(self.path, "".join(f"{json.dumps(r)}\n" for r in read_metrics(run) if r["step"] <= first_step))

    def timed(self, items: Iterable[Item]) -> Iterator[Item]:
        asked = time.perf_counter()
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

    def summarise(self) -> dict[str, float]:
        """The means since the last call."""
        now, names = time.perf_counter(), ("loss", *(f"loss_{name}" for name in Losses._fields[1:]))
        values, seconds = dict(zip(names, np.mean(self.losses, axis=0).tolist())), now - self.since
        values |= {"samples_per_s": len(self.losses) * self.batch / seconds, "data_wait": self.waited / seconds}
        if self.accelerator.device.type == "cuda":
            values["peak_gpu_gib"] = torch.cuda.max_memory_allocated() / 2**30
        self.losses, self.waited, self.since = [], 0.0, now
        return values

    def write(self, step: int, values: dict[str, float]) -> None:
        if self.accelerator.is_main_process:
            values = values | {"elapsed_s": time.perf_counter() - self.started}
            with self.path.open("a") as file:
                file.write(json.dumps({"step": step} | {k: round(v, 10) for k, v in values.items()}) + "\n")
            self.accelerator.log(values, step=step)
