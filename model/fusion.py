"""The parts of the network that `torch.compile` may turn into single kernels.

They are the passes over the largest tensors, where a GPU waits for its memory. Each compiles in seconds, for any batch
and picture size. None of them sums over an axis, so each rounds exactly as it does uncompiled. That is what lets the
two be compared: DETR's weights can turn one changed bit into a different gradient.
"""

import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, cast

import torch
from torch import Tensor

MAX_VARIANTS = 256
_OPTIONS = {"emulate_precision_casts": True, "compile_threads": 1}
_thread = threading.local()


@contextmanager
def fused() -> Iterator[None]:
    """Within this, `fusable` functions run compiled."""
    _thread.is_fusing = True
    try:
        with torch.compiler.config.patch(recompile_limit=MAX_VARIANTS):  # type: ignore[attr-defined]
            yield
    finally:
        _thread.is_fusing = False


def _call_with_fixed_channels(function: Callable[..., Any], *tensors: Tensor | None) -> Any:
    for tensor in tensors:
        if tensor is not None:
            operator.index(tensor.shape[-1])  # Makes the last axis a constant. Dividing by a variable is slow.
    return function(*tensors)


@cache
def _compiler() -> Callable[..., Any]:
    return torch.compile(_call_with_fixed_channels, fullgraph=True, dynamic=True, options=dict(_OPTIONS))


def fusable[Function: Callable[..., Any]](function: Function) -> Function:
    """Marks a function of tensors, through which no gradient passes."""

    @wraps(function)
    @torch.no_grad()
    def call(*tensors: Tensor | None) -> Any:
        if not getattr(_thread, "is_fusing", False):
            return function(*tensors)
        return _compiler()(function, *(tensor if tensor is None else tensor.detach() for tensor in tensors))

    return cast(Function, call)
