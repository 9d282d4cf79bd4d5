"""Reads one block's raw files and writes the stages that it lacks."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from ..cache.blocks import block_in, write_block
from ..cache.stages import POINTS, Kind, Stage
from ..cache.targets import to_arrays
from ..core.arrays import Array, Cloud
from ..core.config import PrepareSettings
from ..core.errors import InputError, Problems
from ..core.manifest import Manifest
from ..core.resources import reuse_freed_memory
from ..sources.inspection import inspect_annotations
from ..sources.photos import file_of, mark_of
from ..sources.recording import Scan
from ..transforms.boxes import Outline
from ..transforms.frames import Placement, blank_photo, encode_frame, require_aspect
from ..transforms.points import AnchorTracker, project_anchors, voxelise, without_cloud
from .plan import BlockPlan
from .targets import boxes_in_view, outlines, wanted_entities


@dataclass(frozen=True)
class BlockTask:
    cache: Path
    plan: BlockPlan
    stages: tuple[Stage, ...]
    settings: PrepareSettings
    manifest: Manifest


class _Builder:
    def __init__(self, task: BlockTask) -> None:
        self.task = task
        self.settings = task.settings
        self.problems = Problems()
        self.tracker = AnchorTracker(task.settings.points)
        self.columns: dict[Stage, dict[str, list[Array]]] = {stage: defaultdict(list) for stage in task.stages}
        self.failed: set[Stage] = set()
        self.marks: dict[Stage, list[str]] = defaultdict(list)

    def add(self, stage: Stage, make_row: Callable[[], dict[str, Array]]) -> None:
        """A bad file fails its stage of this block, but the reading goes on, so that all bad files are named."""
        if stage in self.columns:
            try:
                for name, value in make_row().items():
                    self.columns[stage][name].append(value)
            except InputError as error:
                self.problems.errors += str(error).splitlines()
                self.failed.add(stage)

    def frame(self, scan: Scan, view: int) -> dict[str, Array]:
        frames = self.settings.frames
        source_px = self.task.plan.source_px[scan.reduced][view]
        placement = Placement.of(source_px, frames)
        if view not in scan.photos:
            return {"jpeg": encode_frame(blank_photo(placement), placement, frames.jpeg_quality)}
        photo = scan.read_photo(view, placement.photo)
        if view not in scan.cameras:
            try:
                require_aspect(photo, frames, source_px)
            except ValueError as error:
                raise InputError(f"A photo from camera {view} in take {scan.id.take} does not fit: {error}.") from None
        self.marks[Stage(Kind.FRAMES, view)].append(mark_of(scan.photos[view]))
        return {"jpeg": encode_frame(photo, placement, frames.jpeg_quality)}

    def points(self, scan: Scan, read_cloud: Callable[[], Cloud | None]) -> dict[str, Array]:
        cloud = read_cloud()
        if cloud is None or scan.id in self.task.plan.after_gaps:
            self.tracker = AnchorTracker(self.settings.points)
        if cloud is None:
            empty: dict[str, Array] = {"points_m": np.zeros((3, 0), np.float16), "colours": np.zeros((3, 0), np.uint8)}
            return empty | without_cloud(self.settings.points)._asdict()
        try:
            voxels = voxelise(cloud, self.settings.points.voxel_m)
        except ValueError as error:
            raise InputError(f"{file_of(scan.cloud_files()[0])}: cannot use the cloud: {error}.") from None
        self.marks[POINTS] += map(mark_of, scan.cloud_files())
        # The stored cloud is for looking at. Steps of 8 mm and 64 shades are enough, and compress far better.
        points_m = (np.round(voxels.points_m.T * 128) / 128).astype(np.float16)
        stored = {"points_m": points_m, "colours": voxels.colours.T & 0b11111100}
        return stored | self.tracker.push(voxels)._asdict()

    def targets(self, scan: Scan, locate: Callable[[], dict[str, Outline]], view: int) -> dict[str, Array]:
        manifest = self.task.manifest
        try:
            boxes = boxes_in_view(scan, locate(), view, manifest)
        except InputError:
            inspect_annotations(scan, None, self.problems)
            raise
        graph = scan.graph and replace(scan.graph, entities={name: boxes.get(name) for name in scan.graph.entities})
        return to_arrays(graph, manifest, {*wanted_entities(scan, manifest)} - boxes.keys(), boxes)._asdict()

    def lead_in(self, scan: Scan) -> None:
        self.add(POINTS, partial(self.points, scan, scan.read_cloud))
        self.columns.get(POINTS, {}).clear()
        self.marks[POINTS].clear()

    def read(self, scan: Scan) -> None:
        read_cloud = cache(scan.read_cloud)
        locate = cache(partial(outlines, scan, read_cloud, self.task.manifest))
        for view in self.settings.views:
            self.add(Stage(Kind.FRAMES, view), partial(self.frame, scan, view))
            self.add(Stage(Kind.TARGETS, view), partial(self.targets, scan, locate, view))
        self.add(POINTS, partial(self.points, scan, read_cloud))

    def project(self, view: int) -> None:
        """From the anchors just found, or else from those in the cache."""
        stage = Stage(Kind.PROJECTIONS, view)
        plan = self.task.plan
        if POINTS in self.failed:
            self.failed.add(stage)
        elif stage in self.columns:
            stored = block_in(self.task.cache, POINTS, plan.name)
            anchors = self.columns[POINTS]["anchors_m"] if POINTS in self.columns else stored.table("anchors_m")
            self.columns[stage]["pixels"] = [
                project_anchors(a, s.cameras.get(view) if s.cloud else None) for a, s in zip(anchors, plan.scans)
            ]


def _succession(task: BlockTask, stage: Stage) -> dict[str, str]:
    """Runs of version 1 know their cache by the values of every block. So that they can resume, a block notes the
    values that it takes over from, if only the code has changed or if no run learns from it."""
    before = block_in(task.cache, stage, task.plan.name).record
    if before is None:
        return {}
    is_test = task.manifest.split_of(task.plan.scans[0].id.take) == "test"
    has_same_inputs = before.fingerprint in (task.plan.inputs[stage], task.plan.fingerprint(stage))
    return {"succeeds": before.notes.get("succeeds", before.content)} if is_test or has_same_inputs else {}


def build_block(task: BlockTask) -> list[str]:
    """Returns the faults in the block's files. Stages that they do not touch are written."""
    if not (task.cache / task.stages[0].folder).is_dir():
        raise InputError(f"A worker cannot see {task.cache}. Workers need the data and the cache at the same paths.")
    cv2.setNumThreads(0)
    reuse_freed_memory()
    builder = _Builder(task)
    plan = task.plan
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
            write_block(task.cache / stage.folder / plan.name, columns, plan.fingerprint(stage), notes)
    return builder.problems.errors
