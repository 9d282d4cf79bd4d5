"""`tritemp compare`: one table over runs and prediction files."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, some
from ..files import digest, write_json, write_text
from ..manifest import Manifest, Split, load_manifest
from ..predict.saved import SavedModel
from ..tables import terminal_text, write_csv
from ..writing import publishing
from .evaluation import Evaluation, evaluate_file, evaluate_run
from .matching import Rule
from .page import render
from .scores import Interval

CSV, INPUTS, LATEX = "compare.csv", "compare_inputs.json", "compare.tex"


def _method(saved: SavedModel) -> str:
    """The same for runs that differ in their seed alone, and have come equally far."""
    by_hand = saved.decoding.hash() if saved.decoding.is_by_hand else None
    return digest(saved.record.recipe_hash(), saved.steps_taken, by_hand)


def _group(evaluations: Sequence[Evaluation]) -> list[list[Evaluation]]:
    """Seeds of one method go together. A copy is left out, and a seed that was run again gets a row of its own."""
    rows: dict[tuple[str, int], list[Evaluation]] = {}
    originals: dict[tuple[str, str], Evaluation] = {}
    repeats: Counter[tuple[str, int]] = Counter()
    for evaluation in evaluations:
        if (saved := evaluation.saved) is None:
            rows[evaluation.name, 0] = [evaluation]
        elif (first := originals.setdefault((saved.weights.checksum, saved.decoding.hash()), evaluation)) is evaluation:
            method, seed = _method(saved), saved.config.train.seed
            rows.setdefault((method, repeats[method, seed]), []).append(evaluation)
            repeats[method, seed] += 1
        else:
            first.warnings.append(f"{evaluation.name} is the same model as {first.name}, and is counted once.")
    return list(rows.values())


def _row(name: str, seeds: Sequence[Evaluation], first: Sequence[Evaluation]) -> dict[str, object]:
    labels, f1 = seeds[0].scores.rows, np.array([seed.scores.f1() for seed in seeds])
    row: dict[str, object] = {"method": name, "runs": len(seeds)}
    row |= {measure: np.mean([seed.table[measure].iloc[-2] for seed in seeds]) for measure in ("precision", "recall")}
    row |= {labels[-2]: f1[:, -2].mean(), "spread": f1[:, -2].std(ddof=1) if len(seeds) > 1 else np.nan}
    ours, theirs = (np.mean([e.scores.resampled_f1()[:, -2] for e in group], axis=0) for group in (seeds, first))
    difference = (
        f1[:, -2].mean() - np.mean([evaluation.scores.macro_f1 for evaluation in first]),
        *(Interval.of(ours - theirs) if seeds[0].scores.has_interval()[-2] else (np.nan, np.nan)),
    )
    row[labels[-1]] = f1[:, -1].mean()
    row |= zip(("difference", "difference_low", "difference_high"), [np.nan] * 3 if seeds is first else difference)
    row |= {f"f1_{label}": value for label, value in zip(labels[:-3], f1.mean(axis=0))}
    return row | {"unfinished": any(seed.origin and seed.origin.stopped_at for seed in seeds)}


def _cautions(evaluations: Sequence[Evaluation]) -> list[str]:
    """One that does not hold for all says whom it is about."""
    about: dict[str, list[str]] = {}
    for evaluation in evaluations:
        for caution in evaluation.cautions():
            about.setdefault(caution, []).append(evaluation.name)
    return [
        caution if len(names) == len(evaluations) else f"{some(names)}: {caution}" for caution, names in about.items()
    ]


def write_comparison(methods: Mapping[str, Sequence[Evaluation]], out: Path, rule: Rule | None = None) -> str:
    """Differences are from the first method. Returns the table as text for the terminal."""
    evaluations, first = [seed for seeds in methods.values() for seed in seeds], next(iter(methods.values()))
    rule = rule or ("boxes" if all(e.can_match_boxes for e in evaluations) else "best")
    truths = [{scene: graph.relations for scene, graph in evaluation.truth.items()} for evaluation in evaluations]
    for evaluation, truth in zip(evaluations, truths):
        if truth != truths[0] or evaluation.manifest.vocabulary != first[0].manifest.vocabulary:
            raise InputError(f"{evaluation.name} and {first[0].name} are not scored on the same scans and labels.")
        evaluation.rule = rule
    table = pd.DataFrame([_row(name, seeds, first) for name, seeds in methods.items()])
    cautions = _cautions(evaluations)
    cautions.append(f"Takes {first[0].takes}, people matched by {rule}. Spread is the standard deviation over seeds.")
    simulated, macro = any(evaluation.simulated for evaluation in evaluations), first[0].scores.rows[-2]
    texts = [
        " + ".join(sorted({(e.origin.text_model or "none") if e.origin else "" for e in m})) for m in methods.values()
    ]
    latex = render(
        "compare.tex.jinja", rows=table.to_dict("records"), macro=macro, cautions=cautions, simulated=simulated
    )
    with publishing(out, "comparison", [CSV, INPUTS, LATEX]) as draft:
        write_csv(draft / CSV, table.assign(match=rule, simulated=simulated, language_model=texts))
        write_json(draft / INPUTS, {name: [seed.inputs() for seed in seeds] for name, seeds in methods.items()})
        write_text(draft / LATEX, latex)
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
    evaluations = [
        evaluate_run(runs[source], split)
        if source in runs
        else evaluate_file(source, labels, manifest or load_manifest(), cache_path=truth)
        for source in sources
    ]
    return write_comparison({seeds[0].name: seeds for seeds in _group(evaluations)}, out, rule)
