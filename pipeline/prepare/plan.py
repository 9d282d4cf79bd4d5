"""Works out what each block of the cache depends on, so that a change rebuilds that and no more."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..cache.index import FRAMES, POINTS, PROJECTIONS, TARGETS, of_view
from ..config import PrepareSettings
from ..files import digest
from ..graphs import SceneId
from ..manifest import instance_of
from ..provenance import versioned
from ..sources.clouds import CloudFile
from ..sources.dataset import Dataset
from ..sources.recording import Scan


@dataclass(frozen=True)
class BlockPlan:
    scans: list[Scan]
    lead_in: list[Scan]
    """The scans just before, whose clouds hold the first anchors' neighbours in the past."""
    after_gaps: list[SceneId]
    """Those of both that have no past."""
    inputs: dict[str, str]
    """By stage, a hash of the settings and files. Version 1 of the code took this as the fingerprint."""
    fingerprints: dict[str, str]
    """The same with the version of the code."""

    @property
    def name(self) -> str:
        return str(self.scans[0].id)


def plan_blocks(dataset: Dataset, settings: PrepareSettings) -> Iterator[BlockPlan]:
    @cache
    def stamp(path: Path | None) -> object:
        """A file's name, size and time. Hashing 163 GB would take longer than preparing it."""
        try:
            return path and (path.parent.name, path.name, (status := path.stat()).st_size, status.st_mtime_ns)
        except OSError:
            return "missing"

    def cloud(scan: Scan) -> object:
        source = scan.cloud
        geometry = source.units_per_metre if isinstance(source, CloudFile) else [repr(v.camera) for v in source.views]
        return [stamp(path) for path in source.files()], geometry

    def target(scan: Scan) -> object:
        if scan.graph is None:
            return None
        located = (stamp(scan.poses), stamp(scan.instances), cloud(scan)) if scan.poses or scan.instances else None
        return (
            scan.graph.entities,
            scan.graph.relations,
            located,
            *([] if scan.staff_names is None else [scan.staff_names]),
        )

    manifest, timeline = dataset.manifest, dataset.timeline()
    vocabulary = manifest.vocabulary, manifest.patient, [instance_of(n, manifest) for n in manifest.slot_names(1)]
    for take in dataset.takes.values():
        cameras = {view: take[0].cameras[view].model_dump() for view in settings.views}
        for start in range(0, len(take), settings.block_scans):
            scans = take[start : start + settings.block_scans]
            lead_in = take[max(0, start - settings.points.span + 1) : start]
            after_gaps = [s.id for s in (lead_in + scans)[1:] if timeline.stretch(s.id) == s.id]
            clouds = [cloud(scan) for scan in lead_in + scans]
            points = digest(settings.points.model_dump(), len(lead_in), clouds, *after_gaps)
            labels, inputs = digest(vocabulary, [target(scan) for scan in scans]), {POINTS: points}
            fingerprints = {POINTS: versioned(POINTS, points)}
            for view in settings.views:
                photos = [stamp(scan.photos[view]) for scan in scans]
                of_this_view = {
                    FRAMES: digest(settings.frames.model_dump(), photos),
                    PROJECTIONS: digest(points, cameras[view]),
                    TARGETS: digest(labels, cameras[view]),
                }
                for stage, own in of_this_view.items():
                    inputs[of_view(stage, view)] = own
                    # Projections are of the anchors, and so go out of date with the code that chose those.
                    made_from = versioned(POINTS, own) if stage == PROJECTIONS else own
                    fingerprints[of_view(stage, view)] = versioned(stage, made_from)
            yield BlockPlan(scans, lead_in, after_gaps, inputs, fingerprints)
        stamp.cache_clear()
