"""`tritemp prepare` and its four stages."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..cache.annotations import write_annotations
from ..cache.blocks import block_in
from ..cache.index import Index, Plan, add_stage, has_index, lock_cache, read_index, write_index
from ..cache.reader import Cache
from ..cache.stages import POINTS, PREPARED_KINDS, Kind
from ..core.cluster import run_tasks
from ..core.errors import Problems, command
from ..core.manifest import Trust
from ..core.provenance import CODE_VERSIONS
from ..sources.inspection import check_files
from ..sources.missing import about_missing
from ..sources.take_checks import check_geometry
from .chains import build_chain, chained
from .job import Job, Opened
from .plan import BlockPlan, plan_blocks
from .worker import BlockTask


class Prepared(NamedTuple):
    scans: int
    built: list[str]
    """The blocks that were written, as stage/block."""
    sources: list[str]
    """In words: the labels, manifest and splits that were used."""


def _index(job: Job, opened: Opened, blocks: list[BlockPlan], cache: Path) -> Index:
    dataset, settings, choices = opened
    plan: Plan = {}
    for block in blocks:
        for stage in block.inputs:
            plan.setdefault(stage.folder, {})[block.name] = block.fingerprint(stage)
    takes = dataset.takes.items()
    timeline = dataset.timeline()
    sizes = {block.scans[0].id.take: block.source_px for block in blocks}
    return Index(
        prepare=settings,
        choices=choices,
        manifest=dataset.manifest,
        data=job.data,
        labels=job.labels,
        manifest_file=job.manifest,
        read_from=[*dataset.label_files, *filter(None, [dataset.manifest_file])],
        times_s={take: [scan.time_s for scan in scans] for take, scans in takes},
        code_versions={kind: CODE_VERSIONS[kind] for kind in PREPARED_KINDS},
        takes={take: len(scans) for take, scans in takes},
        numbers={take: [(scan.number, scan.offset) for scan in ids] for take, ids in timeline.ids.items()},
        source_px={take: sizes[take][scans[0].reduced] for take, scans in takes},
        later_px={
            take: {place: sizes[take][scans[place].reduced] for place in sorted(timeline.cuts[take])}
            for take, scans in takes
            if timeline.cuts[take]
        },
        incomplete={
            take: lacking
            for take, scans in takes
            if (lacking := {place: scan.blank_views for place, scan in enumerate(scans) if scan.lacks})
        },
        plan=plan,
        latest_text=read_index(cache).latest_text if has_index(cache) else None,
    )


def _tasks(opened: Opened, blocks: list[BlockPlan], cache: Path, kinds: Collection[Kind]) -> list[BlockTask]:
    tasks = []
    for block in blocks:
        wanted = [stage for stage in block.inputs if stage.kind in kinds]
        missing = [
            stage for stage in wanted if not block_in(cache, stage, block.name).matches(block.fingerprint(stage))
        ]
        if missing:
            tasks.append(BlockTask(cache.absolute(), block, tuple(missing), opened.settings, opened.dataset.manifest))
    return tasks


def build_cache(
    job: Job,
    cache: Path,
    kinds: Collection[Kind] = PREPARED_KINDS,
    workers: int | None = None,
    scheduler: str | None = None,
    trust_geometry: Trust = False,
) -> Prepared:
    """Builds the blocks of these `kinds` that are missing or out of date."""
    problems = Problems()
    opened = job.open(problems, labels_required=Kind.TARGETS in kinds)
    dataset, settings, _ = opened
    if job.earlier and job.earlier.incomplete and not job.allow_missing:  # Before its good blocks go out of date.
        check_files(list(dataset.scans()), settings.views, problems)
    problems.raise_errors(about_missing(problems))
    blocks = list(plan_blocks(dataset, settings))
    with lock_cache(cache):
        tasks = _tasks(opened, blocks, cache, kinds)
        for take in sorted({task.plan.scans[0].id.take for task in tasks}):
            check_geometry(dataset.takes[take], settings.views, dataset.manifest, problems, trust_geometry)
        problems.raise_errors()
        index = _index(job, opened, blocks, cache)
        write_index(cache, index)
        if Kind.TARGETS in kinds:
            write_annotations(cache, dataset.annotations)
        if Kind.PROJECTIONS in kinds and Kind.POINTS not in kinds:
            Cache(cache).require([POINTS], command("extract-points", "--cache", cache))
        for stage in index.stages():
            add_stage(cache, stage)
        chains = chained(tasks)
        sizes = [sum(len(task.plan.scans) for task in chain.tasks) for chain in chains]
        for faults in run_tasks(build_chain, chains, sizes, "prepare", workers, scheduler):
            problems.errors += faults
    problems.errors.sort()
    problems.raise_errors(
        f"The rest of the work is kept. Mend these files and run the same command again. {about_missing(problems)}"
    )
    built = [f"{stage.folder}/{task.plan.name}" for task in tasks for stage in task.stages]
    return Prepared(sum(map(len, dataset.numbered().values())), built, dataset.describe())
