"""`tritemp report`: the tables, and one HTML page that needs nothing else."""

import base64
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.arrays import Array
from ..core.files import write_json, write_text
from ..core.manifest import class_of
from ..core.tables import terminal_text, write_csv
from ..core.takes import Take
from ..core.writing import publishing
from ..runs.record import read_metrics
from ..scoring.matching import box_array, overlaps
from ..scoring.scores import EMPTY, Scores, period_of
from .drawing import draw_comparison, draw_view, renamed, sheet
from .evaluation import Evaluation
from .templating import render

TABLE = "per_predicate.csv"
BY_TAKE = "per_take.csv"
INPUTS = "report_inputs.json"
PAGE = "report.html"
WORST_SCANS = 4
CURVES = {"loss": "Training loss", "val_macro_f1": "Validation F1, plain decoding", "samples_per_s": "Samples a second"}


Spans = list[tuple[float, float]]


class Chart(NamedTuple):
    take: Take
    length_s: float
    unit: str
    rows: list[tuple[str, Spans, Spans]]
    """For each predicate, the seconds from and to which it is true, and those in which it is predicted."""


def _chart(scores: Scores, take: Take) -> Chart:
    scans = scores.scans[scores.span(take)]
    confusion = scores.confusion[scores.span(take)]
    timeline = scores.timeline

    def spans(holds: Array) -> Spans:
        sequences = timeline.events([scans[index] for index in np.flatnonzero(holds)])
        return [(timeline.start_s(own[0]), timeline.end_s(own[-1])) for own in sequences]

    true, predicted = (map(spans, confusion.sum(axis=axis).T) for axis in (2, 1))
    rows = zip(scores.predicates, true, predicted)
    return Chart(take, timeline.end_s(scans[-1]), "rows" if timeline.counts_rows(take) else "s", list(rows))


def _curves(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    metrics = read_metrics(evaluation.model.folder) if evaluation.model else []
    for key, title in CURVES.items():
        if logged := [(row["step"], row[key]) for row in metrics if key in row]:
            last = metrics[-1]["step"]
            top = max(1e-9, *(value for _, value in logged))
            points = [(round(300 * step / last, 1), round(120 - 120 * value / top, 1)) for step, value in logged]
            yield {"title": title, "points": points, "top": top, "steps": last, "final": logged[-1][1]}


def detector_recall(evaluation: Evaluation) -> list[tuple[str, int, float, float | None]]:
    """For each class: its true entities, the share that was found, and the share of its boxes met with IoU 0.5."""
    true, found, boxed, met = (Counter[str]() for _ in range(4))
    for scan, graph in evaluation.truth.items():
        guess = evaluation.predicted.get(scan, EMPTY)
        renaming = evaluation.scores.renamings[scan]
        true.update(map(class_of, graph.entities))
        found.update(map(class_of, renaming.values()))
        if evaluation.origin:
            boxed.update(class_of(name) for name, box in graph.entities.items() if box)
            fits = overlaps(box_array(guess, list(renaming)), box_array(graph, list(renaming.values()))).diagonal()
            met.update(class_of(name) for name, fit in zip(renaming.values(), fits) if fit >= 0.5)
    classes = [name for name in evaluation.manifest.classes if true[name]]
    return [(c, true[c], found[c] / true[c], met[c] / boxed[c] if boxed[c] else None) for c in classes]


def _worst_scans(evaluation: Evaluation) -> Iterator[tuple[str, int, str]]:
    """At most one from each period of time, since neighbours look alike."""
    scores, cache = evaluation.scores, evaluation.cache
    errors = scores.confusion.sum(axis=(1, 2)) - scores.confusion.trace(axis1=1, axis2=2)
    ranked = sorted((count, scan) for count, scan in zip(errors.tolist(), scores.scans) if count)
    by_period = {period_of(scan, scores.timeline): (count, scan) for count, scan in ranked}
    for count, scan in sorted(by_period.values(), reverse=True)[:WORST_SCANS]:
        predicted = renamed(evaluation.predicted.get(scan, EMPTY), scores.renamings[scan], evaluation.manifest)
        panels = draw_comparison(predicted, evaluation.truth[scan], evaluation.manifest.quiet)
        if cache and evaluation.origin and cache.holds(scan):
            frame = cache.frame(scan, evaluation.origin.view)
            panels.insert(0, draw_view(frame, predicted.entities, None, "predicted boxes"))
        picture = BytesIO()
        sheet(panels, len(panels)).save(picture, "JPEG", quality=85)
        yield str(scan), count, base64.b64encode(picture.getvalue()).decode()


def write_report(evaluation: Evaluation, out: Path) -> str:
    """Returns the same figures as text for the terminal."""
    scores = evaluation.scores
    cautions = evaluation.cautions()
    facts = evaluation.facts()
    by_take = {take: scores.table(take) for take in evaluation.takes}
    published = evaluation.published()
    apart = {f"per_predicate{suffix}.csv": other.table for suffix, other in evaluation.apart.items()}
    page = render(
        "report.html.jinja",
        evaluation=evaluation,
        cautions=cautions,
        facts=facts,
        rows=evaluation.table.astype(object).where(evaluation.table.notna(), None).to_dict("records"),
        by_take={take: table.f1.tolist() for take, table in by_take.items()},
        published={method: column.dropna().to_dict() for method, column in published.table.items()}
        if published
        else {},
        confusion=scores.confusion.sum(axis=0).tolist(),
        timelines=[_chart(scores, take) for take in evaluation.takes],
        curves=list(_curves(evaluation)),
        recall=detector_recall(evaluation),
        worst=list(_worst_scans(evaluation)),
    )
    with publishing(out, "report", [TABLE, *apart, BY_TAKE, INPUTS, PAGE]) as draft:
        for name, table in ({TABLE: evaluation.table} | apart).items():
            write_csv(draft / name, table)
        write_csv(draft / BY_TAKE, pd.concat(by_take, names=["take", None]).reset_index("take"))
        write_json(draft / INPUTS, evaluation.inputs())
        write_text(draft / PAGE, page)
    return "\n".join([terminal_text(evaluation.table), "", *facts, *cautions, f"Wrote {out / TABLE} and {out / PAGE}."])
