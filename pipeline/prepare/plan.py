"""Works out what each block of the cache depends on, so that a change rebuilds that and no more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from ..cache.index import PhotoSizes
from ..cache.stages import POINTS, Kind, Stage
from ..core.config import PrepareSettings
from ..core.files import digest
from ..core.manifest import instance_of
from ..core.migrations import version_1_frame_settings
from ..core.provenance import versioned
from ..core.takes import ScanId
from ..sources.clouds import CloudFile, DepthSensor
from ..sources.dataset import Dataset
from ..sources.photos import PhotoSource
from ..sources.recording import Scan
from ..sources.video import VideoFrame

Stamp = Callable[[PhotoSource], object]


@dataclass(frozen=True)
class BlockPlan:
    name: str
    scans: list[Scan]
    lead_in: list[Scan]
    """The scans just before, whose clouds hold the first anchors' neighbours in the past."""
    after_gaps: list[ScanId]
    """Those of both that have no past."""
    source_px: dict[str, PhotoSizes]
    """Of the take's photos, for each way in which its scans are `reduced`."""
    inputs: dict[Stage, str]
    """A hash of the settings and files. Version 1 of the code took this as the fingerprint."""

    def fingerprint(self, stage: Stage) -> str:
        """Its inputs with the version of the code."""
        made_from = self.inputs[stage]
        if stage.kind is Kind.PROJECTIONS:  # They are of the anchors, and so go out of date with the code of those.
            made_from = versioned(Kind.POINTS, made_from)
        return versioned(stage.kind, made_from)


def _stamp(path: PhotoSource) -> object:
    """A file's name, size and time. Hashing 163 GB would take longer than preparing it."""
    if isinstance(path, VideoFrame):
        return _stamp(path.path), path.stamp
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return path.parent.name, path.name, status.st_size, status.st_mtime_ns


def _sensor_inputs(sensor: DepthSensor) -> str:
    """A sensor of registered millimetres is known by its camera alone, as in version 1."""
    return repr(sensor.camera if sensor == DepthSensor(sensor.camera) else sensor)


def _cloud_inputs(scan: Scan, stamp: Stamp) -> object:
    source = scan.cloud
    if source is None:
        return None
    geometry = (
        source.units_per_metre if isinstance(source, CloudFile) else [_sensor_inputs(v.sensor) for v in source.views]
    )
    return [stamp(path) for path in source.files()], geometry


def _target_inputs(scan: Scan, view: int, stamp: Stamp) -> object:
    if scan.graph is None:
        return None
    located = None
    if scan.poses or scan.instances:
        files = [source and stamp(source.path) for source in (scan.poses, scan.instances)]
        located = [*files, _cloud_inputs(scan, stamp)]
    drawn = scan.drawn_boxes.get(view, {})
    inputs: list[object] = [{name: drawn.get(name) for name in scan.graph.entities}, scan.graph.relations, located]
    if view in scan.masks:
        inputs.append([stamp(scan.masks[view].path), dict(scan.masks[view].values)])
    if scan.poses and scan.poses.staff_names is not None:
        inputs.append(scan.poses.staff_names)
    if drawn and (undrawn := scan.graph.entities.keys() - drawn.keys()):  # Unknown, which is not out of view.
        inputs.append(sorted(undrawn))
    return inputs


def _stage_inputs(
    dataset: Dataset, settings: PrepareSettings, lead_in: list[Scan], scans: list[Scan], after_gaps: list[ScanId]
) -> dict[Stage, str]:
    manifest = dataset.manifest
    stamp = cache(_stamp)
    vocabulary = [manifest.vocabulary, manifest.patient, [instance_of(n, manifest) for n in manifest.slot_names(1)]]
    vocabulary += ["related_only"] * manifest.rules.related_only
    cameras = next((scan.cameras for scan in scans if scan.cameras), {})
    inputs = {}
    if dataset.has_clouds:
        clouds = [_cloud_inputs(scan, stamp) for scan in lead_in + scans]
        gaps = [scan if scan.offset else (scan.take, scan.number) for scan in after_gaps]
        inputs[POINTS] = digest(settings.points.model_dump(), len(lead_in), clouds, *gaps)
    for view in settings.views:
        camera = cameras[view].model_dump() if view in cameras else None
        photos = [stamp(scan.photos[view]) if view in scan.photos else None for scan in scans]
        labels = digest(vocabulary, [_target_inputs(scan, view, stamp) for scan in scans])
        inputs[Stage(Kind.FRAMES, view)] = digest(version_1_frame_settings(settings.frames), photos)
        if POINTS in inputs:
            inputs[Stage(Kind.PROJECTIONS, view)] = digest(inputs[POINTS], camera)
        inputs[Stage(Kind.TARGETS, view)] = digest(labels, camera)
    return inputs


def _photo_sizes(take: list[Scan], views: Sequence[int]) -> dict[str, PhotoSizes]:
    """Going by the first scan that is `reduced` in each way, and whose photo is not missing."""
    sizes = {}
    for reduced in dict.fromkeys(scan.reduced for scan in take):
        scans = [scan for scan in take if scan.reduced == reduced]
        sizes[reduced] = {
            view: next((s for s in scans if view not in s.lacks), scans[0]).photo_px(view) for view in views
        }
    return sizes


def plan_blocks(dataset: Dataset, settings: PrepareSettings) -> Iterator[BlockPlan]:
    timeline = dataset.timeline()
    for take, listed in dataset.takes.items():
        sizes = _photo_sizes(listed, settings.views)
        for start in range(0, len(listed), settings.block_scans):
            lead_in = listed[max(0, start - settings.points.span + 1) : start]
            scans = listed[start : start + settings.block_scans]
            after_gaps = [scan.id for scan in (lead_in + scans)[1:] if timeline.stretch(scan.id) == scan.id]
            inputs = _stage_inputs(dataset, settings, lead_in, scans, after_gaps)
            yield BlockPlan(str(ScanId(take, start)), scans, lead_in, after_gaps, sizes, inputs)
