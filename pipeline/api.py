"""The commands as Python functions. Each imports what it needs when it is called, so that scoring needs no torch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .core.choices import Request
from .core.errors import InputError, warn
from .core.files import DEFAULT_CACHE
from .core.manifest import Split, Trust, parse_split

if TYPE_CHECKING:
    import pandas as pd

    from ..model.network import Parts, TriTempOR
    from .core.config import Config
    from .prepare.build import Prepared
    from .report.evaluation import Evaluation
    from .report.summary_files import Summarised
    from .scoring.matching import Rule
    from .studies.compare import Comparison
    from .train.start import Trained

Location = str | Path


def _path(location: Location | None) -> Path | None:
    return Path(location) if location else None


def _split(name: str | None) -> Split | None:
    return parse_split(name) if name else None


def _report_table(evaluation: Evaluation, out: Location | None) -> pd.DataFrame:
    from .report.page import write_report

    warn(*evaluation.cautions())
    if out is not None:
        write_report(evaluation, Path(out))
    return evaluation.table.set_index("predicate")


def _comparison_table(comparison: Comparison) -> pd.DataFrame:
    warn(*comparison.cautions)
    return comparison.table.set_index("method")


def init(folder: Location, every: float = 1.0) -> Path:
    """Drafts a room's manifest, and returns its path. Its first lines say what was assumed."""
    from .sources.layouts.plain.draft import init_room

    return init_room(Path(folder), every)[0]


def prepare(
    data: Location | None = None,
    cache: Location = DEFAULT_CACHE,
    config: Location | None = None,
    overrides: Sequence[str] = (),
    labels: Location | None = None,
    manifest: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    trust_geometry: Trust = False,
    allow_missing: bool = False,
) -> Prepared:
    """Builds the blocks of the cache that are missing or out of date."""
    from .prepare.build import build_cache
    from .prepare.job import Job

    job = Job.resolve(Path(cache), _path(data), _path(labels), _path(manifest), config, overrides, allow_missing)
    return build_cache(job, Path(cache), workers=workers, scheduler=scheduler, trust_geometry=trust_geometry)


def embed_text(cache: Location = DEFAULT_CACHE, model: Location | None = None) -> bool:
    """By default with LLaVA-Med. Returns whether the embeddings had to be computed."""
    from .cache.text import LLAVA_MED
    from .prepare import text

    return text.embed_text(Path(cache), str(model or LLAVA_MED))


def cache_features(
    cache: Location = DEFAULT_CACHE,
    config: Location | None = None,
    overrides: Sequence[str] = (),
    parts: Parts | None = None,
) -> int:
    """Returns the number of frames that had to be encoded."""
    from .prepare import features

    return features.cache_features(Path(cache), Request.read(config, overrides), parts)


def train(
    cache: Location | None = None,
    run: Location | None = None,
    config: Location | Config | None = None,
    overrides: Sequence[str] = (),
    max_steps: int | None = None,
    init_from: Location | None = None,
    parts: Parts | None = None,
) -> Trained:
    """Trains until the schedule ends, or the run has taken `max_steps` in all. Called again, it resumes."""
    from .train.plan import plan_run
    from .train.start import train_run

    plan = plan_run(_path(cache), _path(run), Request.read(config, overrides), _path(init_from), parts)
    return train_run(plan, max_steps)


def evaluate(
    run: Location,
    split: str | None = None,
    match: Rule | None = None,
    out: Location | None = None,
    cache: Location | None = None,
    parts: Parts | None = None,
    overrides: Sequence[str] = (),
) -> pd.DataFrame:
    """A run's `per_predicate.csv`, indexed by predicate. With `out`, the whole report is written there."""
    from .report.evaluate import evaluate_run
    from .runs.saved import open_cache, open_model

    model = open_model(Path(run), overrides, parts)
    return _report_table(evaluate_run(model, open_cache(model, _path(cache)), _split(split), match), out)


def score(
    predictions: Location,
    labels: Location,
    match: Rule | None = None,
    out: Location | None = None,
    manifest: Location | None = None,
) -> pd.DataFrame:
    """The same table for any method's official-format file."""
    from .report.evaluate import evaluate_file

    return _report_table(evaluate_file(Path(predictions), Path(labels), _path(manifest), match), out)


def compare(
    runs: Sequence[Location],
    split: str | None = None,
    match: Rule | None = None,
    out: Location | None = None,
    cache: Location | None = None,
    labels: Location | None = None,
    manifest: Location | None = None,
    parts: Parts | Sequence[Parts] = (),
    overrides: Sequence[str] = (),
    names: Sequence[str] = (),
    per_predicate: bool = False,
) -> pd.DataFrame:
    """`compare.csv` for runs and prediction files, indexed by method. With `out`, the tables are written there."""
    from .studies.compare import compare_sources

    sources = [Path(run) for run in ([runs] if isinstance(runs, Location) else runs)]
    offered: Any = [parts] if hasattr(parts, "substitutes") else parts
    comparison = compare_sources(
        sources,
        _path(out),
        _split(split),
        _path(labels),
        match,
        _path(cache),
        _path(manifest),
        overrides,
        offered,
        names,
        per_predicate,
    )
    return _comparison_table(comparison)


def ablate(
    study: Location,
    cache: Location = DEFAULT_CACHE,
    out: Location | None = None,
    config: Location | None = None,
    overrides: Sequence[str] = (),
    seeds: int = 3,
    split: str | None = None,
    parts: Parts | None = None,
) -> pd.DataFrame:
    """Trains every variant, and returns their comparison. The `parts` go into each that names none of its own."""
    from .studies.ablate import run_study

    request = Request.read(config, overrides)
    return _comparison_table(run_study(str(study), Path(cache), _path(out), request, seeds, _split(split), parts))


def summary(
    out: Location,
    run: Location | None = None,
    split: str | None = None,
    data: Location | None = None,
    predictions: Location | None = None,
    labels: Location | None = None,
    cache: Location | None = None,
    manifest: Location | None = None,
    match: Rule | None = None,
    parts: Parts | None = None,
    overrides: Sequence[str] = (),
    trust_geometry: Trust = False,
    allow_missing: bool = False,
) -> Summarised:
    """Writes roles, phases, actions and a page for each take. Returns the tables."""
    from .cache.reader import Cache
    from .predict.opening import Recordings
    from .predict.outputs import OFFICIAL
    from .report import summarise
    from .report.summary_files import write_summary
    from .runs.saved import open_cache, open_model

    if split and (data or predictions):
        raise InputError("--split is a part of a cache, and goes with neither --data nor --predictions.")
    if labels and not predictions:
        raise InputError("--labels goes with --predictions.")
    if data and cache:
        raise InputError("Give --data or --cache, not both.")
    model = open_model(Path(run), overrides, parts) if run else None
    written = Path(out) / "predictions"
    if predictions:
        truth = Cache(Path(cache)) if cache else None
        recordings = Recordings.open(model, Path(data), _path(manifest), allow_missing) if data else None
        found = summarise.of_file(Path(predictions), _path(labels), truth, model, _path(manifest), match, recordings)
    elif model is None:
        raise InputError("A summary needs a run, an exported model or a prediction file.")
    elif data:
        found = summarise.of_recordings(model, Path(data), _path(manifest), trust_geometry, written, allow_missing)
    else:
        found = summarise.of_split(model, open_cache(model, _path(cache)), _split(split), match)
    is_source = Path(predictions).parent.resolve() == written.resolve() if predictions else data
    if (written / OFFICIAL).exists() and not is_source:
        found.warnings.append("The folder predictions/ beside this summary is older, and is not what it describes.")
    return write_summary(found, Path(out))


def export(
    run: Location,
    out: Location,
    cache: Location | None = None,
    parts: Parts | None = None,
    overrides: Sequence[str] = (),
) -> Path:
    """Writes a model folder that predicts anywhere, and returns it."""
    from .report.export import export_model
    from .runs.saved import open_cache, open_model

    model = open_model(Path(run), overrides, parts)
    export_model(model, open_cache(model, _path(cache)), Path(out))
    return Path(out)


def load_network(run: Location, parts: Parts | None = None, overrides: Sequence[str] = ()) -> TriTempOR:
    """A run's or an export's network, with its best weights, on the CPU and in evaluation mode."""
    from .runs import network, saved

    return network.load_network(saved.open_model(Path(run), overrides, parts))
