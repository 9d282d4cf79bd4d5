"""`tritemp report`: the tables, and one HTML page that needs nothing else."""

import base64
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from ..files import MANIFESTS, write_json, write_text
from ..manifest import class_of
from ..sources.cameras import Array
from ..sources.images import decode_photo
from ..tables import latex_text, terminal_text, write_csv
from ..train.run import read_metrics
from ..writing import publishing
from .drawing import draw_comparison, draw_view, renamed, sheet
from .evaluation import Evaluation
from .matching import box_array, overlaps
from .scores import EMPTY, Scores, block_of

TABLE, BY_TAKE, INPUTS, PAGE = "per_predicate.csv", "per_take.csv", "report_inputs.json", "report.html"
WORST_SCENES = 4
CURVES = {"loss": "Training loss", "val_macro_f1": "Validation F1, plain decoding", "samples_per_s": "Samples a second"}


def render(template: str, **values: Any) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=select_autoescape(["html.jinja"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["latex"] = latex_text
    return templates.get_template(template).render(values)


Spans = list[tuple[float, float]]


class Chart(NamedTuple):
    take: int
    length_s: float
    rows: list[tuple[str, Spans, Spans]]
    """For each predicate, the seconds from and to which it is true, and those in which it is predicted."""


def _chart(scores: Scores, take: int) -> Chart:
    scenes, confusion, timeline = scores.scenes[scores.span(take)], scores.confusion[scores.span(take)], scores.timeline

    def spans(holds: Array) -> Spans:
        runs = timeline.runs([scenes[index] for index in np.flatnonzero(holds)])
        return [(timeline.start_s(run[0]), timeline.end_s(run[-1])) for run in runs]

    true, predicted = (map(spans, confusion.sum(axis=axis).T) for axis in (2, 1))
    rows = zip(scores.labels[:-1], true, predicted)
    return Chart(take, timeline.end_s(scenes[-1]), list(rows))


def _curves(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    metrics = read_metrics(evaluation.saved.folder) if evaluation.saved else []
    for key, title in CURVES.items():
        if logged := [(row["step"], row[key]) for row in metrics if key in row]:
            last, top = metrics[-1]["step"], max(1e-9, *(value for _, value in logged))
            points = [(round(300 * step / last, 1), round(120 - 120 * value / top, 1)) for step, value in logged]
            yield {"title": title, "points": points, "top": top, "steps": last, "final": logged[-1][1]}


def detector_recall(evaluation: Evaluation) -> list[tuple[str, int, float, float | None]]:
    """For each class: its true entities, the share that was found, and the share of its boxes met with IoU 0.5."""
    true, found, boxed, met = (Counter[str]() for _ in range(4))
    for scene, graph in evaluation.truth.items():
        guess, renaming = evaluation.predicted.get(scene, EMPTY), evaluation.scores.renamings[scene]
        true.update(map(class_of, graph.entities))
        found.update(map(class_of, renaming.values()))
        if evaluation.origin:
            boxed.update(class_of(name) for name, box in graph.entities.items() if box)
            fits = overlaps(box_array(guess, list(renaming)), box_array(graph, list(renaming.values()))).diagonal()
            met.update(class_of(name) for name, fit in zip(renaming.values(), fits) if fit >= 0.5)
    classes = [name for name in evaluation.manifest.classes if true[name]]
    return [(c, true[c], found[c] / true[c], met[c] / boxed[c] if boxed[c] else None) for c in classes]


def _worst_scenes(evaluation: Evaluation) -> Iterator[tuple[str, int, str]]:
    """At most one from each block of time, since neighbours look alike."""
    scores, cache = evaluation.scores, evaluation.cache
    errors = scores.confusion.sum(axis=(1, 2)) - scores.confusion.trace(axis1=1, axis2=2)
    ranked = sorted((count, scene) for count, scene in zip(errors.tolist(), scores.scenes) if count)
    by_block = {block_of(scene, scores.timeline): (count, scene) for count, scene in ranked}
    for count, scene in sorted(by_block.values(), reverse=True)[:WORST_SCENES]:
        predicted = renamed(evaluation.predicted.get(scene, EMPTY), scores.renamings[scene])
        panels = draw_comparison(predicted, evaluation.truth[scene])
        if cache and evaluation.origin and scene.scan < cache.index.takes.get(scene.take, 0):
            frame = decode_photo(cache.frame(scene, evaluation.origin.view))
            panels.insert(0, draw_view(frame, predicted.entities, None, "predicted boxes"))
        sheet(panels, len(panels)).save(picture := BytesIO(), "JPEG", quality=85)
        yield str(scene), count, base64.b64encode(picture.getvalue()).decode()


def write_report(evaluation: Evaluation, out: Path) -> str:
    """Returns the same figures as text for the terminal."""
    scores, cautions, facts = evaluation.scores, evaluation.cautions(), evaluation.facts()
    by_take = {take: scores.table(take) for take in evaluation.takes}
    published = (
        pd.read_csv(MANIFESTS / "published.csv", index_col=0) if evaluation.is_published_test else pd.DataFrame()
    )
    page = render(
        "report.html.jinja",
        evaluation=evaluation,
        cautions=cautions,
        facts=facts,
        rows=evaluation.table.astype(object).where(evaluation.table.notna(), None).to_dict("records"),
        by_take={take: table.f1.tolist() for take, table in by_take.items()},
        published={method: column.dropna().to_dict() for method, column in published.items()},
        confusion=scores.confusion.sum(axis=0).tolist(),
        timelines=[_chart(scores, take) for take in evaluation.takes],
        curves=list(_curves(evaluation)),
        recall=detector_recall(evaluation),
        worst=list(_worst_scenes(evaluation)),
    )
    with publishing(out, "report", [TABLE, BY_TAKE, INPUTS, PAGE]) as draft:
        write_csv(draft / TABLE, evaluation.table)
        write_csv(draft / BY_TAKE, pd.concat(by_take, names=["take", None]).reset_index("take"))
        write_json(draft / INPUTS, evaluation.inputs())
        write_text(draft / PAGE, page)
    return "\n".join([terminal_text(evaluation.table), "", *facts, *cautions, f"Wrote {out / TABLE} and {out / PAGE}."])
