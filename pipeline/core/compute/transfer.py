"""Moves tensors to and from a GPU without making the host wait for the work that is queued on it.

A nest is a tensor, or lists, tuples and named tuples of them to any depth.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor


def tensors_in(nest: object) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, list | tuple):
        for member in nest:
            yield from tensors_in(member)


def map_tensors[Nest](change: Callable[..., Tensor], nest: Nest, *others: Nest) -> Nest:
    """`change` gets each tensor of `nest`, with those at the same place in the `others`."""
    changed: Any = nest
    if isinstance(nest, Tensor):
        changed = change(nest, *others)
    elif isinstance(nest, list | tuple):
        members = [map_tensors(change, *alike) for alike in zip(nest, *others)]
        changed = getattr(nest, "_make", type(nest))(members)
    return changed  # type: ignore[no-any-return]


def size_in_bytes(nest: object) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(nest))


@cache
def _upload_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def upload[Nest](nest: Nest, device: torch.device) -> Nest:
    """The copy has a stream of its own, so it runs beside the step before."""
    if device.type == "cpu":
        return nest
    copying = _upload_stream(device)
    computing = torch.cuda.current_stream(device)
    with torch.cuda.stream(copying):
        nest = map_tensors(lambda tensor: tensor.to(device, non_blocking=True), nest)
    computing.wait_stream(copying)
    for tensor in tensors_in(nest):
        tensor.record_stream(computing)  # Or the next copy could take its memory while the step still reads it.
    return nest


class Download[Nest]:
    """Results on their way to the host. Reading a GPU's tensor directly would wait for all later work too."""

    def __init__(self, nest: Nest) -> None:
        self._nest = map_tensors(lambda tensor: tensor.to("cpu", non_blocking=True), nest)
        gpus = [tensor.device for tensor in tensors_in(nest) if tensor.is_cuda]
        self._arrival = torch.cuda.current_stream(gpus[0]).record_event() if gpus else None

    def wait(self) -> Nest:
        if self._arrival is not None:
            self._arrival.synchronize()
        return self._nest
