"""From scores to scene graphs."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from scipy.optimize import linear_sum_assignment

from ..answers.tracking import Tracker
from ..core.arrays import Array
from ..core.errors import InputError, suggestion
from ..core.files import digest, read_json, reading
from ..core.graphs import Graphs, Relation, SceneGraph, to_box
from ..core.manifest import MAX_STAFF, Manifest, staff_name
from ..core.provenance import Inputs
from ..core.takes import ScanId
from ..core.timing import EVEN, Timeline
from ..scoring.matching import MIN_OVERLAP, overlaps
from .dense import Dense, DenseScan
from .memory import remembering

THRESHOLD = MIN_PRESENCE = 0.5
MIN_GAIN = 0.005
"""What a refinement must add to the validation score to be kept."""
THRESHOLDS = (0.45, 0.55, 0.4, 0.6, 0.35, 0.65, 0.3, 0.7, 0.2, 0.8)
"""Those that a fit tries. Nearest to the default first, so that a tie keeps the milder one."""
SMOOTHINGS = (0.2, 0.4, 0.6)
MEMORIES = (0.75, 0.9, 0.97)


class Decoding(BaseModel, extra="forbid"):
    """The defaults are the paper's plain rule. `fitting.py` learns the rest from data."""

    possible: list[tuple[str, str, str]] | None = None
    """The triplets of classes that may be predicted; None allows all."""
    thresholds: dict[str, Annotated[float, Field(gt=0, le=1)]] = {}
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The weight of the past in a running mean of each pair's scores."""
    memory: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """How firmly a pair holds to its last answer: see `memory.py`."""
    max_overlap: Annotated[float, Field(gt=0, le=1, strict=True)] = 1.0
    """Two people whose boxes have a higher IoU are one, who was found twice."""
    gains: dict[str, float] = {}
    """What each of these added to the validation score when it was tried."""
    source: str = ""
    """A hash of the weights that it was fitted to."""
    inputs: Inputs = {}
    """All else that it was fitted to."""
    seal: str = ""
    """Its `hash` as it was fitted."""

    def hash(self) -> str:
        """What later releases added counts only where it is used, so that earlier seals hold."""
        later = self.memory, self.max_overlap < 1 and {"max_overlap": self.max_overlap}
        return digest(self.possible, self.thresholds, self.smoothing, *filter(None, later))

    def sealed(self, source: str = "", inputs: Inputs | None = None) -> "Decoding":
        """Marked as the program's own work, so that an edit shows."""
        return self.model_copy(update={"source": source, "inputs": inputs or {}, "seal": self.hash()})

    def _used(self) -> dict[str, bool]:
        return {
            "possible": self.possible is not None,
            "memory": self.memory > 0,
            "smoothing": self.smoothing > 0,
            "thresholds": bool(self.thresholds),
        }

    @property
    def is_by_hand(self) -> bool:
        """Whether a user wrote or edited it. Version 1 had no seal, and shows only edits that no fit could give."""
        if self.seal or not self.source:
            return self.seal != self.hash()
        unearned = any(used != (self.gains.get(part, 0) >= MIN_GAIN) for part, used in self._used().items())
        return (
            unearned
            or not {*self.thresholds.values()} <= {THRESHOLD, *THRESHOLDS}
            or self.smoothing not in (0, *SMOOTHINGS)
            or self.max_overlap < 1
        )

    def check_names(self, manifest: Manifest) -> None:
        triplets = self.possible or []
        predicates = {*self.thresholds, *(predicate for _, predicate, _ in triplets)} - manifest.predicates.keys()
        if unknown := predicates | {end for triplet in triplets for end in triplet[::2]} - set(manifest.classes):
            raise ValueError(f"the model does not know {min(unknown)!r}")

    def describe(self) -> str:
        used = self._used()
        if not any(used.values()) and self.max_overlap == 1 and (self.is_by_hand or not self.gains):
            return "Decoding: plain, with every threshold at 0.5."
        if self.is_by_hand:
            return "Decoding: set by hand in decoding.json."
        titles = {"possible": "possible triplets", "thresholds": "fitted thresholds"}
        tried = [f"{titles.get(k, k)} {'on' if used[k] else 'off'} ({gain:+.3f})" for k, gain in self.gains.items()]
        doubles = f" People whose boxes overlap by over {self.max_overlap:g} are one." * (self.max_overlap < 1)
        return f"Decoding, with each part's gain on validation: {', '.join(tried)}.{doubles}"

    def threshold_array(self, manifest: Manifest) -> Array:
        return np.array([self.thresholds.get(name, THRESHOLD) for name in manifest.predicates])

    def allowed(self, manifest: Manifest) -> Array:
        """[classes, classes, Z] bool"""
        classes = manifest.classes
        predicates = list(manifest.predicates)
        allowed = np.full((len(classes), len(classes), len(predicates)), self.possible is None)
        for subject, predicate, target in self.possible or ():
            allowed[classes.index(subject), classes.index(target), predicates.index(predicate)] = True
        return allowed


def read_decoding(path: Path, manifest: Manifest) -> Decoding:
    with reading(path, "decoding file"):
        content = read_json(path, "decoding file")
        unknown = sorted(content.keys() - Decoding.model_fields.keys()) if isinstance(content, dict) else []
        if unknown:
            raise InputError(f"{path}: there is no key {unknown[0]!r}. {suggestion(unknown[0], Decoding.model_fields)}")
        decoding = Decoding.model_validate(content)
        decoding.check_names(manifest)
        return decoding


def choose(scores: Array, thresholds: Array) -> Array:
    """The predicate that is furthest past its threshold, or Z, meaning none, if no score reaches its own."""
    margins = scores / thresholds
    return np.where(margins.max(axis=-1) >= 1, margins.argmax(axis=-1), scores.shape[-1])


class Decoded(NamedTuple):
    graph: SceneGraph
    names: dict[int, str]
    """Of the queries that found something."""
    scores: Array
    """[E, E, Z] after memory and smoothing, and zero for impossible triplets."""
    boxes: Array

    def listed_names(self) -> dict[int, str]:
        return {query: name for query, name in self.names.items() if name in self.graph.entities}


class Decoder:
    """Takes the scans of one take in order. It never looks ahead."""

    def __init__(self, decoding: Decoding, manifest: Manifest) -> None:
        self.entities, self.predicates = manifest.vocabulary
        self.slots = manifest.slot_names()
        self.has_staff = manifest.staff is not None
        self.tracker = Tracker()
        self.numbers: dict[int, int] = {}
        """By track."""
        self.interval_s = manifest.interval_s
        self.time_s = 0.0
        self.related_only = manifest.rules.related_only
        self.memory, self.smoothing = decoding.memory, decoding.smoothing
        self.max_overlap = decoding.max_overlap
        self.thresholds = decoding.threshold_array(manifest)
        self.allowed = decoding.allowed(manifest)
        self.before = Decoded(SceneGraph({}, ()), {}, np.zeros(0), np.zeros((0, 4)))

    def _found(self, scan: DenseScan) -> list[int]:
        """The queries that hold something. Of two that hold the same person, the surer one stays."""
        found = np.flatnonzero(scan.presence > MIN_PRESENCE).tolist()
        people = sorted((query for query in found if query >= len(self.entities)), key=lambda q: -scan.presence[q])
        is_same = overlaps(scan.boxes, scan.boxes) > self.max_overlap
        kept: list[int] = []
        for query in people:
            if not is_same[query, kept].any():
                kept.append(query)
        return [query for query in found if query in kept or query not in people]

    def _predecessors(self, found: list[int], boxes: Array) -> dict[int, int]:
        """For each query, the one that held the same entity a scan ago. People are followed by their boxes."""
        unique = len(self.entities)
        before = self.before
        now, then = ([query for query in side if query >= unique] for side in (found, before.names))
        affinity = overlaps(boxes[now], before.boxes[then])
        pairs = zip(*linear_sum_assignment(affinity, maximize=True))
        people = {now[i]: then[j] for i, j in pairs if affinity[i, j] >= MIN_OVERLAP}
        return {query: query for query in found if query < unique and query in before.names} | people

    def _lasting_names(self, graph: SceneGraph) -> dict[str, str]:
        """People keep their number while they are followed, also through a short loss. A newcomer takes a free one."""
        self.time_s += self.interval_s
        tracks = self.tracker.push(graph, self.time_s)
        self.numbers = {track: number for track, number in self.numbers.items() if track in self.tracker.people}
        for track in tracks.values():
            if track not in self.numbers:
                free = [number for number in range(MAX_STAFF) if number not in self.numbers.values()]
                lost = (other for other in self.numbers if other not in tracks.values())
                self.numbers[track] = free[0] if free else self.numbers.pop(next(lost))
        return {name: staff_name(self.numbers[track]) for name, track in tracks.items()}

    def _graph(self, names: dict[int, str], scores: Array, boxes: Array) -> SceneGraph:
        chosen = choose(scores, self.thresholds)
        relations = {
            Relation(names[s], self.predicates[chosen[s, o]], names[o]): float(scores[s, o, chosen[s, o]])
            for s, o in np.argwhere(chosen < len(self.predicates)).tolist()
            if s != o and s in names and o in names
        }
        entities = {name: to_box(boxes[query]) for query, name in names.items()}
        if self.related_only:  # Such a model takes every entity for present.
            related = {end for subject, _, target in relations for end in (subject, target)}
            entities = {name: box for name, box in entities.items() if box or name in related}
        return SceneGraph(entities, tuple(sorted(relations)), relations)

    def push(self, scan: DenseScan) -> Decoded:
        found = self._found(scan)
        predecessors = self._predecessors(found, scan.boxes)
        classes = np.arange(len(scan.presence)).clip(max=len(self.entities))
        scores = scan.scores.astype(np.float32) * self.allowed[np.ix_(classes, classes)]
        now, then = (np.ix_(side, side) for side in (list(predecessors), list(predecessors.values())))
        if self.memory and predecessors:
            scores[now] = remembering(scores[now], self.before.scores[then], self.memory)
        if self.smoothing and predecessors:
            scores[now] += self.smoothing * (self.before.scores[then] - scores[now])
        names = {query: self.slots[query] for query in found}
        graph = self._graph(names, scores, scan.boxes)
        if self.has_staff:
            lasting = self._lasting_names(graph)
            graph = graph.renamed(lasting)
            names = {query: lasting.get(name, name) for query, name in names.items()}
        self.before = Decoded(graph, names, scores, scan.boxes)
        return self.before


def run_decoders(
    dense: Dense, decoding: Decoding, manifest: Manifest, timeline: Timeline
) -> Iterator[tuple[ScanId, Decoded]]:
    for _, scans in groupby(sorted(dense), timeline.stretch):
        decoder = Decoder(decoding, manifest)
        yield from ((scan, decoder.push(dense[scan])) for scan in scans)


def graphs_of(decoded: Mapping[ScanId, Decoded]) -> Graphs:
    return {scan: result.graph for scan, result in decoded.items()}


def decode(dense: Dense, decoding: Decoding, manifest: Manifest, timeline: Timeline = EVEN) -> Graphs:
    return {scan: decoded.graph for scan, decoded in run_decoders(dense, decoding, manifest, timeline)}
