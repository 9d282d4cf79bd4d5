"""Reads a cache, and refuses one that is incomplete, stale or damaged."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from ..errors import InputError, command, some
from ..files import digest
from ..graphs import Graphs, SceneId
from ..manifest import Split
from ..sources.cameras import Array
from .blocks import Block
from .index import FEATURES, FRAMES, POINTS, TARGETS, of_view, read_index
from .targets import GraphArrays, to_graph


def features_name(backbone: str, exact: bool) -> str:
    """`backbone` is the checksum of the frozen weights, so a cache can hold the features of several."""
    return f"{backbone}-fp32" if exact else backbone


def features_stage(name: str, view: int) -> str:
    return of_view(f"{FEATURES}_{name}", view)


class Cache:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = read_index(path)
        self.manifest = self.index.manifest
        self._blocks: dict[str, Block] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_blocks": {}}

    def block(self, stage: str, name: str) -> Block:
        if (key := f"{stage}/{name}") not in self._blocks:
            self._blocks[key] = Block(self.path, key)
        return self._blocks[key]

    def expected(self, stage: str) -> dict[str, str]:
        """The fingerprint that each block of a stage must have. Features follow the frames that they came from."""
        view = stage.rpartition("_")[2]
        planned = of_view(FRAMES, int(view)) if stage.startswith(FEATURES) else stage
        if planned not in self.index.plan:
            views = sorted({*self.index.config.prepare.views, int(view)})
            cure = command("prepare", "--cache", self.path, "--set", f"prepare.views={views}")
            raise InputError(f"The cache {self.path} does not hold view {view}. Run {cure}.")
        return self.index.plan[planned]

    def lacking(self, stage: str) -> list[str]:
        return [name for name, wanted in self.expected(stage).items() if not self.block(stage, name).matches(wanted)]

    def has_features(self, name: str, views: Iterable[int]) -> bool:
        return not any(self.lacking(features_stage(name, view)) for view in views)

    def require(self, stages: Iterable[str], cure: str | None = None) -> None:
        for stage in stages:
            if lacking := self.lacking(stage):
                cure = cure or command("prepare", "--cache", self.path)
                raise InputError(
                    f"The cache {self.path} is incomplete: its {stage.partition('_')[0]} are missing, out of date or "
                    f"damaged in the blocks from scans {some(lacking, 3)}. Run {cure}."
                )

    def fingerprint(self, stages: Iterable[str]) -> str:
        """A hash of the values in these stages. It survives copying the cache, or preparing it again."""
        records = [self.block(stage, name).record for stage in stages for name in self.expected(stage)]
        return digest([record and record.content for record in records], self.manifest.splits)

    def takes(self, split: Split | None) -> dict[int, int]:
        """The number of scans in each take of a split, or of the whole cache."""
        return {take: n for take, n in self.index.takes.items() if split in (None, self.manifest.split_of(take))}

    def read_many(self, stage: str, array: str, scenes: Sequence[SceneId]) -> list[Array]:
        """For scans in ascending order."""
        for scene in scenes:
            if not 0 <= scene.scan < self.index.takes.get(scene.take, 0):
                held = ", ".join(
                    f"{SceneId(take, 0)} to {SceneId(take, n - 1)}" for take, n in self.index.takes.items()
                )
                raise InputError(f"The cache {self.path} has no scan {scene}. It holds {held}.")
        by_block = groupby(map(self.index.block_of, scenes), lambda place: place[0])
        return [row for name, own in by_block for row in self.block(stage, name).rows(array, [at for _, at in own])]

    def read(self, stage: str, array: str, scene: SceneId) -> Array:
        return self.read_many(stage, array, [scene])[0]

    def cloud(self, scene: SceneId) -> tuple[Array, Array]:
        """The voxel cloud: positions [N, 3] in metres, and colours [N, 3]."""
        return self.read(POINTS, "points_m", scene).T.astype(float), self.read(POINTS, "colours", scene).T

    def frame(self, scene: SceneId, view: int) -> Array:
        """JPEG bytes."""
        return self.read(of_view(FRAMES, view), "jpeg", scene)

    def targets(self, split: Split | None, view: int | None = None) -> Iterator[tuple[SceneId, GraphArrays]]:
        """The labelled scans of a split, in order, with their boxes in `view`, or else in the cache's first."""
        self.require([stage := of_view(TARGETS, view or self.index.config.prepare.views[0])])
        for name in self.expected(stage):
            if SceneId.parse(name).take in self.takes(split):
                tables = [self.block(stage, name).table(array) for array in GraphArrays._fields]
                rows = zip(self.index.scenes_of(name), map(GraphArrays._make, zip(*tables)))
                yield from ((scene, arrays) for scene, arrays in rows if arrays.present.any())

    def graphs(self, split: Split | None, view: int | None = None) -> Graphs:
        return {scene: to_graph(arrays, self.manifest) for scene, arrays in self.targets(split, view)}
