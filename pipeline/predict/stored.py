"""Any method's prediction file, with the boxes, scores and times that `tritemp predict` writes beside its own."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from ..cache.reader import Cache
from ..core.errors import InputError, short_list
from ..core.graphs import Box, Graphs, SceneGraph
from ..core.manifest import Manifest
from ..core.takes import ScanId
from ..core.timing import Timeline
from ..scoring.official import read_official
from .dense import Details, Origin, read_details


class PredictionFile(NamedTuple):
    graphs: Graphs
    origin: Origin | None
    warnings: list[str]
    times_s: dict[ScanId, float]

    @property
    def view(self) -> int | None:
        """That of its boxes."""
        return self.origin.view if self.origin else None

    def timeline(self, manifest: Manifest, labelled: Iterable[ScanId] = ()) -> Timeline:
        """For want of a cache's. Its own times serve for a take only if it has those of all `labelled` scans too."""
        scans = {*self.graphs, *labelled}
        untimed = {scan.take for scan in scans - self.times_s.keys()}
        by_take = groupby(sorted(self.times_s), attrgetter("take"))
        ids = {take: list(own) for take, own in by_take if take not in untimed}
        times_s = {take: [self.times_s[scan] for scan in own] for take, own in ids.items()}
        timeline = Timeline(manifest.interval_s, times_s, ids, holds_s=manifest.rules.holds_s)
        return timeline.with_rows(scans) if manifest.rules.is_sparse else timeline


def about_other_cache(origin: Origin, cache: Cache) -> list[str]:
    """A caution if it holds other recordings. Scores need only its labels, so one that lacks the rest gets none."""
    views = cache.index.prepare.views
    if not origin.marks or any(map(cache.missing_blocks, cache.index.input_stages(views))):
        return []
    return origin.about_others(cache.marks(None, views), cache.path)


def _detailed(graph: SceneGraph, details: Details, predicates: list[str]) -> SceneGraph:
    """These scores are from before any memory or smoothing."""
    scores = {
        own: float(
            details.scores[details.queries[own.subject], details.queries[own.object], predicates.index(own.predicate)]
        )
        for own in graph.relations
        if details.scores.shape[-1] == len(predicates)
    }
    return replace(graph, entities=details.boxes, scores=scores)


def _is_in_photo(box: Box) -> bool:
    return 0 <= box[0] <= box[2] <= 1 and 0 <= box[1] <= box[3] <= 1


def read_predictions(path: Path, manifest: Manifest) -> PredictionFile:
    graphs, dense = read_official(path, manifest), path.with_suffix(".h5")
    if not dense.exists():
        return PredictionFile(graphs, None, [], {})
    try:
        details, origin = read_details(dense)
    except InputError as error:
        warning = f"{error} So there are no boxes, and nothing says whether these takes were held out."
        return PredictionFile(graphs, None, [warning], {})
    times_s = {scan: own.time_s for scan, own in details.items() if own.time_s is not None}
    listed = {scan: own.boxes.keys() for scan, own in details.items()}
    if unfit := [scan for scan, graph in graphs.items() if graph.entities.keys() - listed.get(scan, ())]:
        warning = f"{dense} has other entities than the predictions in {short_list(unfit)}. Its boxes are not used."
        return PredictionFile(graphs, origin, [warning], times_s)
    if odd := [scan for scan, own in details.items() if not all(map(_is_in_photo, filter(None, own.boxes.values())))]:
        warning = f"{dense} has boxes that are not fractions of the photo, in {short_list(odd)}. None are used."
        return PredictionFile(graphs, origin, [warning], times_s)
    predicates = list(manifest.predicates)
    graphs = {
        scan: _detailed(own, details[scan], predicates) if scan in details else own for scan, own in graphs.items()
    }
    return PredictionFile(graphs, origin, [], times_s)
