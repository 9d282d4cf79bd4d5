"""Reads a cache, and refuses one that is incomplete, stale or damaged."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, starmap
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
        self.timeline = self.index.timeline()
        self._blocks: dict[tuple[Stage, str], Block] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_blocks": {}}

    def block(self, stage: Stage, name: str) -> Block:
        if (stage, name) not in self._blocks:
            self._blocks[stage, name] = block_in(self.path, stage, name)
        return self._blocks[stage, name]

    def block_of(self, scan: ScanId) -> tuple[str, int]:
        """The name of the block that holds a scan, and the scan's row in it."""
        place = self.timeline.place(scan)
        row = place % self.index.prepare.block_scans
        return str(ScanId(scan.take, place - row)), row

    def scans_of(self, block: str) -> list[ScanId]:
        take, first, _ = ScanId.parse(block)
        last = min(first + self.index.prepare.block_scans, self.index.takes[take])
        return [self.timeline.at(take, place) for place in range(first, last)]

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

    def require_window(self, window: int) -> None:
        kept = self.index.prepare.past_scans
        if self.manifest.rules.is_sparse and window - 1 > kept:
            cure = command("prepare", "--cache", self.path, "--set", f"prepare.past_scans={window - 1}")
            raise InputError(
                f"The cache {self.path} keeps {kept} scans before each labelled one, too few for a window of {window}. "
                f"Run {cure}."
            )

    def _contents(self, stages: Iterable[Stage], split: Split) -> list[object]:
        """Each block's take, first place and values, and any unusual numbers that its scans have."""
        blocks = [((first.take, first.number), record.content) for first, record in self._records(stages, split)]
        return [*blocks, *(self.index.numbers[take] for take in self.takes(split) if take in self.index.numbers)]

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
        blocks = self._contents(self.index.input_stages(views), split)
        return digest(blocks, [self.timeline.gaps(take) for take in self.takes(split)])

    def labels_hash(self, split: Split, view: int) -> str:
        return digest(self._contents([Stage(Kind.TARGETS, view)], split), self.manifest.vocabulary)

    def marks(self, split: Split | None, views: Sequence[int]) -> dict[Take, set[str]]:
        """What each take's recordings are known by, whatever its name and the cache's settings."""
        marks: dict[Take, set[str]] = {take: set() for take in self.takes(split)}
        for first, record in self._records(self.index.input_stages(views), split):
            marks[first.take].update(record.notes.get("marks", "").split())
        return marks

    def takes(self, split: Split | None) -> dict[Take, int]:
        """The number of scans in each take of a split, or of the whole cache."""
        wanted = set(self.index.takes if split is None else self.manifest.splits.get(split, ()))
        return {take: scans for take, scans in self.index.takes.items() if take in wanted}

    def numbered(self, take: Take) -> list[ScanId]:
        scans = (self.timeline.at(take, place) for place in range(self.index.takes[take]))
        return [scan for scan in scans if not scan.offset]

    def scans(self, split: Split) -> list[ScanId]:
        """Without those that only fill windows."""
        return [scan for take in self.takes(split) for scan in self.numbered(take)]

    def holds(self, scan: ScanId) -> bool:
        return 0 <= self.timeline.place(scan) < self.index.takes.get(scan.take, 0)

    def require_scan(self, scan: ScanId) -> None:
        if not self.holds(scan):
            held = (f"{scans[0]} to {scans[-1]}" for scans in map(self.numbered, self.index.takes))
            step = self.manifest.rules.row_steps.get(scan.take)
            hint = f" Those of take {scan.take} go in steps of {step}." if step else ""
            raise InputError(f"The cache {self.path} has no scan {scan}. It holds {short_list(held, 20)}.{hint}")

    def read_many(self, stage: Stage, array: str, scans: Sequence[ScanId]) -> list[Array]:
        """For scans in ascending order."""
        rows_by_block: dict[str, list[int]] = {}
        for scan in scans:
            self.require_scan(scan)
            name, row = self.block_of(scan)
            rows_by_block.setdefault(name, []).append(row)
        return [values for name, rows in rows_by_block.items() for values in self.block(stage, name).rows(array, rows)]

    def read(self, stage: Stage, array: str, scan: ScanId) -> Array:
        return self.read_many(stage, array, [scan])[0]

    def cloud(self, scan: ScanId) -> Cloud:
        """The voxel cloud."""
        return Cloud(self.read(POINTS, "points_m", scan).T.astype(float), self.read(POINTS, "colours", scan).T)

    def photo_px(self, scan: ScanId, view: int) -> tuple[int, int]:
        sizes = {0: self.index.source_px[scan.take]} | self.index.later_px.get(scan.take, {})
        place = self.timeline.place(scan)
        return sizes[max(first for first in sizes if first <= place)][view]

    def placement(self, scan: ScanId, view: int) -> Placement:
        return Placement.of(self.photo_px(scan, view), self.index.prepare.frames)

    def is_blank(self, scan: ScanId, view: int) -> bool:
        """Whether its photo is missing, with none to stand in."""
        return view in self.index.incomplete.get(scan.take, {}).get(self.timeline.place(scan), ())

    def frame(self, scan: ScanId, view: int) -> Array:
        """RGB [H, W, 3], without any bars."""
        frame = decode_jpeg(self.read(Stage(Kind.FRAMES, view), "jpeg", scan))
        return frame[self.placement(scan, view).region]

    def small_frames(self, scans: Sequence[ScanId], view: int, at_least: tuple[int, int]) -> Iterator[Array]:
        """As `frame`, for scans in ascending order, and far sooner where a small height and width will do."""
        for some in batched(scans, self.index.prepare.block_scans):
            for scan, jpeg in zip(some, self.read_many(Stage(Kind.FRAMES, view), "jpeg", some)):
                frame = decode_jpeg(jpeg, at_least)
                yield frame[self.placement(scan, view).scaled_to(frame.shape[:2]).region]

    def _block_targets(self, stage: Stage, name: str) -> dict[ScanId, GraphArrays]:
        block = self.block(stage, name)
        tables = [block.table(array) for array in GraphArrays._fields if block.has(array)]
        make = GraphArrays if block.has("labelled") else GraphArrays.of_older_block
        return dict(zip(self.scans_of(name), starmap(make, zip(*tables))))

    def targets(self, split: Split | None, view: int | None = None) -> Iterator[tuple[ScanId, GraphArrays]]:
        """The labelled scans of a split, in order, with their boxes in `view`, or else in the cache's first."""
        stage = Stage(Kind.TARGETS, self.index.prepare.views[0] if view is None else view)
        for first, _ in self._records([stage], split):
            rows = self._block_targets(stage, str(first))
            yield from ((scan, arrays) for scan, arrays in rows.items() if arrays.labelled.item())

    def targets_in_frames(self, split: Split, view: int) -> dict[ScanId, GraphArrays]:
        """As a network learns them. Labels that list no entities leave it to take all for present.

        A blank view can teach nothing.
        """
        return {
            scan: arrays._replace(
                present=arrays.present | self.manifest.rules.related_only,
                boxes=self.placement(scan, view).boxes_in_frame(arrays.boxes),
            )
            for scan, arrays in self.targets(split, view)
            if not self.is_blank(scan, view)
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
        block, _ = self.block_of(scan)
        return to_graph(self._block_targets(stage, block)[scan], self.manifest)

    def graphs(self, split: Split | None, view: int | None = None) -> Graphs:
        return {scan: to_graph(arrays, self.manifest) for scan, arrays in self.targets(split, view)}
