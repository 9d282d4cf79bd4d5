"""`tritemp report`: the tables, and one HTML page that needs nothing else."""

import base64
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..core.files import write_json, write_text
from ..core.manifest import class_of
from ..core.tables import terminal_text, write_csv
from ..core.takes import ScanId, Take
from ..core.writing import publishing
from ..runs.record import read_metrics
from ..scoring.matching import box_array, overlaps
from ..scoring.mistakes import Mistake
from ..scoring.scores import EMPTY, Scores, period_of
from .drawing import draw_comparison, draw_view, sheet
from .evaluation import Evaluation
from .templating import render
from .timelines import Segment, segments

TABLE = "per_predicate.csv"
BY_TAKE = "per_take.csv"
INPUTS = "report_inputs.json"
PAGE = "report.html"
ERRORS = "errors.csv"
WEAK_F1 = 0.85
WORST_SCANS = 2
"""Of each weak predicate."""
CURVES = {"loss": "Training loss", "val_macro_f1": "Validation F1, plain decoding", "samples_per_s": "Samples a second"}


class Chart(NamedTuple):
    take: Take
    start_s: float
    end_s: float
    counts_rows: bool
    rows: dict[str, list[Segment]]


class WorstScan(NamedTuple):
    scan: ScanId
    mistakes: list[Mistake]
    jpeg: str
    """In base 64."""


def _chart(evaluation: Evaluation, take: Take) -> Chart:
    scores, timeline = evaluation.scores, evaluation.timeline
    scans = scores.scans[scores.span(take)]
    truth = {scan: evaluation.true_graph(scan) for scan in scans}
    rows = segments(scans, truth, evaluation.predicted, scores.predicates, timeline)
    return Chart(take, timeline.start_s(scans[0]), timeline.end_s(scans[-1]), timeline.counts_rows(take), rows)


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


def _picture(evaluation: Evaluation, scan: ScanId) -> str:
    predicted, cache = evaluation.predicted.get(scan, EMPTY), evaluation.cache
    panels = draw_comparison(predicted, evaluation.true_graph(scan), evaluation.manifest.quiet)
    if cache and evaluation.origin and cache.holds(scan):
        panels.insert(
            0, draw_view(cache.frame(scan, evaluation.origin.view), predicted.entities, None, "predicted boxes")
        )
    picture = BytesIO()
    sheet(panels, len(panels)).save(picture, "JPEG", quality=80)
    return base64.b64encode(picture.getvalue()).decode()


def _worst_scans(evaluation: Evaluation, predicate: str) -> Iterator[WorstScan]:
    """At most one from each period of time, since neighbours look alike."""
    wrong = {
        scan: [own for own in mistakes if predicate in (own.truth, own.prediction)]
        for scan, mistakes in evaluation.mistakes.items()
    }

    def badness(scan: ScanId) -> tuple[int, float]:
        return len(wrong[scan]), max(own.score or 0 for own in wrong[scan])

    by_period = {period_of(scan, evaluation.timeline): scan for scan in sorted(filter(wrong.get, wrong), key=badness)}
    for scan in sorted(by_period.values(), key=badness, reverse=True)[:WORST_SCANS]:
        yield WorstScan(scan, wrong[scan], _picture(evaluation, scan))


def _weak_predicates(scores: Scores) -> dict[str, float]:
    """With their F1, from the worst. That one counts however good it is, unless it has no mistake."""
    tally = scores.tally()
    f1 = zip(tally.f1().predicates.tolist(), scores.predicates, tally.true)
    ranked = sorted((own, name) for own, name, pairs in f1 if pairs and own < 1)
    return {name: own for place, (own, name) in enumerate(ranked) if own < WEAK_F1 or not place}


def _errors(evaluation: Evaluation) -> pd.DataFrame:
    rows = [(str(scan), *mistake) for scan, mistakes in evaluation.mistakes.items() for mistake in mistakes]
    return pd.DataFrame(rows, columns=["scan", *Mistake._fields]).astype({"score": float}).round(3)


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
        timelines=[_chart(evaluation, take) for take in evaluation.takes],
        curves=list(_curves(evaluation)),
        recall=detector_recall(evaluation),
        worst=[(name, f1, list(_worst_scans(evaluation, name))) for name, f1 in _weak_predicates(scores).items()],
    )
    with publishing(out, "report", [TABLE, *apart, BY_TAKE, ERRORS, INPUTS, PAGE]) as draft:
        for name, table in ({TABLE: evaluation.table} | apart).items():
            write_csv(draft / name, table)
        write_csv(draft / BY_TAKE, pd.concat(by_take, names=["take", None]).reset_index("take"))
        write_csv(draft / ERRORS, _errors(evaluation))
        write_json(draft / INPUTS, evaluation.inputs())
        write_text(draft / PAGE, page)
    return "\n".join([terminal_text(evaluation.table), "", *facts, *cautions, f"Wrote {out / TABLE} and {out / PAGE}."])
