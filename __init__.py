"""TriTemp-OR: scene graphs of an operating room. docs/python.md describes these names, which load on first use."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .model.backbone import Backbone as Backbone
    from .model.backbone import ParameterGroups as ParameterGroups
    from .model.network import Parts as Parts
    from .pipeline.api import ablate as ablate
    from .pipeline.api import cache_features as cache_features
    from .pipeline.api import compare as compare
    from .pipeline.api import embed_text as embed_text
    from .pipeline.api import evaluate as evaluate
    from .pipeline.api import export as export
    from .pipeline.api import init as init
    from .pipeline.api import load_network as load_network
    from .pipeline.api import prepare as prepare
    from .pipeline.api import score as score
    from .pipeline.api import summary as summary
    from .pipeline.api import train as train
    from .pipeline.cache.dataset import SceneDataset as SceneDataset
    from .pipeline.core.errors import InputError as InputError
    from .pipeline.core.graphs import Relation as Relation
    from .pipeline.core.graphs import SceneGraph as SceneGraph
    from .pipeline.predict.stream import Predictor as Predictor

# PyTorch's threads spin for milliseconds while they wait for each other, which takes the core from the very thread that
# they wait for if anything else is running. Fewer spins than these would slow an idle machine down.
# OpenMP reads this once, when PyTorch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "450")

_HOMES = {
    "Backbone": ".model.backbone",
    "ParameterGroups": ".model.backbone",
    "Parts": ".model.network",
    "ablate": ".pipeline.api",
    "cache_features": ".pipeline.api",
    "compare": ".pipeline.api",
    "embed_text": ".pipeline.api",
    "evaluate": ".pipeline.api",
    "export": ".pipeline.api",
    "init": ".pipeline.api",
    "load_network": ".pipeline.api",
    "prepare": ".pipeline.api",
    "score": ".pipeline.api",
    "summary": ".pipeline.api",
    "train": ".pipeline.api",
    "SceneDataset": ".pipeline.cache.dataset",
    "InputError": ".pipeline.core.errors",
    "Relation": ".pipeline.core.graphs",
    "SceneGraph": ".pipeline.core.graphs",
    "Predictor": ".pipeline.predict.stream",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
