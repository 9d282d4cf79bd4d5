"""`tritemp show --take`: an MP4 of the views, the graph and a moving timeline."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..core.errors import InputError
from ..core.files import replacing
from ..core.graphs import Graphs, SceneGraph
from ..core.progress import progress_bar
from ..core.takes import ScanId
from ..scoring.scores import EMPTY
from ..sources.video import keeping_videos_open
from .axis import clock, ticks
from .drawing import BLUE, FAINT, INK, RED, colours_for, draw_graph, draw_view, sheet, tag
from .footage import Footage
from .timelines import segments

ROW_PX, LEFT_PX, MARGIN_PX, AXIS_PX = 18, 130, 30, 30
ENCODER = {"preset": "veryfast", "crf": "23"}
SIGNATURE = "Drawn by tritemp show: {} scans"


def _captions(graph: SceneGraph, quiet: str) -> dict[str, str]:
    actions: dict[str, list[str]] = {}
    for subject, predicate, _ in graph.relations:
        if predicate != quiet:
            actions.setdefault(subject, []).append(predicate)
    return {name: f"{name}: {', '.join(dict.fromkeys(own))}" for name, own in actions.items()}


class _Painter:
    def __init__(self, footage: Footage) -> None:
        self.footage = footage
        self.quiet = footage.manifest.quiet
        self.truth: Graphs = footage.truth.get(footage.views[0], {})
        self.graphs = self.truth if footage.predicted is None else footage.predicted
        self.start_s, self.end_s = footage.timeline.start_s(footage.scans[0]), footage.timeline.end_s(footage.scans[-1])
        self.nodes = sorted({name for scan in footage.scans for name in self.graphs.get(scan, EMPTY).entities})
        """They keep their places and colours throughout."""
        self.colours = colours_for(self.nodes)
        self.strip: Image.Image | None = None

    def _x(self, time_s: float, width: int) -> float:
        return LEFT_PX + (time_s - self.start_s) / (self.end_s - self.start_s) * (width - LEFT_PX - MARGIN_PX)

    def _draw_strip(self, width: int) -> Image.Image:
        footage = self.footage
        predicates = [name for name in footage.manifest.predicates if name != self.quiet]
        expected = {scan: self.truth.get(scan, self.graphs.get(scan, EMPTY)) for scan in footage.scans}
        found = segments(footage.scans, expected, self.graphs, predicates, footage.timeline)
        rows = {name: own for name, own in found.items() if own}
        bottom = ROW_PX * len(rows) + 4
        strip = Image.new("RGB", (width, bottom + AXIS_PX), "white")
        draw = ImageDraw.Draw(strip)
        for time_s in ticks(self.start_s, self.end_s):
            x, plate = round(self._x(time_s, width)), tag(clock(time_s), INK, "white", 13)
            draw.line((x, 0, x, bottom + 4), FAINT)
            strip.paste(plate, (x - plate.width // 2, bottom + 5), plate)
        for row, (name, own) in enumerate(rows.items()):
            top, plate = 4 + ROW_PX * row, tag(name, INK, "white", 12)
            strip.paste(plate, (LEFT_PX - plate.width - 6, top), plate)
            for start_s, end_s, true, predicted in own:
                corners = self._x(start_s, width), top + 2, self._x(end_s, width), top + ROW_PX - 3
                draw.rectangle(corners, BLUE if true == predicted else RED)
        return strip

    def _panels(self, scan: ScanId) -> Iterator[Image.Image]:
        footage = self.footage
        graph, true = self.graphs.get(scan, EMPTY), self.truth.get(scan)
        is_predicted = footage.predicted is not None
        for view in footage.views:
            labelled = footage.truth.get(view, {}).get(scan, EMPTY)
            is_own = is_predicted and view == footage.views[0] and any(graph.entities.values())
            boxes = graph.entities if is_own else labelled.entities
            source = ", predicted boxes" if is_own else ", true boxes" * any(boxes.values())
            title = f"{'simulated ' * footage.manifest.simulated}view {view}{source}"
            yield draw_view(footage.frame(scan, view), boxes, None, title, _captions(graph, self.quiet), self.colours)
        kind = "predicted" + ", errors in red" * bool(true) if is_predicted else "true" if true else "no labels"
        title = f"{scan} at {clock(footage.timeline.start_s(scan))}, {kind}"
        nodes = [*self.nodes, *sorted((true or EMPTY).entities.keys() - self.nodes)]
        yield draw_graph(graph, title, self.quiet, true, nodes)

    def paint(self, scan: ScanId) -> Image.Image:
        panels = list(self._panels(scan))
        top = sheet(panels, 2 if len(panels) == 4 else min(3, len(panels)))
        self.strip = self.strip or self._draw_strip(top.width)
        picture = Image.new("RGB", (top.width, 2 * math.ceil((top.height + self.strip.height) / 2)), "white")
        picture.paste(top)
        picture.paste(self.strip, (0, top.height))
        timeline = self.footage.timeline
        x = self._x((timeline.start_s(scan) + timeline.end_s(scan)) / 2, top.width)
        ImageDraw.Draw(picture).line((x, top.height, x, picture.height - AXIS_PX + 4), INK, 2)
        return picture


def require_writable(path: Path) -> None:
    """An editor may keep the signature, but a cut video no longer has that many frames."""
    import av

    if path.suffix.lower() != ".mp4":
        raise InputError(f"--out {path} must end in .mp4.")
    if not path.exists():
        return
    with suppress(av.FFmpegError, OSError, IndexError), av.open(f"file:{path}", format="mp4") as container:
        if container.metadata.get("comment") == SIGNATURE.format(container.streams.video[0].frames):
            return
    raise InputError(f"{path} is not a video as `show` drew it, and would be lost. Name another --out.")


def write_video(footage: Footage, path: Path, scans_per_s: float) -> None:
    """H.264 with its index at the front, which browsers play as it loads."""
    import av

    painter = _Painter(footage)
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        keeping_videos_open(),
        replacing(path) as partial,
        av.open(f"file:{partial}", "w", "mp4", {"movflags": "faststart"}) as container,
    ):
        container.metadata["comment"] = SIGNATURE.format(len(footage.scans))
        stream = container.add_stream("libx264", Fraction(scans_per_s).limit_denominator(1000), ENCODER)
        stream.codec_context.thread_type = "FRAME"  # It then encodes while the next picture is drawn.
        for scan in progress_bar("draw", "scan", footage.scans):
            picture = painter.paint(scan)
            if scan == footage.scans[0]:
                stream.codec_context.width, stream.codec_context.height = picture.size
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture))))
        container.mux(stream.encode())
