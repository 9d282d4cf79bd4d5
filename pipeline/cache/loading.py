"""Loads items in background processes, ahead of the device that uses them."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from ..allowance import allowed_cpus, reuse_freed_memory
from ..config import MachineSettings
from ..errors import InputError

Item = TypeVar("Item")
Tensors = TypeVar("Tensors", bound=tuple[torch.Tensor, ...])


class _Guarded(Dataset[Any]):
    """Hands over a user's error as a value: raised in a worker, it would come back wrapped in a traceback."""

    def __init__(self, items: Dataset[Any]) -> None:
        self.items = items

    def __getitem__(self, index: int) -> Any:
        try:
            return self.items[index]
        except InputError as error:
            return error


def _start_worker(_: int) -> None:
    os.setpgid(0, 0)  # Ctrl-C then reaches the trainer alone, which finishes its step and saves.
    cv2.setNumThreads(0)
    reuse_freed_memory()


def loader_workers(machine: MachineSettings, device: torch.device) -> int:
    """By default none on a CPU, whose cores the model needs; on a GPU, that GPU's share of the cores."""
    if machine.loader_workers != "auto":
        return machine.loader_workers
    cores = allowed_cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if device.type == "cuda" else 0
    return max(0, min(12, cores - 1))


def load(items: Dataset[Item], order: Sequence[int], workers: int, device: torch.device) -> Iterator[Item]:
    loader = DataLoader(
        _Guarded(items),
        batch_size=None,
        sampler=order,
        num_workers=min(workers, len(order)),
        pin_memory=device.type == "cuda",
        worker_init_fn=_start_worker,
        generator=torch.Generator(),
    )
    for item in loader:
        if isinstance(item, InputError):
            raise item
        yield item


def to_device(tensors: Tensors, device: torch.device) -> Tensors:
    return type(tensors)(*(tensor.to(device, non_blocking=True) for tensor in tensors))
