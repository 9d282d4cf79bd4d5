"""Reads a cache, and refuses one that is incomplete, stale or damaged."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from ..core.arrays import Array, Cloud
from ..core.errors import InputError, command, short_list
from ..core.files import digest
from ..core.graphs import Graphs, SceneGraph
from ..core.jpeg import decode_jpeg
from ..core.manifest import Split
from ..core.provenance import CODE_VERSIONS, versioned
from ..core.takes import ScanId, Take
from ..core.timing import Timeline
from ..transforms.frames import Placement
from .blocks import Block, Record, block_in
from .index import read_index
from .stages import POINTS, Kind, Stage, for_views
from .targets import GraphArrays, to_graph


class Cache:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = read_index(path)
        self.manifest = self.index.manifest
        self.timeline = Timeline(self.manifest.interval_s, self.index.times_s)
        self._blocks: dict[tuple[Stage, str], Block] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_blocks": {}}

    def block(self, stage: Stage, name: str) -> Block:
        if (stage, name) not in self._blocks:
            self._blocks[stage, name] = block_in(self.path, stage, name)
        return self._blocks[stage, name]

    def fingerprints(self, stage: Stage) -> dict[str, str]:
        """The one that each block of a stage must have. Features follow the frames that they came from."""
        if stage.kind is Kind.FEATURES:
            frames = self.fingerprints(Stage(Kind.FRAMES, stage.view))
            return {name: versioned(Kind.FEATURES, fingerprint) for name, fingerprint in frames.items()}
        if stage.folder in self.index.plan:
            return self.index.plan[stage.folder]
        if stage.view is None or stage.view in self.index.prepare.views:
            raise InputError(f"The cache {self.path} has no {stage.kind}, since its recordings have no clouds.")
        views = sorted({*self.index.prepare.views, stage.view})
        cure = command("prepare", "--cache", self.path, "--set", f"prepare.views={views}")
        raise InputError(f"The cache {self.path} does not hold view {stage.view}. Run {cure}.")

    def outdated(self) -> list[str]:
        """A caution, if code that has since been corrected made any of its stages."""
        kinds = ", ".join(kind for kind, version in self.index.code_versions.items() if version < CODE_VERSIONS[kind])
        cure = command("prepare", "--cache", self.path)
        caution = f"An earlier release made the {kinds} in {self.path}. {cure} renews them: see the changelog."
        return [caution] if kinds else []

    def missing_blocks(self, stage: Stage) -> list[str]:
        return [
            name for name, wanted in self.fingerprints(stage).items() if not self.block(stage, name).matches(wanted)
        ]

    def has_features(self, name: str, views: Iterable[int]) -> bool:
        return not any(map(self.missing_blocks, for_views(Kind.FEATURES, views, name)))

    def require(self, stages: Iterable[Stage], cure: str | None = None) -> None:
        for stage in stages:
            if missing := self.missing_blocks(stage):
                cure = cure or command("prepare", "--cache", self.path)
                raise InputError(
                    f"The cache {self.path} is incomplete: its {stage.kind} are missing, out of date or "
                    f"damaged in the blocks from scans {short_list(missing, 3)}. Run {cure}."
                )

    def _records(self, stages: Iterable[Stage], split: Split | None) -> Iterator[tuple[ScanId, Record]]:
        """Of each block, with its first scan."""
        takes = self.takes(split)
        for stage in stages:
            self.require([stage])
            for name in self.fingerprints(stage):
                first = ScanId.parse(name)
                if first.take in takes and (record := self.block(stage, name).record):
                    yield first, record

    def version_1_fingerprint(self, views: Sequence[int]) -> str:
        """Of the whole cache, as runs of that version recorded it."""
        records = self._records(self.index.training_stages(views), None)
        return digest([record.notes.get("succeeds", record.content) for _, record in records], self.manifest.splits)

    def scans_hash(self, split: Split, views: Sequence[int]) -> str:
        """Of all that a model reads in a split. It survives copying the cache, or preparing it again."""
        blocks = [(first, record.content) for first, record in self._records(self.index.input_stages(views), split)]
        return digest(blocks, [self.timeline.gaps(take) for take in self.takes(split)])

    def labels_hash(self, split: Split, view: int) -> str:
        records = self._records([Stage(Kind.TARGETS, view)], split)
        return digest([(first, record.content) for first, record in records], self.manifest.vocabulary)

    def marks(self, split: Split, views: Sequence[int]) -> dict[Take, set[str]]:
        """What each take's recordings are known by, whatever its name and the cache's settings."""
        marks: dict[Take, set[str]] = {take: set() for take in self.takes(split)}
        for first, record in self._records(self.index.input_stages(views), split):
            marks[first.take].update(record.notes.get("marks", "").split())
        return marks

    def takes(self, split: Split | None) -> dict[Take, int]:
        """The number of scans in each take of a split, or of the whole cache."""
        wanted = set(self.index.takes if split is None else self.manifest.splits.get(split, ()))
        return {take: scans for take, scans in self.index.takes.items() if take in wanted}

    def scans(self, split: Split) -> list[ScanId]:
        return [ScanId(take, number) for take, count in self.takes(split).items() for number in range(count)]

    def holds(self, scan: ScanId) -> bool:
        return 0 <= scan.number < self.index.takes.get(scan.take, 0)

    def require_scan(self, scan: ScanId) -> None:
        if not self.holds(scan):
            held = (f"{ScanId(take, 0)} to {ScanId(take, count - 1)}" for take, count in self.index.takes.items())
            raise InputError(f"The cache {self.path} has no scan {scan}. It holds {short_list(held, 20)}.")

    def read_many(self, stage: Stage, array: str, scans: Sequence[ScanId]) -> list[Array]:
        """For scans in ascending order."""
        rows_by_block: dict[str, list[int]] = {}
        for scan in scans:
            self.require_scan(scan)
            name, row = self.index.block_of(scan)
            rows_by_block.setdefault(name, []).append(row)
        return [values for name, rows in rows_by_block.items() for values in self.block(stage, name).rows(array, rows)]

    def read(self, stage: Stage, array: str, scan: ScanId) -> Array:
        return self.read_many(stage, array, [scan])[0]

    def cloud(self, scan: ScanId) -> Cloud:
        """The voxel cloud."""
        return Cloud(self.read(POINTS, "points_m", scan).T.astype(float), self.read(POINTS, "colours", scan).T)

    def placement(self, take: Take, view: int) -> Placement:
        return Placement.of(self.index.source_px[take][view], self.index.prepare.frames)

    def frame(self, scan: ScanId, view: int) -> Array:
        """RGB [H, W, 3], without any bars."""
        frame = decode_jpeg(self.read(Stage(Kind.FRAMES, view), "jpeg", scan))
        return frame[self.placement(scan.take, view).region]

    def _block_targets(self, stage: Stage, name: str) -> dict[ScanId, GraphArrays]:
        block = self.block(stage, name)
        tables = [block.table(array) for array in GraphArrays._fields if block.has(array)]
        make = GraphArrays if block.has("labelled") else GraphArrays.of_older_block
        return dict(zip(self.index.scans_of(name), starmap(make, zip(*tables))))

    def targets(self, split: Split | None, view: int | None = None) -> Iterator[tuple[ScanId, GraphArrays]]:
        """The labelled scans of a split, in order, with their boxes in `view`, or else in the cache's first."""
        stage = Stage(Kind.TARGETS, self.index.prepare.views[0] if view is None else view)
        for first, _ in self._records([stage], split):
            rows = self._block_targets(stage, str(first))
            yield from ((scan, arrays) for scan, arrays in rows.items() if arrays.labelled.item())

    def targets_in_frames(self, split: Split, view: int) -> dict[ScanId, GraphArrays]:
        """With the boxes as a network sees them."""
        return {
            scan: arrays._replace(boxes=self.placement(scan.take, view).boxes_in_frame(arrays.boxes))
            for scan, arrays in self.targets(split, view)
        }

    def has_labels(self, split: Split) -> bool:
        return next(self.targets(split), None) is not None

    def default_split(self) -> Split:
        """The first that has labels, of test, validation and training."""
        order: tuple[Split, ...] = ("test", "val", "train")
        return next(filter(self.has_labels, order), "test")

    def graph(self, scan: ScanId, view: int) -> SceneGraph:
        """Empty for a scan without labels."""
        stage = Stage(Kind.TARGETS, view)
        self.require([stage])
        self.require_scan(scan)
        block, _ = self.index.block_of(scan)
        return to_graph(self._block_targets(stage, block)[scan], self.manifest)

    def graphs(self, split: Split | None, view: int | None = None) -> Graphs:
        return {scan: to_graph(arrays, self.manifest) for scan, arrays in self.targets(split, view)}
