"""`tritemp compare`: one table over runs and prediction files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..config import override
from ..errors import InputError, some
from ..files import digest, owning, write_text
from ..manifest import Manifest, Split, load_manifest
from ..predict.saved import SavedModel
from ..tables import terminal_text, write_csv
from .evaluation import Evaluation, evaluate_file, evaluate_run
from .matching import Rule, can_match_boxes
from .page import render
from .scores import Interval

CSV, LATEX = "compare.csv", "compare.tex"


def _method(evaluation: Evaluation) -> str:
    """The same for runs that differ in their seed alone."""
    if evaluation.saved is None:
        return evaluation.name
    record = evaluation.saved.record
    config = override(record.config, {"train.seed": 0, "model.text": ""}).model_dump(exclude={"name", "machine"})
    config["precision"] = record.config.machine.precision
    return digest(config, record.text_model, record.substitutes, record.cache_fingerprint, str(record.initialised_from))


def _row(name: str, seeds: Sequence[Evaluation], first: Sequence[Evaluation]) -> dict[str, object]:
    labels, f1 = seeds[0].scores.rows, np.array([seed.scores.f1() for seed in seeds])
    row: dict[str, object] = {"method": name, "runs": len(seeds)}
    row |= {measure: np.mean([seed.table[measure].iloc[-2] for seed in seeds]) for measure in ("precision", "recall")}
    row |= {labels[-2]: f1[:, -2].mean(), "spread": f1[:, -2].std(ddof=1) if len(seeds) > 1 else np.nan}
    ours, theirs = (np.mean([e.scores.resampled_f1()[:, -2] for e in group], axis=0) for group in (seeds, first))
    difference = (
        f1[:, -2].mean() - np.mean([evaluation.scores.macro_f1 for evaluation in first]),
        *Interval.of(ours - theirs),
    )
    row[labels[-1]] = f1[:, -1].mean()
    row |= zip(("difference", "difference_low", "difference_high"), [np.nan] * 3 if seeds is first else difference)
    return row | {f"f1_{label}": value for label, value in zip(labels[:-3], f1.mean(axis=0))}


def write_comparison(methods: Mapping[str, Sequence[Evaluation]], out: Path, rule: Rule | None = None) -> str:
    """Differences are from the first method. Returns the table as text for the terminal."""
    evaluations, first = [seed for seeds in methods.values() for seed in seeds], next(iter(methods.values()))
    rule = rule or ("boxes" if all(can_match_boxes(e.predicted, e.truth) for e in evaluations) else "best")
    truths = [{scene: graph.relations for scene, graph in evaluation.truth.items()} for evaluation in evaluations]
    for evaluation, truth in zip(evaluations, truths):
        if truth != truths[0] or evaluation.manifest.vocabulary != first[0].manifest.vocabulary:
            raise InputError(f"{evaluation.name} and {first[0].name} are not scored on the same scans and labels.")
        evaluation.rule = rule
    table = pd.DataFrame([_row(name, seeds, first) for name, seeds in methods.items()])
    cautions = list(dict.fromkeys(caution for evaluation in evaluations for caution in evaluation.cautions()))
    cautions.append(f"Takes {first[0].takes}, people matched by {rule}. Spread is the standard deviation over seeds.")
    simulated, macro = any(evaluation.simulated for evaluation in evaluations), first[0].scores.rows[-2]
    texts = [
        " + ".join(sorted({(e.origin.text_model or "none") if e.origin else "" for e in m})) for m in methods.values()
    ]
    latex = render(
        "compare.tex.jinja", rows=table.to_dict("records"), macro=macro, cautions=cautions, simulated=simulated
    )
    with owning(out, "comparison", [CSV, LATEX]):
        write_csv(out / CSV, table.assign(match=rule, simulated=simulated, language_model=texts))
        write_text(out / LATEX, latex)
    shown = terminal_text(table.loc[:, :"difference_high"])
    return "\n".join([shown, "", *cautions, f"Wrote {out / CSV} and {out / LATEX}."])


def compare(
    sources: Sequence[Path],
    out: Path,
    split: Split | None = None,
    labels: Path | None = None,
    rule: Rule | None = None,
    cache: Path | None = None,
    manifest: Manifest | None = None,
) -> str:
    """`sources` are run folders and prediction files. Files are scored against `labels`, or else a run's cache."""
    if missing := [source for source in sources if not source.exists()]:
        raise InputError(f"There is no run or prediction file {some(missing)}.")
    sources = list({source.resolve(): source for source in sources}.values())
    runs = {source: SavedModel(source, cache) for source in sources if source.is_dir()}
    truth = cache or next((saved.cache.path for saved in runs.values()), None)
    if truth is None and labels is None:
        raise InputError("Prediction files need --labels to be scored against.")
    methods: dict[str, list[Evaluation]] = {}
    for source in sources:
        if source in runs:
            evaluation = evaluate_run(runs[source], split)
        else:
            evaluation = evaluate_file(source, labels, manifest or load_manifest(), cache_path=truth)
        methods.setdefault(_method(evaluation), []).append(evaluation)
    return write_comparison({seeds[0].name: seeds for seeds in methods.values()}, out, rule)
