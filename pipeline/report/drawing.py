"""Pictures of views, clouds and scene graphs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import cycle

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ..core.arrays import Array
from ..core.graphs import Box, Relation, SceneGraph

PANEL = (640, 480)
MAX_NODES_IN_A_RING = 12
INK = "#1c2430"
FAINT = "#b9c0ca"
RED = "#d62728"
FAINT_RED = "#f0a3a4"
BLUE = "#1f6fb2"
COLOURS = ("#e69f00", "#0072b2", "#009e73", "#cc79a7", "#7b52ab", "#8c564b", "#17a2b8", "#6b8e23")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@lru_cache(maxsize=1024)
def tag(text: str, ink: str, fill: str, size: int) -> Image.Image:
    """Text on a plate. Drawing letters is slow, and a video repeats them."""
    _, _, width, _ = _font(size).getbbox(text)
    pad = size // 4
    image = Image.new("RGBA", (int(width) + 2 * pad, size + 2 * pad))
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((0, 0, image.width - 1, image.height - 1), pad, fill)
    draw.text((pad, image.height / 2), text, ink, _font(size), "lm")
    return image


class _Tags:
    """Puts each tag at the first of its places that is free, or else where it hides the least."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self.taken: list[tuple[int, int, int, int]] = []

    def _hidden(self, corners: tuple[int, int, int, int]) -> int:
        x0, y0, x1, y1 = corners
        return sum(max(0, min(x1, c) - max(x0, a)) * max(0, min(y1, d) - max(y0, b)) for a, b, c, d in self.taken)

    def put(self, plate: Image.Image, centres: Iterable[Sequence[float]]) -> None:
        places = []
        for x, y in centres:
            left = max(0, min(round(x - plate.width / 2), self.image.width - plate.width))
            top = max(0, min(round(y - plate.height / 2), self.image.height - plate.height))
            places.append((left, top, left + plate.width, top + plate.height))
            if not self._hidden(places[-1]):
                break
        self.taken.append(min(places, key=self._hidden))
        self.image.paste(plate, self.taken[-1][:2], plate)

    def title(self, text: str, size: int = 16) -> None:
        self.put(tag(text, INK, "white", size), [(0, self.image.height)])


def _places_at_box(plate: Image.Image, corners: Sequence[float]) -> Iterator[tuple[float, float]]:
    """Above it, below it, and then ever further down its sides."""
    x0, y0, x1, y1 = corners
    rows = [y0 - plate.height / 2, y1 + plate.height / 2, *(y0 + (row + 0.5) * plate.height for row in range(32))]
    return ((x, y) for y in rows for x in (x0 + plate.width / 2, x1 - plate.width / 2))


def colours_for(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(sorted(names), cycle(COLOURS)))


def draw_view(
    frame: Array,
    boxes: Mapping[str, Box | None],
    pixels: Array | None,
    title: str,
    captions: Mapping[str, str] | None = None,
    colours: Mapping[str, str] | None = None,
) -> Image.Image:
    """`captions` take the place of names."""
    image = ImageOps.contain(Image.fromarray(frame), PANEL, Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(image)
    for x, y in [] if pixels is None else (pixels[pixels[:, 2] > 0, :2] * image.size).tolist():
        draw.rectangle((x - 0.5, y - 0.5, x + 0.5, y + 0.5), "#ffe400")
    colours = colours_for(boxes) | dict(colours or {})
    placed = {name: np.multiply(box, image.size * 2).tolist() for name, box in sorted(boxes.items()) if box}
    for name, corners in placed.items():
        draw.rectangle(corners, outline=colours[name], width=2)
    tags = _Tags(image)
    tags.title(title)
    for name, corners in placed.items():
        plate = tag((captions or {}).get(name, name), "white", colours[name], 13)
        tags.put(plate, _places_at_box(plate, corners))
    return image


def draw_cloud(points_m: Array, colours: Array) -> Image.Image:
    """From above: x to the right and z downwards. Higher points cover lower ones."""
    low, high = np.percentile(points_m[:, [0, 2]], [0.5, 99.5], axis=0)
    scale = 0.94 * (np.array(PANEL) / np.maximum(high - low, 1e-3)).min()
    order = points_m[:, 1].argsort()
    cells = (((points_m[order][:, [0, 2]] - (low + high) / 2) * scale + np.array(PANEL) / 2) // 3).astype(int)
    canvas = np.full((PANEL[1] // 3, PANEL[0] // 3, 3), 255, np.uint8)
    inside = ((cells >= 0) & (cells < canvas.shape[1::-1])).all(axis=1)
    canvas[cells[inside, 1], cells[inside, 0]] = colours[order][inside]
    image = Image.fromarray(canvas).resize(PANEL, Image.Resampling.NEAREST)
    _Tags(image).title("cloud from above, {:.1f} x {:.1f} m".format(*(high - low)))
    return image


def _arrow(draw: ImageDraw.ImageDraw, start: Array, end: Array, colour: str) -> None:
    along = (end - start) / max(np.linalg.norm(end - start), 1)
    across = np.array([-along[1], along[0]])
    tip = start + 0.78 * (end - start)
    draw.line([*(start + 5 * across), *(end + 5 * across)], colour, 4)
    corners = [tip + 5 * across, tip - 26 * along + 16 * across, tip - 26 * along - 6 * across]
    draw.polygon([tuple(corner) for corner in corners], colour)


def _node_places(count: int) -> Array:
    """Clockwise around an ellipse. Many names would collide at its top and bottom, so they go down its two sides."""
    turns = (np.arange(count) + 0.25) / max(count, 1)
    across, up = np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)
    if count > MAX_NODES_IN_A_RING:
        right = (count + 1) // 2
        up = np.concatenate([np.linspace(1, -1, right), np.linspace(-1, 1, count - right)])
        across = np.where(np.arange(count) < right, 1, -1) * np.sqrt(1 - 0.75 * up**2)
    return np.column_stack([640 + 480 * across, 450 - 390 * up])


def draw_graph(
    graph: SceneGraph, title: str, quiet: str, truth: SceneGraph | None = None, nodes: Sequence[str] = ()
) -> Image.Image:
    """Against a `truth`, whatever differs from it is red. The `quiet` predicate is a bare line."""
    lines = Image.new("RGB", (2 * PANEL[0], 2 * PANEL[1]), "white")  # Halving it smooths them.
    draw = ImageDraw.Draw(lines)
    nodes = nodes or sorted(graph.entities)
    at = dict(zip(nodes, _node_places(len(nodes))))
    shown = graph.by_pair()
    true = (truth or graph).by_pair()
    labels = []
    for pair in sorted(shown.keys() | true.keys(), key=lambda pair: (shown.get(pair) != quiet, pair)):
        start, end = at[pair[0]], at[pair[1]]
        is_wrong = shown.get(pair) != true.get(pair)
        if {shown.get(pair), true.get(pair)} <= {quiet, None}:
            draw.line([*start, *end], FAINT_RED if is_wrong else FAINT, 3)
            continue
        colour = RED if is_wrong else BLUE
        _arrow(draw, start, end, colour)
        score = graph.scores.get(Relation(pair[0], shown.get(pair, ""), pair[1]))
        text = shown[pair] + ("" if score is None else f" {score:.2f}") if pair in shown else f"missed {true[pair]}"
        truly = f", truly {true[pair]}" if is_wrong and pair in shown and pair in true else ""
        labels.append((tag(text + truly, colour, "white", 13), start / 2, end / 2))
    tags = _Tags(lines.reduce(2))
    tags.title(title + f" (thin lines: {quiet})" * (quiet in shown.values()))
    for name, centre in at.items():
        tags.put(tag(name, *(("white", INK) if name in graph.entities else (INK, "#e8ebef")), 13), [centre / 2])
    for plate, start, end in labels:
        tags.put(plate, (start + share * (end - start) for share in (0.38, 0.5, 0.28, 0.6, 0.2, 0.7)))
    return tags.image


def draw_comparison(predicted: SceneGraph, truth: SceneGraph, quiet: str) -> list[Image.Image]:
    """Both must have the same names for people."""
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
