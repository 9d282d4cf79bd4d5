"""CUDA graphs: a function's kernels are recorded once for each size of input, and then launched as one."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .transfer import map_tensors, tensors_in


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: tuple[Any, ...]
    outputs: Any


def _sizes(inputs: tuple[Any, ...]) -> tuple[object, ...]:
    return tuple((tensor.shape, tensor.dtype) for tensor in tensors_in(inputs))


@contextmanager
def _forbidding_waits() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):  # That this mode may miss some.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


class Replayer:
    """Calls `function`, or replays it for inputs of the sizes in `examples`.

    The recordings share their working memory, so give the largest example first.
    """

    def __init__(self, function: Callable[..., Any], examples: list[tuple[Any, ...]]) -> None:
        self.function = function
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                for inputs in examples:
                    self._rehearse(inputs)
                self.recordings = {_sizes(inputs): self._record(inputs) for inputs in examples}
        finally:
            torch.cuda.synchronize()

    def _rehearse(self, inputs: tuple[Any, ...]) -> None:
        self.function(*inputs)  # Libraries compile and allocate on their first call, which cannot be recorded.
        with _forbidding_waits():  # Nor can a wait for the GPU. Finding one now spares a recording that breaks off.
            self.function(*inputs)

    def _record(self, example: tuple[Any, ...]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        inputs = map_tensors(torch.zeros_like, example)
        try:
            # In the default mode, a call to CUDA from any other thread, such as NCCL's, would spoil the recording.
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                outputs = self.function(*inputs)
        except RuntimeError:
            # A recording that breaks off can leave the random generator unusable outside one.
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            generator.graphsafe_set_state(generator.clone_state())
            raise
        return _Recording(graph, inputs, outputs)

    def __call__(self, *inputs: Any) -> Any:
        recording = self.recordings.get(_sizes(inputs))
        if recording is None:
            return self.function(*inputs)
        map_tensors(Tensor.copy_, recording.inputs, inputs)
        recording.graph.replay()
        return map_tensors(Tensor.clone, recording.outputs)  # The next replay overwrites them.
