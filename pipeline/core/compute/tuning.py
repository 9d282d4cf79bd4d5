"""Chooses how the network runs, and trusts a faster path only once it has given the plain one's results."""

import gc
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, Literal

import torch
from torch import Tensor

from ....model.fusion import fused
from ..errors import first_line, warn
from .hardware import Hardware
from .replay import Replayer

Function = Callable[..., Any]
Arguments = tuple[Any, ...]
Measure = Callable[[Function, Arguments], Mapping[str, Tensor]]
"""Runs a function on the inputs, and names the results that two paths must agree on."""

MIN_CALLS_TO_REPLAY = 200
MIN_SCANS_TO_COMPILE = 25_000
TOLERANCE = 0.05
"""Of each result's length. All paths round alike in the network's forward pass, so sound ones come far closer."""
MAX_COMPARED = 2**20


class ExecutionPath(Enum):
    PLAIN = "plain"
    COMPILED = "compiled"
    REPLAYED = "replayed"
    COMPILED_AND_REPLAYED = "compiled and replayed"


class Mismatch(Exception):
    pass


def paths_to_try(setting: bool | Literal["auto"], hardware: Hardware, calls: int, scans: int) -> list[ExecutionPath]:
    """For work of so many `calls`, which read so many `scans` in all. The fastest comes first."""
    if not hardware.is_gpu:
        return [ExecutionPath.COMPILED] if setting is True else []
    if setting is True or (setting == "auto" and scans >= MIN_SCANS_TO_COMPILE):
        return [ExecutionPath.COMPILED_AND_REPLAYED, ExecutionPath.REPLAYED]
    return [ExecutionPath.REPLAYED] if setting == "auto" and calls >= MIN_CALLS_TO_REPLAY else []


def _sampled(results: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies on the host, of evenly spread values. The step is odd, so that it does not keep to a few channels."""
    steps = {name: values.numel() // MAX_COMPARED | 1 for name, values in results.items()}
    return {name: values.flatten()[:: steps[name]].to("cpu", copy=True).double() for name, values in results.items()}


def _largest_difference(found: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> float:
    differences = [0.0]
    for name, values in expected.items():
        difference = float((found[name] - values).norm() / values.norm().clamp(min=1e-12))
        if not difference <= TOLERANCE:  # Also if it is NaN.
            size = f"{difference:.0%} from the plain path's" if difference < torch.inf else "not finite"
            raise Mismatch(f"{name} came out {size}")
        differences.append(difference)
    return max(differences)


class Tuned:
    """A function of tensors, and the path on which it runs."""

    def __init__(self, function: Function) -> None:
        self.plain = function
        self.path = ExecutionPath.PLAIN
        self._function = function
        self._difference = 0.0

    def describe(self) -> str:
        check = "" if self.path is ExecutionPath.PLAIN else f", within {self._difference:.2%} of the plain path"
        return f"{self.path.value}{check}"

    def choose(self, paths: list[ExecutionPath], examples: list[Arguments], measure: Measure) -> None:
        """Takes the first of the `paths` that is right on all `examples`: one for each size, the largest first."""
        if not paths:
            return
        # First, so that the plain path's memory is free again before any recording takes its own.
        expected = [_sampled(measure(self.plain, inputs)) for inputs in examples]
        if not all(values.isfinite().all() for results in expected for values in results.values()):
            return  # There is nothing to compare with, and the fault is not a path's.
        for path, fallback in zip(paths, [*paths[1:], ExecutionPath.PLAIN]):
            try:
                self._function = self._build(path, examples)
                found = (_sampled(measure(self._function, inputs)) for inputs in examples)
                self._difference = max(map(_largest_difference, found, expected))
                self.path = path
                return
            except Exception as error:  # Compilers and drivers raise all kinds.
                self._explain(path, error, fallback)
            self.reset()

    def _build(self, path: ExecutionPath, examples: list[Arguments]) -> Function:
        function = self.plain if path is ExecutionPath.REPLAYED else fused()(self.plain)
        return function if path is ExecutionPath.COMPILED else Replayer(function, examples)

    def _explain(self, path: ExecutionPath, error: Exception, fallback: ExecutionPath) -> None:
        cause = error if isinstance(error, Mismatch) else f"{type(error).__name__}: {first_line(error)}"
        onwards = "Going on plainly" if fallback is ExecutionPath.PLAIN else "Going on without compiling"
        warn(f"The {path.value} path failed ({cause}). {onwards}; nothing is lost.")

    def reset(self) -> None:
        """Returns to the plain path, and frees the memory of any recordings."""
        self.path, self._function = ExecutionPath.PLAIN, self.plain
        gc.collect()
        torch.cuda.empty_cache()

    def run[Result](self, work: Callable[[Function], Result], failure: type[Exception] = Exception) -> Result:
        """Gives the function to `work`. If that fails on a faster path, it is done again from the start, plainly."""
        if self.path is not ExecutionPath.PLAIN:
            try:
                return work(self._function)
            except failure as error:
                self._explain(self.path, error, ExecutionPath.PLAIN)
            self.reset()
        return work(self.plain)

    def __call__(self, *inputs: Any) -> Any:
        return self.run(lambda function: function(*inputs))
