"""Not in the paper: a running mean of the weights, which is validated and kept in place of the last step's.

Its memory grows with the run (Karras et al., 2024), so one setting suits runs of any length, and it needs no warm-up.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class WeightAverage:
    def __init__(self, model: nn.Module, age: float) -> None:
        """`age` is the mean age of what it holds, as a share of the steps so far. At 0 it holds nothing."""
        trained = {name: parameter.detach() for name, parameter in model.named_parameters() if parameter.requires_grad}
        statistics = {
            name: values
            for name, values in model.named_buffers()
            if getattr(model.get_submodule(name.rpartition(".")[0]), "track_running_stats", False)
            and values.is_floating_point()
        }
        self.age = age
        self.latest = trained | statistics if age else {}
        self.means = {name: values.clone() for name, values in self.latest.items()}

    def add(self, step: int) -> None:
        """After that step, counted from 1."""
        if self.means:
            kept = (1 - 1 / step) ** (1 / self.age - 1)
            torch._foreach_lerp_(list(self.means.values()), list(self.latest.values()), 1 - kept)

    def _swap(self) -> None:
        """In place, since a CUDA graph holds the weights' addresses."""
        for name, mean in self.means.items():
            latest = self.latest[name].clone()
            self.latest[name].copy_(mean)
            mean.copy_(latest)

    @contextmanager
    def in_model(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()
