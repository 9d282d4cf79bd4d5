"""`tritemp show`: one scene of the cache."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..cache.index import FRAMES, POINTS, PROJECTIONS, of_view
from ..cache.reader import Cache
from ..errors import InputError
from ..files import replacing
from ..graphs import SceneGraph, SceneId
from ..predict.saved import SavedModel
from ..sources.images import decode_photo
from .drawing import draw_cloud, draw_comparison, draw_graph, draw_view, renamed, sheet
from .scores import score


def _predicted_graph(saved: SavedModel, scene: SceneId) -> SceneGraph:
    return saved.predict_and_keep(saved.cache.manifest.split_of(scene.take) or "test")[scene]


def describe_scene(cache: Cache, scene: SceneId, saved: SavedModel | None = None) -> dict[str, Any]:
    """The true graph, and a model's under "predicted". Boxes are in the first view's source pixels."""
    cache.require([POINTS])
    points_m, view = cache.cloud(scene)[0], (saved.config.model if saved else cache.index.config.prepare).views[0]
    size = cache.index.source_px[scene.take][view] * 2

    def plain(graph: SceneGraph) -> dict[str, Any]:
        boxes = {name: box and np.multiply(box, size).round(2).tolist() for name, box in graph.entities.items()}
        return {"entities": boxes, "relations": graph.relations}

    found = plain(cache.graph(scene, view)) | {"bounds_m": [points_m.min(0).tolist(), points_m.max(0).tolist()]}
    return found | ({"predicted": plain(_predicted_graph(saved, scene))} if saved else {})


def draw_scene(cache: Cache, scene: SceneId, saved: SavedModel | None = None) -> Image.Image:
    views = (saved.config.model if saved else cache.index.config.prepare).views
    cache.require([POINTS, *(of_view(stage, view) for stage in (FRAMES, PROJECTIONS) for view in views)])
    truths = [cache.graph(scene, view) for view in views]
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


def _signature(picture: Image.Image) -> str:
    """An editor may keep it, but then the pixels no longer fit it."""
    return f"Drawn by tritemp show: {hashlib.sha256(picture.tobytes()).hexdigest()[:16]}"


def _is_ours(path: Path) -> bool:
    try:
        with Image.open(path) as picture:
            return picture.info.get("comment") in (signature := _signature(picture), signature.encode())
    except (OSError, Image.DecompressionBombError):
        return False


def save_picture(picture: Image.Image, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--out {path} must end in .png or .jpg.")
    if path.exists() and not _is_ours(path):
        raise InputError(f"{path} is not a picture as `show` drew it, and would be lost. Name another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        picture.save(partial)
        with Image.open(partial) as stored:  # A JPEG's pixels are not quite those that were drawn.
            signature, notes = _signature(stored), PngInfo()
        notes.add_text("comment", signature)
        picture.save(partial, pnginfo=notes, comment=signature)
