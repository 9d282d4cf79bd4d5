"""`tritemp check --data`: every fault in a download at once, and what preparing it will give."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from ..cache.index import add_stage
from ..core.config import PrepareSettings
from ..core.errors import InputError, Problems
from ..core.manifest import Trust, class_of
from ..sources.dataset import Dataset
from ..sources.inspection import check_files, usable_views
from ..sources.recording import Scan
from ..sources.take_checks import check_geometry, spread_sample
from .chains import Chain, build_chain
from .job import Job
from .plan import plan_blocks
from .targets import box_source, boxes_in_view, outlines
from .worker import BlockTask


def _box_table(dataset: Dataset, view: int) -> Iterator[str]:
    manifest = dataset.manifest
    sources: dict[str, Counter[str]] = {name: Counter() for name in manifest.classes}
    for scan in dataset.scans():
        for name in scan.graph.entities if scan.graph else ():
            sources[class_of(name)][box_source(scan, name, view, manifest) or "nothing"] += 1
    tried: dict[str, list[bool]] = {name: [] for name in manifest.classes}
    for scan in (scan for scans in dataset.numbered().values() for scan in spread_sample(scans)):
        with Problems().collect():
            boxes = boxes_in_view(scan, outlines(scan, cache(scan.read_cloud), manifest), view, manifest)
            for name in scan.graph.entities if scan.graph else ():
                tried[class_of(name)].append(boxes.get(name) is not None)
    yield f"Boxes in view {view}. An entity without one still trains."
    for name, counts in sources.items():
        if counts:
            origins = ", ".join(f"{count:,} from {source}" for source, count in counts.items() if source != "nothing")
            sampled = f"{sum(tried[name])} of {len(tried[name])} got one in the sampled scans"
            yield f"  {name}: {counts.total():,} entities; {origins or 'no source of boxes'}; {sampled}"


def _usual(scans: list[Scan]) -> list[Scan]:
    return [scan for scan in scans if not scan.reduced and not scan.lacks]


def _disk_estimate(dataset: Dataset, settings: PrepareSettings) -> str:
    """Prepares four scans in a temporary folder, and scales up."""
    scans = max(dataset.takes.values(), key=lambda take: len(_usual(take)))
    scans = _usual(scans) or scans
    middle = scans[len(scans) // 2 :][:4]
    plan = next(plan_blocks(replace(dataset, takes={middle[0].id.take: middle}), settings))
    with TemporaryDirectory() as folder:
        for stage in plan.inputs:
            add_stage(Path(folder), stage)
        task = BlockTask(Path(folder), plan, tuple(plan.inputs), settings, dataset.manifest)
        if faults := build_chain(Chain([task])):
            raise InputError("\n".join(faults))
        size = sum(path.stat().st_size for path in Path(folder).glob("*/*/*/c/**/*") if path.is_file())
    total = size / len(plan.scans) * sum(map(len, dataset.takes.values()))
    return f"The cache will need about {total / 1e9:.3g} GB of disk, without backbone features."


def check_data(job: Job, trust_geometry: Trust = False) -> tuple[Problems, list[str]]:
    """Returns the problems and a summary."""
    problems = Problems()
    dataset, settings, _ = job.open(problems)
    scans = list(dataset.scans())
    check_files(scans, settings.views, problems)
    for take in dataset.takes.values():
        views = [view for view in settings.views if all(usable_views(scan, [view]) for scan in _usual(take))]
        check_geometry(take, views, dataset.manifest, problems, trust_geometry)
    kind = "Simulated data" if dataset.manifest.simulated else dataset.manifest.name
    numbered = sum(map(len, dataset.numbered().values()))
    summary = [f"{kind} in {dataset.root}: {numbered:,} scans in takes {list(dataset.takes)}."]
    summary += [f"{len(scans) - numbered:,} further scans fill their windows."] * (len(scans) > numbered)
    summary += dataset.describe()
    if hasattr(dataset.layout, "assumptions"):
        summary += dataset.layout.assumptions(dataset, problems)
    summary += _box_table(dataset, settings.views[0])
    usual = _usual(scans)
    has_all_views = all(len(usable_views(scan, settings.views)) == len(settings.views) for scan in usual)
    if scans and has_all_views and len({scan.cloud is None for scan in usual}) <= 1:
        try:
            summary.append(_disk_estimate(dataset, settings))
        except InputError as error:
            problems.errors += str(error).splitlines()
    return problems, summary
