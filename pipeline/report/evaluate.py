"""Gathers the predictions and the truth of a run, or of any method's prediction file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ..cache.reader import Cache
from ..core.errors import InputError, command, short_list
from ..core.graphs import Graphs, SceneGraph
from ..core.manifest import Manifest, Split, class_of, load_manifest
from ..core.takes import Take
from ..predict.decoding import Decoding, graphs_of
from ..predict.decoding_file import update_decoding
from ..predict.from_cache import decode_split, keep_in_run
from ..predict.outputs import OFFICIAL
from ..predict.runner import Runner
from ..predict.stored import about_other_cache, read_predictions
from ..runs.saved import SavedModel
from ..scoring.matching import Rule
from ..sources.label_files import Labels, begins_with_key
from ..sources.truth import open_labels
from .evaluation import Evaluation


def evaluate_split(
    runner: Runner, cache: Cache, split: Split, decoding: Decoding, rule: Rule | None = None
) -> Evaluation:
    """The predictions are kept in the run."""
    model = runner.model
    result = decode_split(runner, cache, split, decoding)
    keep_in_run(model, cache, split, result)
    evaluation = Evaluation(
        name=str(model.folder),
        predicted=graphs_of(result.decoded),
        truth=cache.graphs(split, model.views[0]),
        manifest=cache.manifest,
        rule=rule,
        origin=result.predicted.origin,
        cache=cache,
        model=model,
        decoding=decoding,
    )
    if absent := sorted(set(cache.manifest.splits.get(split, ())) - set(evaluation.takes)):
        evaluation.warnings.append(f"Only part of the {split} split: the cache has no labelled scan of takes {absent}.")
    return evaluation


def evaluate_run(model: SavedModel, cache: Cache, split: Split | None = None, rule: Rule | None = None) -> Evaluation:
    """Fits the decoding and predicts first, where that has not been done."""
    split = split or cache.default_split()
    if not cache.has_labels(split):
        cure = command("prepare", "--cache", cache.path, "--labels", "LABELS")
        raise InputError(f"The cache {cache.path} has no labels for the {split} split. If you have them, run {cure}.")
    runner = Runner(model)
    return evaluate_split(runner, cache, split, update_decoding(runner, cache.path), rule)


def _with_boxes_of(boxed: SceneGraph, graph: SceneGraph) -> SceneGraph:
    return replace(graph, entities={name: boxed.entities.get(name) for name in graph.entities})


def _in_predicted_splits(
    truth: Graphs, predicted: Graphs, manifest: Manifest, files: Mapping[Path, set[Take]]
) -> Graphs:
    """A take that the manifest does not list goes with the others in its file."""
    file_of = {take: file for file, takes in files.items() for take in takes}
    takes = {scan.take for scan in (*predicted, *truth)}
    split_of = {take: manifest.split_of(take) or file_of.get(take) for take in takes}
    splits = {split_of[scan.take] for scan in predicted}
    return {scan: graph for scan, graph in truth.items() if split_of[scan.take] in splits}


def _gaps(predicted: Graphs, truth: Graphs) -> Iterator[str]:
    if missing := sorted(truth.keys() - predicted.keys()):
        yield (
            f"{len(missing):,} of {len(truth):,} labelled scans are missing from the predictions "
            f"({short_list(missing, 3)}). They are scored as having no relations."
        )
    if extra := sorted(predicted.keys() - truth.keys()):
        yield f"{len(extra):,} predicted scans have no labels and are not scored ({short_list(extra, 3)})."


def _of_split(graphs: Graphs, split: Split, manifest: Manifest) -> Graphs:
    takes = set(manifest.splits.get(split, ()))
    return {scan: graph for scan, graph in graphs.items() if scan.take in takes}


def _of_dataset(graphs: Graphs, suffix: str, manifest: Manifest) -> Graphs:
    suffixes = {take: manifest.rules.other_suffix(take) for take in {scan.take for scan in graphs}}
    return {scan: graph for scan, graph in graphs.items() if suffixes[scan.take] == suffix}


def _unknown_entities(predicted: Graphs, manifest: Manifest) -> Iterator[str]:
    names = {name for graph in predicted.values() for name in graph.entities}
    if unknown := sorted(name for name in names if class_of(name) not in manifest.classes):
        yield f"{manifest.name} has no entity {short_list(map(repr, unknown))}, so those relations cannot be right."


def _by_dataset(whole: Evaluation) -> Evaluation:
    """Files may mix in other datasets' records. Each dataset that has predictions is scored by itself."""
    manifest = whole.manifest
    warnings = list(whole.warnings)
    parts = {}
    for suffix in "", *manifest.rules.other_suffixes:
        predicted, truth = (_of_dataset(graphs, suffix, manifest) for graphs in (whole.predicted, whole.truth))
        if predicted.keys() & truth.keys():
            parts[suffix] = replace(whole, predicted=predicted, truth=truth)
        warnings += _gaps(predicted, truth if suffix in parts else {})
    first = next(iter(parts))
    if first:
        warnings.append(f"Not {manifest.name}: these are {manifest.rules.other_suffixes[first]}.")
    return replace(parts.pop(first), warnings=warnings, apart=parts)


def require_prediction_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the prediction file in it, such as {path / OFFICIAL}.")
    if any(begins_with_key(path, key) for key in ("scans", "take_name")):
        raise InputError(f"{path} is a label file. Are --predictions and --labels swapped?")


def evaluate_file(
    predictions: Path,
    labels: Path | None,
    named: Path | None,
    rule: Rule | None = None,
    cache: Cache | None = None,
    split: Split | None = None,
) -> Evaluation:
    """The truth is in `labels`, or else in the cache, which also has the true boxes. `named` is a manifest."""
    require_prediction_file(predictions)
    manifest = cache.manifest if cache else load_manifest(named)
    read = Labels()
    if labels:
        read, manifest = open_labels(labels, manifest if cache or named else None)
        manifest = manifest.model_copy(update={"simulated": manifest.simulated or read.simulated})
    predicted, origin, warnings, _ = read_predictions(predictions, manifest)
    truth = cache.graphs(None, origin.view if origin else None) if cache else {}
    if cache and origin:
        warnings += about_other_cache(origin, cache)
    if labels:
        truth = {scan: _with_boxes_of(truth.get(scan, graph), graph) for scan, graph in read.graphs.items()}
    if split:
        predicted, truth = (_of_split(graphs, split, manifest) for graphs in (predicted, truth))
    if not predicted.keys() & truth.keys():
        ours, theirs = (sorted({scan.take for scan in side}) for side in (predicted, truth))
        within = f" in the {split} split" if split else ""
        raise InputError(
            f"{predictions} has no labelled scan{within}: its takes are {ours}, and the labels' are {theirs}."
        )
    if labels is None or labels.is_dir():  # These hold every split, and only those that were predicted are meant.
        truth = _in_predicted_splits(truth, predicted, manifest, read.files)
    warnings += _unknown_entities(predicted, manifest)
    whole = Evaluation(str(predictions), predicted, truth, manifest, rule or "best", origin, cache, warnings=warnings)
    return _by_dataset(whole)
