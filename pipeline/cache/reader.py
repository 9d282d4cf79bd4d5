"""Reads a cache, and refuses one that is incomplete, stale or damaged."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, starmap
from pathlib import Path
from typing import Any

from ..errors import InputError, command, some
from ..files import digest
from ..graphs import Graphs, SceneGraph, SceneId
from ..manifest import Split
from ..provenance import CODE_VERSIONS, versioned
from ..sources.cameras import Array
from ..timing import Timeline
from .blocks import Block, Record
from .index import FEATURES, FRAMES, POINTS, PROJECTIONS, TARGETS, of_view, read_index
from .targets import GraphArrays, to_graph


def features_name(backbone: str, exact: bool) -> str:
    """`backbone` is the checksum of the frozen weights, so a cache can hold the features of several."""
    return f"{backbone}-fp32" if exact else backbone


def features_stage(name: str, view: int) -> str:
    return of_view(f"{FEATURES}_{name}", view)


def input_stages(views: Sequence[int]) -> list[str]:
    """Those that a model of these views reads."""
    return [*(of_view(FRAMES, view) for view in views), POINTS, *(of_view(PROJECTIONS, view) for view in views)]


class Cache:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = read_index(path)
        self.manifest = self.index.manifest
        self.timeline = Timeline(self.manifest.interval_s, self.index.times_s)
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
        blocks = self.index.plan[planned]
        return blocks if planned == stage else {name: versioned(FEATURES, frames) for name, frames in blocks.items()}

    def outdated(self) -> list[str]:
        """A caution, if code that has since been corrected made any of its stages."""
        stages = [stage for stage, version in self.index.code_versions.items() if version < CODE_VERSIONS[stage]]
        cure = command("prepare", "--cache", self.path)
        caution = (
            f"An earlier release made the {', '.join(stages)} in {self.path}. {cure} renews them: see the changelog."
        )
        return [caution] if stages else []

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

    def _records(self, stages: Iterable[str], split: Split | None) -> Iterator[tuple[SceneId, Record]]:
        takes = self.takes(split)
        for stage in stages:
            self.require([stage])
            for name in self.expected(stage):
                if (first := SceneId.parse(name)).take in takes and (record := self.block(stage, name).record):
                    yield first, record

    def fingerprint(self, stages: Iterable[str]) -> str:
        """Of the whole cache, as runs of version 1 recorded it."""
        contents = [record.notes.get("succeeds", record.content) for _, record in self._records(stages, None)]
        return digest(contents, self.manifest.splits)

    def scans_hash(self, split: Split, views: Sequence[int]) -> str:
        """Of all that a model reads in a split. It survives copying the cache, or preparing it again."""
        blocks = [(first, record.content) for first, record in self._records(input_stages(views), split)]
        return digest(blocks, [self.timeline.gaps(take) for take in self.takes(split)])

    def labels_hash(self, split: Split, view: int) -> str:
        records = self._records([of_view(TARGETS, view)], split)
        return digest([(first, record.content) for first, record in records], self.manifest.vocabulary)

    def marks(self, split: Split, views: Sequence[int]) -> dict[int, set[str]]:
        """What each take's recordings are known by, whatever its number and the cache's settings."""
        marks: dict[int, set[str]] = {take: set() for take in self.takes(split)}
        for first, record in self._records(input_stages(views), split):
            marks[first.take].update(record.notes.get("marks", "").split())
        return marks

    def takes(self, split: Split | None) -> dict[int, int]:
        """The number of scans in each take of a split, or of the whole cache."""
        wanted = set(self.index.takes if split is None else self.manifest.splits.get(split, ()))
        return {take: scans for take, scans in self.index.takes.items() if take in wanted}

    def _require_scans(self, scenes: Sequence[SceneId]) -> None:
        for scene in scenes:
            if not 0 <= scene.scan < self.index.takes.get(scene.take, 0):
                held = ", ".join(
                    f"{SceneId(take, 0)} to {SceneId(take, n - 1)}" for take, n in self.index.takes.items()
                )
                raise InputError(f"The cache {self.path} has no scan {scene}. It holds {held}.")

    def read_many(self, stage: str, array: str, scenes: Sequence[SceneId]) -> list[Array]:
        """For scans in ascending order."""
        self._require_scans(scenes)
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

    def _block_targets(self, stage: str, name: str) -> Iterator[tuple[SceneId, GraphArrays]]:
        block = self.block(stage, name)
        tables = [block.table(array) for array in GraphArrays._fields if block.has(array)]
        make = GraphArrays if block.has("labelled") else GraphArrays.of_older_block
        return zip(self.index.scenes_of(name), starmap(make, zip(*tables)))

    def targets(self, split: Split | None, view: int | None = None) -> Iterator[tuple[SceneId, GraphArrays]]:
        """The labelled scans of a split, in order, with their boxes in `view`, or else in the cache's first."""
        for first, _ in self._records([stage := of_view(TARGETS, view or self.index.config.prepare.views[0])], split):
            yield from (row for row in self._block_targets(stage, str(first)) if row[1].labelled[0])

    def graph(self, scene: SceneId, view: int) -> SceneGraph:
        """Empty for a scan without labels."""
        self.require([stage := of_view(TARGETS, view)])
        self._require_scans([scene])
        return to_graph(dict(self._block_targets(stage, self.index.block_of(scene)[0]))[scene], self.manifest)

    def graphs(self, split: Split | None, view: int | None = None) -> Graphs:
        return {scene: to_graph(arrays, self.manifest) for scene, arrays in self.targets(split, view)}
