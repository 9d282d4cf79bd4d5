"""From scores to scene graphs."""

import numpy as np
from pydantic import BaseModel
from scipy.optimize import linear_sum_assignment

from ..graphs import Graphs, Relation, SceneGraph, to_box
from ..manifest import Manifest, class_of
from ..report.matching import MIN_OVERLAP, overlaps
from ..sources.cameras import Array
from .dense import PRESENT, Dense, DenseScene

THRESHOLD = 0.5


class Decoding(BaseModel):
    """The defaults are the paper's plain rule. `fitting.py` learns the rest from data."""

    possible: list[tuple[str, str, str]] | None = None
    """The triplets of classes that may be predicted; None allows all."""
    thresholds: dict[str, float] = {}
    smoothing: float = 0.0
    """The weight of the past in a running mean of each pair's scores."""
    gains: dict[str, float] = {}
    """What each of the three added to the validation score when it was tried."""
    source: str = ""
    """A hash of the weights and data that it was fitted to."""

    def threshold_array(self, manifest: Manifest) -> Array:
        return np.array([self.thresholds.get(name, THRESHOLD) for name in manifest.predicates])

    def allowed(self, manifest: Manifest) -> Array:
        """[classes, classes, Z] bool"""
        classes, predicates = manifest.classes, list(manifest.predicates)
        allowed = np.full((len(classes), len(classes), len(predicates)), self.possible is None)
        for subject, predicate, target in self.possible or ():
            allowed[classes.index(subject), classes.index(target), predicates.index(predicate)] = True
        return allowed


def choose(scores: Array, thresholds: Array) -> Array:
    """The predicate that is furthest past its threshold, or Z, meaning none, if no score reaches its own."""
    margins = scores / thresholds
    return np.where(margins.max(axis=-1) >= 1, margins.argmax(axis=-1), scores.shape[-1])


class Decoder:
    """Takes the scans of one take in order. It never looks ahead."""

    def __init__(self, decoding: Decoding, manifest: Manifest) -> None:
        self.manifest, self.smoothing = manifest, decoding.smoothing
        self.thresholds, self.allowed = decoding.threshold_array(manifest), decoding.allowed(manifest)
        self.before: DenseScene | None = None

    def _predecessors(self, scene: DenseScene, before: DenseScene) -> Array:
        """For each query, the one that held the same entity a scan ago, or -1. People are followed by their boxes."""
        unique = len(self.manifest.entities)
        source = np.where(before.presence > PRESENT, np.arange(len(scene.presence)), -1)
        source[unique:] = -1
        both = np.outer(scene.presence[unique:] > PRESENT, before.presence[unique:] > PRESENT)
        affinity = overlaps(scene.boxes[unique:], before.boxes[unique:]) * both
        for now, then in zip(*linear_sum_assignment(affinity, maximize=True)):
            if affinity[now, then] >= MIN_OVERLAP:
                source[unique + now] = unique + then
        return source

    def refine(self, scene: DenseScene) -> DenseScene:
        """Smooths the scores, and zeroes those of impossible triplets."""
        classes = np.arange(len(scene.presence)).clip(max=len(self.manifest.entities))
        scores = scene.scores.astype(np.float32) * self.allowed[np.ix_(classes, classes)]
        if self.smoothing and self.before is not None:
            source = self._predecessors(scene, self.before)
            weight = self.smoothing * np.outer(source >= 0, source >= 0)[..., None]
            scores = (1 - weight) * scores + weight * self.before.scores[np.ix_(source, source)]
        self.before = scene._replace(scores=scores)
        return self.before

    def push(self, scene: DenseScene) -> SceneGraph:
        scene, predicates = self.refine(scene), list(self.manifest.predicates)
        names, chosen = scene.names(self.manifest), choose(scene.scores, self.thresholds)
        scores = {
            Relation(names[s], predicates[chosen[s, o]], names[o]): float(scene.scores[s, o, chosen[s, o]])
            for s, o in np.argwhere(chosen < len(predicates)).tolist()
            if s != o and s in names and o in names
        }
        boxes = {name: to_box(scene.boxes[slot]) for slot, name in names.items()}
        return SceneGraph(boxes, tuple(sorted(scores)), scores)


def decoders(dense: Dense, decoding: Decoding, manifest: Manifest) -> dict[int, Decoder]:
    return {take: Decoder(decoding, manifest) for take in {scene.take for scene in dense}}


def decode(dense: Dense, decoding: Decoding, manifest: Manifest) -> Graphs:
    by_take = decoders(dense, decoding, manifest)
    return {scene: by_take[scene.take].push(dense[scene]) for scene in sorted(dense)}


def class_triplet(relation: Relation) -> tuple[str, str, str]:
    return class_of(relation.subject), relation.predicate, class_of(relation.object)
