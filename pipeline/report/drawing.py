"""Pictures of views, clouds and scene graphs."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import cycle

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ..core.arrays import Array
from ..core.graphs import Box, SceneGraph
from ..core.manifest import Manifest, is_staff
from ..scoring.matching import Renaming

PANEL = (640, 480)
INK = "#1c2430"
FAINT = "#b9c0ca"
RED = "#d62728"
BLUE = "#1f6fb2"
COLOURS = ("#e69f00", "#0072b2", "#009e73", "#cc79a7", "#7b52ab", "#8c564b", "#17a2b8", "#6b8e23")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _tag(
    draw: ImageDraw.ImageDraw, at: tuple[float, float], text: str, ink: str, fill: str, size: int, anchor: str
) -> None:
    left, top, right, bottom = draw.textbbox(at, text, _font(size), anchor)
    pad = size // 4
    draw.rounded_rectangle((left - pad, top - pad, right + pad, bottom + pad), pad, fill)
    draw.text(at, text, ink, _font(size), anchor)


def _titled(image: Image.Image, title: str) -> Image.Image:
    _tag(ImageDraw.Draw(image), (10, image.height - 10), title, INK, "white", 16, "ld")
    return image


def draw_view(frame: Array, boxes: Mapping[str, Box | None], pixels: Array | None, title: str) -> Image.Image:
    image = ImageOps.contain(Image.fromarray(frame), PANEL, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    for x, y in [] if pixels is None else (pixels[pixels[:, 2] > 0, :2] * image.size).tolist():
        draw.rectangle((x - 0.5, y - 0.5, x + 0.5, y + 0.5), "#ffe400")
    colours = dict(zip(sorted(boxes), cycle(COLOURS)))
    placed = {name: np.multiply(box, image.size * 2).tolist() for name, box in boxes.items() if box}
    for name, corners in placed.items():
        draw.rectangle(corners, outline=colours[name], width=2)
    for name, (x0, y0, _, y1) in placed.items():
        # People's tags go at their feet, clear of the furniture's.
        at = x0 + 3, min(y1 + 12, image.height - 4) if is_staff(name) else max(y0 - 3, 13)
        _tag(draw, at, name, "white", colours[name], 11, "ls")
    return _titled(image, title)


def draw_cloud(points_m: Array, colours: Array) -> Image.Image:
    """From above: x to the right and z downwards. Higher points cover lower ones."""
    low, high = np.percentile(points_m[:, [0, 2]], [0.5, 99.5], axis=0)
    scale = 0.94 * (np.array(PANEL) / np.maximum(high - low, 1e-3)).min()
    order = points_m[:, 1].argsort()
    cells = (((points_m[order][:, [0, 2]] - (low + high) / 2) * scale + np.array(PANEL) / 2) // 3).astype(int)
    canvas = np.full((PANEL[1] // 3, PANEL[0] // 3, 3), 255, np.uint8)
    inside = ((cells >= 0) & (cells < canvas.shape[1::-1])).all(axis=1)
    canvas[cells[inside, 1], cells[inside, 0]] = colours[order][inside]
    title = "cloud from above, {:.1f} x {:.1f} m".format(*(high - low))
    return _titled(Image.fromarray(canvas).resize(PANEL, Image.Resampling.NEAREST), title)


def renamed(predicted: SceneGraph, renaming: Renaming, manifest: Manifest) -> SceneGraph:
    """The prediction under the true entities' names. One that stands for none of them gets a question mark."""
    mark = "" if manifest.rules.related_only else "?"  # Such labels do not say who else is there.
    names = {name: renaming.get(name, name + mark) for name in predicted.entities}
    relations = tuple(r._replace(subject=names[r.subject], object=names[r.object]) for r in predicted.relations)
    return SceneGraph({names[name]: box for name, box in predicted.entities.items()}, relations)


def _arrow(draw: ImageDraw.ImageDraw, start: Array, end: Array, colour: str) -> None:
    along = (end - start) / max(np.linalg.norm(end - start), 1)
    across = np.array([-along[1], along[0]])
    tip = start + 0.78 * (end - start)
    draw.line([*(start + 5 * across), *(end + 5 * across)], colour, 4)
    corners = [tip + 5 * across, tip - 26 * along + 16 * across, tip - 26 * along - 6 * across]
    draw.polygon([tuple(corner) for corner in corners], colour)


def draw_graph(
    graph: SceneGraph, title: str, quiet: str, truth: SceneGraph | None = None, nodes: Sequence[str] = ()
) -> Image.Image:
    """Against a `truth`, whatever differs from it is red. The `quiet` predicate is a bare line."""
    image = Image.new("RGB", (2 * PANEL[0], 2 * PANEL[1]), "white")
    draw = ImageDraw.Draw(image)
    nodes = nodes or sorted(graph.entities)
    angles = {name: 2 * math.pi * (number + 0.25) / len(nodes) for number, name in enumerate(nodes)}
    at = {name: np.array([640 + 480 * math.sin(angle), 450 - 390 * math.cos(angle)]) for name, angle in angles.items()}
    shown = graph.by_pair()
    true = (truth or graph).by_pair()
    labels = []
    for pair in sorted(shown.keys() | true.keys(), key=lambda pair: (shown.get(pair) != quiet, pair)):
        start = at[pair[0]]
        end = at[pair[1]]
        wrong = shown.get(pair) != true.get(pair)
        if shown.get(pair) == quiet and not wrong:
            draw.line([*start, *end], FAINT, 3)
        else:
            _arrow(draw, start, end, RED if wrong else BLUE)
            labels.append(
                (start + 0.38 * (end - start), shown.get(pair) or f"missed {true[pair]}", RED if wrong else BLUE)
            )
    for (x, y), text, colour in labels:
        _tag(draw, (x, y), text, colour, "white", 26, "mm")
    for name, (x, y) in at.items():
        _tag(draw, (x, y), name, *(("white", INK) if name in graph.entities else (INK, "#e8ebef")), 26, "mm")
    return _titled(image.reduce(2), title + f" (grey lines: {quiet})" * (quiet in shown.values()))


def draw_comparison(predicted: SceneGraph, truth: SceneGraph, quiet: str) -> list[Image.Image]:
    """`predicted` must be `renamed`."""
    nodes = sorted({*predicted.entities, *truth.entities})
    return [
        draw_graph(truth, "true", quiet, nodes=nodes),
        draw_graph(predicted, "predicted, errors in red", quiet, truth, nodes),
    ]


def sheet(panels: Sequence[Image.Image], columns: int) -> Image.Image:
    image = Image.new("RGB", (columns * PANEL[0], math.ceil(len(panels) / columns) * PANEL[1]), "white")
    for number, panel in enumerate(panels):
        image.paste(panel, (number % columns * PANEL[0], number // columns * PANEL[1]))
    return image
