"""`tritemp compare`: one table over runs and prediction files."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from ..cache.reader import Cache
from ..core.choices import Changes
from ..core.errors import InputError, short_list
from ..core.files import digest, write_json, write_text
from ..core.manifest import Split
from ..core.tables import terminal_text, write_csv
from ..core.writing import publishing
from ..predict.decoding import Decoding
from ..report.evaluate import evaluate_file, evaluate_run
from ..report.evaluation import Evaluation
from ..report.templating import render
from ..runs.saved import SavedModel, open_cache, open_models
from ..scoring.matching import Rule
from ..scoring.measures import ByLabel
from ..scoring.scores import OFFICIAL, Interval, Scores

if TYPE_CHECKING:
    from ...model.network import Parts

CSV = "compare.csv"
INPUTS = "compare_inputs.json"
LATEX = "compare.tex"


class Comparison(NamedTuple):
    table: pd.DataFrame
    """As in `compare.csv`."""
    cautions: list[str]
    text: str
    """For the terminal."""


def _method(model: SavedModel, decoding: Decoding) -> str:
    """The same for runs that differ in their seed alone, and have come equally far."""
    by_hand = decoding.hash() if decoding.is_by_hand else None
    return digest(model.record.recipe_hash(), model.steps_taken, by_hand)


def _group(evaluations: Sequence[Evaluation]) -> list[list[Evaluation]]:
    """Seeds of one method go together. A copy is left out, and a seed that was run again gets a row of its own."""
    rows: dict[tuple[str, int], list[Evaluation]] = {}
    originals: dict[tuple[str, str], Evaluation] = {}
    repeats: Counter[tuple[str, int]] = Counter()
    for evaluation in evaluations:
        model, decoding = evaluation.model, evaluation.decoding
        if model is None or decoding is None:
            rows[evaluation.name, 0] = [evaluation]
            continue
        original = originals.setdefault((model.weights.checksum, decoding.hash()), evaluation)
        if original is evaluation:
            method = _method(model, decoding)
            seed = model.config.train.seed
            rows.setdefault((method, repeats[method, seed]), []).append(evaluation)
            repeats[method, seed] += 1
        else:
            original.warnings.append(f"{evaluation.name} is the same model as {original.name}, and is counted once.")
    return list(rows.values())


def _named(rows: list[list[Evaluation]], names: Sequence[str], sources: Sequence[str]) -> dict[str, list[Evaluation]]:
    """There may be a name for each row, or for each source. A row of seeds then has that of its first."""
    titles = [row[0].name for row in rows]
    if len(names) == len(sources):
        titles = [names[sources.index(title)] for title in titles]
    elif len(names) == len(rows):
        titles = list(names)
    elif names:
        raise InputError(f"Give a --name for each of the {len(rows)} rows: {short_list(titles, 20)}.")
    if len(set(titles)) < len(titles):
        raise InputError("Two rows have the same --name.")
    return dict(zip(titles, rows))


def _difference(seeds: Sequence[Scores], reference: Sequence[Scores]) -> tuple[float, float, float]:
    """Of the mean macro F1, with its interval."""
    difference = fmean(own.macro_f1 for own in seeds) - fmean(own.macro_f1 for own in reference)
    if not seeds[0].has_interval().macro:
        return difference, np.nan, np.nan
    ours, theirs = (
        np.mean([own.headline(own.resampled_f1()) for own in group], axis=0) for group in (seeds, reference)
    )
    low, high = Interval.of(ours - theirs)
    return difference, float(low), float(high)


def _beside_official(seeds: Sequence[Evaluation]) -> dict[str, float]:
    apart = {f"{OFFICIAL}{suffix}": other.scores.macro_f1 for suffix, other in seeds[0].apart.items()}
    return {"f1_strict": fmean(seed.scores.strict_f1().macro_official for seed in seeds)} | apart


def _row(name: str, seeds: Sequence[Evaluation], reference: Sequence[Evaluation]) -> dict[str, object]:
    scores = [seed.scores for seed in seeds]
    first = scores[0]
    tallies = [own.tally() for own in scores]
    f1 = ByLabel(*map(np.array, zip(*(tally.f1() for tally in tallies))))
    difference, low, high = [np.nan] * 3 if seeds is reference else _difference(scores, [e.scores for e in reference])
    return {
        "method": name,
        "runs": len(seeds),
        "precision": np.mean([first.headline(tally.precision()) for tally in tallies]),
        "recall": np.mean([first.headline(tally.recall()) for tally in tallies]),
        first.headline_name: first.headline(f1).mean(),
        "spread": first.headline(f1).std(ddof=1) if len(seeds) > 1 else np.nan,
        **(_beside_official(seeds) if first.related_only else {first.macro_with_none_name: f1.macro_with_none.mean()}),
        "difference": difference,
        "difference_low": low,
        "difference_high": high,
        **{f"f1_{predicate}": mean for predicate, mean in zip(first.predicates, f1.predicates.mean(axis=0))},
        "unfinished": any(seed.origin and seed.origin.stopped_at for seed in seeds),
    }


def _cautions(evaluations: Sequence[Evaluation]) -> list[str]:
    """One that does not hold for all says whom it is about."""
    about: dict[str, list[str]] = {}
    for evaluation in evaluations:
        for caution in evaluation.cautions():
            about.setdefault(caution, []).append(evaluation.name)
    return [
        caution if len(names) == len(evaluations) else f"{short_list(names)}: {caution}"
        for caution, names in about.items()
    ]


def _text_models(seeds: Sequence[Evaluation]) -> str:
    return " + ".join(sorted({seed.origin.text_model or "none" for seed in seeds if seed.origin}))


def _require_same_labels(evaluations: Sequence[Evaluation]) -> None:
    first = evaluations[0]
    truths = [{scan: graph.relations for scan, graph in evaluation.truth.items()} for evaluation in evaluations]
    for evaluation, truth in zip(evaluations, truths):
        if truth != truths[0] or evaluation.manifest.vocabulary != first.manifest.vocabulary:
            raise InputError(f"{evaluation.name} and {first.name} are not scored on the same scans and labels.")


def tabulate(
    methods: Mapping[str, Sequence[Evaluation]], out: Path | None, rule: Rule | None = None, per_predicate: bool = False
) -> Comparison:
    """Differences are from the first method. With `out`, the tables are written there."""
    evaluations = [seed for seeds in methods.values() for seed in seeds]
    reference = next(iter(methods.values()))
    _require_same_labels(evaluations)
    rule = rule or ("boxes" if all(evaluation.can_match_boxes for evaluation in evaluations) else "best")
    for evaluation in evaluations:
        evaluation.rule = rule
    rule = reference[0].scores.rule
    simulated = any(evaluation.simulated for evaluation in evaluations)
    table = pd.DataFrame([_row(name, seeds, reference) for name, seeds in methods.items()])
    table = table.assign(match=rule, simulated=simulated, language_model=list(map(_text_models, methods.values())))
    table["takes"] = " ".join(map(str, reference[0].takes))
    scores = reference[0].scores
    table["best"] = table[scores.headline_name] == table[scores.headline_name].max()
    columns = {name: f"f1_{name}" for name in scores.predicates} if per_predicate else {}
    cautions = _cautions(evaluations)
    notes = [
        *cautions,
        f"Takes {reference[0].takes}, people matched by {rule}. Spread is the standard deviation over seeds.",
        f"P, R and F1 are {scores.headline_name}: {scores.headline_meaning}. The best F1 is marked.",
        *reference[0].beside_published(),
    ]
    apart = [name for name in table if str(name).startswith(f"{OFFICIAL}_")]
    shown = dict.fromkeys([*table.loc[:, :"difference_high"], *apart, *columns.values()])
    lines = [terminal_text(table[list(shown)].assign(best=table["best"].map({True: "*", False: ""}))), "", *notes]
    if out:
        latex = render(
            "compare.tex.jinja",
            rows=table.to_dict("records"),
            macro=scores.headline_name,
            columns=columns,
            best=table[[scores.headline_name, *columns.values()]].max(),
            cautions=notes,
            simulated=simulated,
        )
        with publishing(out, "comparison", [CSV, INPUTS, LATEX]) as draft:
            write_csv(draft / CSV, table)
            write_json(draft / INPUTS, {name: [seed.inputs() for seed in seeds] for name, seeds in methods.items()})
            write_text(draft / LATEX, latex)
        lines.append(f"Wrote {out / CSV} and {out / LATEX}.")
    return Comparison(table, cautions, "\n".join(lines))


def compare_sources(
    sources: Sequence[Path],
    out: Path | None,
    split: Split | None = None,
    labels: Path | None = None,
    rule: Rule | None = None,
    cache: Path | None = None,
    manifest: Path | None = None,
    overrides: Sequence[str] = (),
    parts: Sequence["Parts"] = (),
    names: Sequence[str] = (),
    per_predicate: bool = False,
) -> Comparison:
    """`sources` are run folders and prediction files. Files are scored against `labels`, or else a run's cache."""
    missing = [source for source in sources if not source.exists()]
    if missing or not sources:
        raise InputError(f"There is no run or prediction file {short_list(missing) or 'to compare'}.")
    given = list(map(str, sources))
    sources = list({source.resolve(): source for source in sources}.values())
    models = open_models([source for source in sources if source.is_dir()], Changes.of_overrides(overrides), parts)
    runs = {model.folder: (model, open_cache(model, cache)) for model in models}
    truth = next((own for _, own in runs.values()), None) or (Cache(cache) if cache else None)
    if truth is None and labels is None:
        raise InputError("Prediction files need --labels to be scored against.")
    evaluations = [
        evaluate_run(*runs[source], split)
        if source in runs
        else evaluate_file(source, labels, manifest, cache=truth, split=split)
        for source in sources
    ]
    return tabulate(_named(_group(evaluations), names, given), out, rule, per_predicate)
