"""The metrics log: losses, throughput and the share of time spent waiting for data."""

import json
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from accelerate import Accelerator
from torch import Tensor

from ...model.losses import Losses
from ..files import write_text
from .run import METRICS, read_metrics

Item = TypeVar("Item")


class Metrics:
    def __init__(self, run: Path, accelerator: Accelerator, first_step: int, batch: int) -> None:
        """Forgets what was logged after `first_step`, since those steps are about to be taken again."""
        self.path, self.accelerator, self.batch = run / METRICS, accelerator, batch
        self.losses: list[Tensor] = []
        self.waited = self.worked = 0.0
        if accelerator.is_main_process:
            write_text(self.path, "".join(f"{json.dumps(r)}\n" for r in read_metrics(run) if r["step"] <= first_step))

    def timed(self, items: Iterable[Item]) -> Iterator[Item]:
        asked = time.perf_counter()
        for item in items:
            self.arrived = time.perf_counter()
            self.waited += self.arrived - asked
            yield item
            asked = time.perf_counter()

    def add(self, losses: Tensor) -> None:
        self.losses.append(losses)
        self.worked += time.perf_counter() - self.arrived

    def summarise(self) -> dict[str, float]:
        """The means since the last call. Time spent on validation and saving is not counted."""
        steps, seconds = len(self.losses), self.waited + self.worked
        means = (sum(self.losses[1:], self.losses[0]) / steps).tolist()
        values = dict(zip(("loss", *(f"loss_{name}" for name in Losses._fields[1:])), means))
        values |= {"samples_per_s": steps * self.batch / seconds, "data_wait": self.waited / seconds}
        self.losses, self.waited, self.worked = [], 0.0, 0.0
        return values

    def write(self, step: int, values: dict[str, float]) -> None:
        if self.accelerator.is_main_process:
            with self.path.open("a") as file:
                file.write(json.dumps({"step": step} | {k: round(v, 10) for k, v in values.items()}) + "\n")
            self.accelerator.log(values, step=step)
