"""Scoring from Python."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from .errors import warn
from .manifest import load_manifest, parse_split
from .predict.saved import SavedModel
from .report.evaluation import Evaluation, evaluate_file, evaluate_run
from .report.matching import Rule
from .report.page import write_report

if TYPE_CHECKING:
    from ..model.network import Parts


def _table(evaluation: Evaluation, out: str | Path | None) -> pd.DataFrame:
    warn(*evaluation.cautions())
    if out is not None:
        write_report(evaluation, Path(out))
    return evaluation.table.set_index("predicate")


def evaluate(
    run: str | Path,
    split: str | None = None,
    match: Rule | None = None,
    out: str | Path | None = None,
    cache: str | Path | None = None,
    parts: "Parts | None" = None,
) -> pd.DataFrame:
    """A run's `per_predicate.csv`, indexed by predicate. With `out`, the whole report is written there."""
    saved = SavedModel(Path(run), Path(cache) if cache else None, parts)
    return _table(evaluate_run(saved, parse_split(split) if split else None, match), out)


def score(
    predictions: str | Path,
    labels: str | Path,
    match: Rule | None = None,
    out: str | Path | None = None,
    manifest: str | Path | None = None,
) -> pd.DataFrame:
    """The same table for any method's official-format file. Does not import torch."""
    vocabulary = load_manifest(Path(manifest) if manifest else None)
    return _table(evaluate_file(Path(predictions), Path(labels), vocabulary, match), out)
