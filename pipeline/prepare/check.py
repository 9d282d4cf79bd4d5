"""`tritemp check --data`: every fault in a download at once, and what preparing it will give."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ..cache.index import add_stage
from ..config import PrepareSettings
from ..errors import InputError, Problems
from ..manifest import class_of
from ..progress import progress_bar
from ..sources.dataset import Dataset
from ..sources.images import inspect_photo
from ..sources.recording import Scan
from .geometry import check_geometry, sample
from .job import Job
from .plan import plan_blocks
from .targets import box_source, boxed_graph, inspect_annotations, outlines
from .worker import BlockTask, build_block

READERS = 8


def _usable(scan: Scan, views: Sequence[int]) -> list[int]:
    return [view for view in views if view in scan.photos and view in scan.cameras]


def _inspect(scan: Scan, views: Sequence[int]) -> list[str]:
    """Reads headers and the small files whole."""
    problems, points = Problems(), None
    for view in _usable(scan, views):
        with problems.collect():
            inspect_photo(scan.photos[view], scan.cameras[view])
    with problems.collect():
        points = scan.cloud.inspect()
    inspect_annotations(scan, points, problems)
    return problems.errors


def check_files(scans: Sequence[Scan], views: Sequence[int], problems: Problems) -> None:
    with ThreadPoolExecutor(READERS) as pool:
        inspected = pool.map(partial(_inspect, views=views), scans)
        for faults in progress_bar("check", "scan", inspected, total=len(scans)):
            problems.errors += [line for fault in faults for line in fault.splitlines()]


def _box_table(dataset: Dataset, view: int) -> Iterator[str]:
    manifest = dataset.manifest
    sources: dict[str, Counter[str]] = {name: Counter() for name in manifest.classes}
    for scan in dataset.scans():
        for name in scan.graph.entities if scan.graph else ():
            sources[class_of(name)][box_source(scan, name, manifest) or "nothing"] += 1
    tried: dict[str, list[bool]] = {name: [] for name in manifest.classes}
    for scan in (scan for scans in dataset.takes.values() for scan in sample(scans) if view in scan.cameras):
        with Problems().collect():
            graph = boxed_graph(scan, outlines(scan, cache(scan.cloud.read), manifest), view)
            for name, box in graph.entities.items() if graph else ():
                tried[class_of(name)].append(box is not None)
    yield f"Boxes in view {view}. An entity without one still trains."
    for name, counts in sources.items():
        if counts:
            origins = ", ".join(f"{count:,} from {source}" for source, count in counts.items() if source != "nothing")
            sampled = f"{sum(tried[name])} of {len(tried[name])} got one in the sampled scans"
            yield f"  {name}: {counts.total():,} entities; {origins or 'no source of boxes'}; {sampled}"


def _disk_estimate(dataset: Dataset, settings: PrepareSettings) -> str:
    """Prepares four scans in a temporary folder, and scales up."""
    scans = max(dataset.takes.values(), key=len)
    middle = scans[len(scans) // 2 :][:4]
    plan = next(plan_blocks(Dataset(dataset.root, dataset.manifest, {0: middle}), settings))
    with TemporaryDirectory() as folder:
        for stage in plan.fingerprints:
            add_stage(Path(folder), stage)
        if faults := build_block(BlockTask(Path(folder), plan, tuple(plan.fingerprints), settings, dataset.manifest)):
            raise InputError("\n".join(faults))
        size = sum(path.stat().st_size for path in Path(folder).glob("*/*/*/c/**/*") if path.is_file())
    total = size / len(plan.scans) * sum(map(len, dataset.takes.values()))
    return f"The cache will need about {total / 1e9:.3g} GB of disk, without backbone features."


def check_data(job: Job, trust_geometry: bool = False) -> tuple[Problems, list[str]]:
    """Returns the problems and a summary."""
    problems, settings = Problems(), job.config.prepare
    dataset = job.open(problems)
    scans = list(dataset.scans())
    check_files(scans, settings.views, problems)
    for take in [] if trust_geometry else dataset.takes.values():
        check_geometry(
            take, [v for v in settings.views if all(_usable(s, [v]) for s in take)], dataset.manifest, problems
        )
    kind = "Simulated data" if dataset.manifest.simulated else dataset.manifest.name
    summary = [f"{kind} in {dataset.root}: {len(scans):,} scans in takes {list(dataset.takes)}."]
    summary += dataset.describe()
    summary += _box_table(dataset, settings.views[0])
    if scans and all(len(_usable(scan, settings.views)) == len(settings.views) for scan in scans):
        try:
            summary.append(_disk_estimate(dataset, settings))
        except InputError as error:
            problems.errors += str(error).splitlines()
    return problems, summary
