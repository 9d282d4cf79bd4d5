"""TriTemp-OR: scene graphs of an operating room. docs/python.md describes these names, which load on first use."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .model.network import Parts as Parts
    from .pipeline.api import evaluate as evaluate
    from .pipeline.api import score as score
    from .pipeline.cache.dataset import SceneDataset as SceneDataset
    from .pipeline.errors import InputError as InputError
    from .pipeline.graphs import Relation as Relation
    from .pipeline.graphs import SceneGraph as SceneGraph
    from .pipeline.predict.stream import Predictor as Predictor
    from .pipeline.train.start import train as train

# PyTorch's threads spin for milliseconds while they wait for each other, which takes the core from the very thread that
# they wait for if anything else is running. Fewer spins than these would slow an idle machine down.
# OpenMP reads this once, when PyTorch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "450")

_HOMES = {
    "InputError": ".pipeline.errors",
    "Parts": ".model.network",
    "Predictor": ".pipeline.predict.stream",
    "Relation": ".pipeline.graphs",
    "SceneDataset": ".pipeline.cache.dataset",
    "SceneGraph": ".pipeline.graphs",
    "evaluate": ".pipeline.api",
    "score": ".pipeline.api",
    "train": ".pipeline.train.start",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
