"""`tritemp show`: one scan of the cache."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..cache.reader import Cache
from ..cache.stages import POINTS, Kind, Stage
from ..core.errors import InputError
from ..core.files import replacing
from ..core.graphs import SceneGraph
from ..core.takes import ScanId
from ..predict.from_cache import predict_one
from ..runs.saved import SavedModel
from ..scoring.mistakes import predicted_names
from ..scoring.scores import score
from .drawing import draw_cloud, draw_comparison, draw_graph, draw_view, sheet


def _views(cache: Cache, model: SavedModel | None) -> tuple[int, ...]:
    return model.views if model else cache.index.prepare.views


def describe_scan(cache: Cache, scan: ScanId, model: SavedModel | None = None) -> dict[str, Any]:
    """The true graph, and a model's under "predicted". Boxes are in the first view's source pixels."""
    view = _views(cache, model)[0]
    truth = cache.graph(scan, view)
    size = cache.photo_px(scan, view) * 2

    def plain(graph: SceneGraph) -> dict[str, Any]:
        boxes = {name: box and np.multiply(box, size).round(2).tolist() for name, box in graph.entities.items()}
        return {"entities": boxes, "relations": graph.relations}

    found = plain(truth) | {"bounds_m": None}
    if cache.index.has_points:
        cache.require([POINTS])
        points_m = cache.cloud(scan).points_m
        found["bounds_m"] = [points_m.min(0).tolist(), points_m.max(0).tolist()] if len(points_m) else None
    return found | ({"predicted": plain(predict_one(model, cache, scan))} if model else {})


def _true_panels(cache: Cache, scan: ScanId, views: tuple[int, ...], names: Mapping[str, str]) -> Iterator[Image.Image]:
    title = f"simulated {scan}" if cache.manifest.simulated else str(scan)
    for view in views:
        pixels = cache.read(Stage(Kind.PROJECTIONS, view), "pixels", scan) if cache.index.has_points else None
        boxes = cache.graph(scan, view).renamed(names).entities
        yield draw_view(cache.frame(scan, view), boxes, pixels, f"{title}, view {view}")
    cloud = cache.cloud(scan) if cache.index.has_points else None
    if cloud and len(cloud.points_m):
        yield draw_cloud(*cloud)


def draw_scan(cache: Cache, scan: ScanId, model: SavedModel | None = None) -> Image.Image:
    """With a model, people have the names that it gives them."""
    views, quiet = _views(cache, model), cache.manifest.quiet
    cache.require(cache.index.input_stages(views))
    truth = cache.graph(scan, views[0])
    if model is None:
        graph = draw_graph(truth, "true" if truth.entities else "no labels", quiet)
        return sheet([*_true_panels(cache, scan, views, {}), graph], 2)
    predicted = predict_one(model, cache, scan)
    names = predicted_names(truth, score({scan: predicted}, {scan: truth}, cache.manifest).renamings[scan])
    if truth.entities:
        graphs = draw_comparison(predicted, truth.renamed(names), quiet)
    else:
        graphs = [draw_graph(predicted, "predicted", quiet)]
    found = draw_view(cache.frame(scan, views[0]), predicted.entities, None, "predicted boxes")
    return sheet([*_true_panels(cache, scan, views, names), found, *graphs], 3)


def _signature(picture: Image.Image) -> str:
    """An editor may keep it, but then the pixels no longer fit it."""
    return f"Drawn by tritemp show: {hashlib.sha256(picture.tobytes()).hexdigest()[:16]}"


def _is_ours(path: Path) -> bool:
    try:
        with Image.open(path) as picture:
            signature = _signature(picture)
            return picture.info.get("comment") in (signature, signature.encode())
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
            signature = _signature(stored)
            notes = PngInfo()
        notes.add_text("comment", signature)
        picture.save(partial, pnginfo=notes, comment=signature)
