"""`tritemp show`: one scene of the cache."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..cache.index import FRAMES, POINTS, PROJECTIONS, TARGETS, of_view
from ..cache.reader import Cache
from ..cache.targets import GraphArrays, to_graph
from ..errors import InputError
from ..files import replacing
from ..graphs import SceneGraph, SceneId
from ..predict.saved import SavedModel
from ..sources.images import decode_photo
from .drawing import draw_cloud, draw_comparison, draw_graph, draw_view, renamed, sheet
from .scores import score


def _true_graph(cache: Cache, scene: SceneId, view: int) -> SceneGraph:
    cache.require([stage := of_view(TARGETS, view)])
    return to_graph(GraphArrays(*(cache.read(stage, name, scene) for name in GraphArrays._fields)), cache.manifest)


def _predicted_graph(saved: SavedModel, scene: SceneId) -> SceneGraph:
    return saved.predict(saved.cache.manifest.split_of(scene.take) or "test")[scene]


def describe_scene(cache: Cache, scene: SceneId, saved: SavedModel | None = None) -> dict[str, Any]:
    """The true graph, and a model's under "predicted". Boxes are in the first view's source pixels."""
    cache.require([POINTS])
    points_m, view = cache.cloud(scene)[0], (saved.config.model if saved else cache.index.config.prepare).views[0]
    size = cache.index.source_px[scene.take][view] * 2

    def plain(graph: SceneGraph) -> dict[str, Any]:
        boxes = {name: box and np.multiply(box, size).round(2).tolist() for name, box in graph.entities.items()}
        return {"entities": boxes, "relations": graph.relations}

    found = plain(_true_graph(cache, scene, view)) | {"bounds_m": [points_m.min(0).tolist(), points_m.max(0).tolist()]}
    return found | ({"predicted": plain(_predicted_graph(saved, scene))} if saved else {})


def draw_scene(cache: Cache, scene: SceneId, saved: SavedModel | None = None) -> Image.Image:
    views = (saved.config.model if saved else cache.index.config.prepare).views
    cache.require([POINTS, *(of_view(stage, view) for stage in (FRAMES, PROJECTIONS) for view in views)])
    truths = [_true_graph(cache, scene, view) for view in views]
    frames = [decode_photo(cache.frame(scene, view)) for view in views]
    title = f"{'simulated ' * cache.manifest.simulated}{scene}"
    panels = [
        draw_view(
            frame, truth.entities, cache.read(of_view(PROJECTIONS, view), "pixels", scene), f"{title}, view {view}"
        )
        for view, frame, truth in zip(views, frames, truths)
    ]
    panels.append(draw_cloud(*cache.cloud(scene)))
    if saved is None:
        return sheet([*panels, draw_graph(truths[0], "true" if truths[0].entities else "no labels")], 2)
    predicted, graphs = _predicted_graph(saved, scene), []
    if truths[0].entities:
        predicted = renamed(predicted, score({scene: predicted}, {scene: truths[0]}, cache.manifest).renamings[scene])
        graphs = draw_comparison(predicted, truths[0])
    found = draw_view(frames[0], predicted.entities, None, "predicted boxes")
    return sheet([*panels, found, *(graphs or [draw_graph(predicted, "predicted")])], 3)


def save_picture(picture: Image.Image, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--out {path} must end in .png or .jpg.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        picture.save(partial)
