"""The Dask task: reads one block's raw files and writes the stages that it lacks."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from ..allowance import reuse_freed_memory
from ..cache.blocks import Block, write_block
from ..cache.index import FRAMES, POINTS, PROJECTIONS, TARGETS, of_view
from ..cache.targets import to_arrays
from ..config import PrepareSettings
from ..errors import InputError, Problems
from ..manifest import Manifest
from ..provenance import file_mark
from ..sources.cameras import Array
from ..sources.clouds import Cloud
from ..sources.images import read_photo
from ..sources.recording import Scan
from .frames import encode_frame, frame_size
from .plan import BlockPlan
from .points import AnchorTracker, project_anchors, voxelise
from .targets import Outline, boxed_graph, inspect_annotations, outlines, unsourced


@dataclass(frozen=True, repr=False)
class BlockTask:
    cache: Path
    plan: BlockPlan
    stages: tuple[str, ...]
    settings: PrepareSettings
    manifest: Manifest

    def __repr__(self) -> str:
        return f"scans {self.plan.name} to {self.plan.scans[-1].id}"


def scan_voxels(scan: Scan, cloud: Cloud, voxel_m: float) -> Cloud:
    try:
        return voxelise(cloud, voxel_m)
    except ValueError as error:
        raise InputError(f"{scan.cloud.files()[0]}: cannot use the cloud: {error}.") from None


class _Builder:
    def __init__(self, task: BlockTask) -> None:
        self.task, self.settings = task, task.settings
        self.problems = Problems()
        self.tracker = AnchorTracker(task.settings.points)
        self.columns: dict[str, dict[str, list[Array]]] = {stage: defaultdict(list) for stage in task.stages}
        self.failed: set[str] = set()
        self.marks: dict[str, list[str]] = defaultdict(list)

    def add(self, stage: str, make_row: Callable[[], dict[str, Array]]) -> None:
        """A bad file fails its stage of this block, but the reading goes on, so that all bad files are named."""
        if stage in self.columns:
            try:
                for name, value in make_row().items():
                    self.columns[stage][name].append(value)
            except InputError as error:
                self.problems.errors += str(error).splitlines()
                self.failed.add(stage)

    def frame(self, scan: Scan, view: int) -> dict[str, Array]:
        photo = read_photo(scan.photos[view], scan.cameras[view], frame_size(self.settings.frames.short_side))
        self.marks[of_view(FRAMES, view)].append(file_mark(scan.photos[view]))
        return {"jpeg": encode_frame(photo, self.settings.frames)}

    def points(self, scan: Scan, cloud: Cloud) -> dict[str, Array]:
        voxels = scan_voxels(scan, cloud, self.settings.points.voxel_m)
        if scan.id in self.task.plan.after_gaps:
            self.tracker = AnchorTracker(self.settings.points)
        self.marks[POINTS] += map(file_mark, scan.cloud.files())
        # The stored cloud is for looking at. Steps of 8 mm and 64 shades are enough, and compress far better.
        points_m = (np.round(voxels.points_m.T * 128) / 128).astype(np.float16)
        stored = {"points_m": points_m, "colours": voxels.colours.T & 0b11111100}
        return stored | self.tracker.push(voxels)._asdict()

    def targets(self, scan: Scan, located: Callable[[], dict[str, Outline]], view: int) -> dict[str, Array]:
        try:
            manifest = self.task.manifest
            return to_arrays(boxed_graph(scan, located(), view), manifest, unsourced(scan, view, manifest))._asdict()
        except InputError:
            inspect_annotations(scan, None, self.problems)
            raise

    def lead_in(self, scan: Scan) -> None:
        self.add(POINTS, lambda: self.points(scan, scan.cloud.read()))
        self.columns.get(POINTS, {}).clear()
        self.marks[POINTS].clear()

    def read(self, scan: Scan) -> None:
        cloud = cache(scan.cloud.read)
        located = cache(partial(outlines, scan, cloud, self.task.manifest))
        for view in self.settings.views:
            self.add(of_view(FRAMES, view), partial(self.frame, scan, view))
            self.add(of_view(TARGETS, view), partial(self.targets, scan, located, view))
        self.add(POINTS, lambda: self.points(scan, cloud()))

    def project(self, view: int) -> None:
        """From the anchors just found, or else from those in the cache."""
        stage, plan = of_view(PROJECTIONS, view), self.task.plan
        if POINTS in self.failed:
            self.failed.add(stage)
        elif stage in self.columns:
            stored = Block(self.task.cache, f"{POINTS}/{plan.name}")
            anchors = self.columns[POINTS]["anchors_m"] if POINTS in self.columns else stored.table("anchors_m")
            self.columns[stage]["pixels"] = [project_anchors(a, s.cameras[view]) for a, s in zip(anchors, plan.scans)]


def _succession(task: BlockTask, stage: str) -> dict[str, str]:
    """Runs of version 1 know their cache by the values of every block. So that they can resume, a block notes the
    values that it takes over from, if only the code has changed or if no run learns from it."""
    before = Block(task.cache, f"{stage}/{task.plan.name}").record
    if before is None:
        return {}
    is_test = task.manifest.split_of(task.plan.scans[0].id.take) == "test"
    has_same_inputs = before.fingerprint in (task.plan.inputs[stage], task.plan.fingerprints[stage])
    return {"succeeds": before.notes.get("succeeds", before.content)} if is_test or has_same_inputs else {}


def build_block(task: BlockTask) -> list[str]:
    """Returns the faults in the block's files. Stages that they do not touch are written."""
    if not (task.cache / task.stages[0]).is_dir():
        raise InputError(f"A worker cannot see {task.cache}. Workers need the data and the cache at the same paths.")
    cv2.setNumThreads(0)
    reuse_freed_memory()
    builder, plan = _Builder(task), task.plan
    for scan in plan.lead_in:
        builder.lead_in(scan)
    for scan in plan.scans:
        builder.read(scan)
    for view in task.settings.views:
        builder.project(view)
    for stage, columns in builder.columns.items():
        if stage not in builder.failed:
            notes = {"marks": " ".join(builder.marks[stage])} if builder.marks[stage] else {}
            notes |= _succession(task, stage)
            write_block(task.cache / stage / plan.name, columns, plan.fingerprints[stage], notes)
    return builder.problems.errors
