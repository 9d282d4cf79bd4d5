"""`tritemp prepare` and its four stages."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..cache.blocks import Block
from ..cache.index import (
    FRAMES,
    POINTS,
    PROJECTIONS,
    TARGETS,
    Index,
    Plan,
    add_stage,
    has_index,
    read_index,
    write_index,
    writing,
)
from ..cache.reader import Cache
from ..cluster import run_tasks
from ..errors import Problems, command
from ..provenance import CODE_VERSIONS
from ..sources.dataset import Dataset
from .geometry import check_geometry
from .job import Job
from .plan import BlockPlan, plan_blocks
from .worker import BlockTask, build_block

ALL_STAGES = (FRAMES, POINTS, PROJECTIONS, TARGETS)


class Prepared(NamedTuple):
    scans: int
    built: list[str]
    """The blocks that were written, as stage/block."""
    sources: list[str]
    """In words: the labels, manifest and splits that were used."""


def _index(job: Job, dataset: Dataset, blocks: list[BlockPlan], cache: Path) -> Index:
    plan: Plan = {}
    for block in blocks:
        for stage, fingerprint in block.fingerprints.items():
            plan.setdefault(stage, {})[block.name] = fingerprint
    return Index(
        config=job.config,
        manifest=dataset.manifest,
        data=job.data,
        labels=job.labels,
        manifest_file=job.manifest,
        read_from=[*dataset.label_files, *filter(None, [dataset.manifest_file])],
        times_s={take: [scan.time_s for scan in scans] for take, scans in dataset.takes.items()},
        code_versions={stage: CODE_VERSIONS[stage] for stage in ALL_STAGES},
        takes={take: len(scans) for take, scans in dataset.takes.items()},
        source_px={
            take: {view: c.size_px for view, c in scans[0].cameras.items()} for take, scans in dataset.takes.items()
        },
        plan=plan,
        latest_text=read_index(cache).latest_text if has_index(cache) else None,
    )


def _tasks(
    job: Job, dataset: Dataset, blocks: list[BlockPlan], cache: Path, stages: Collection[str]
) -> list[BlockTask]:
    tasks = []
    for block in blocks:
        lacking = tuple(
            stage
            for stage, fingerprint in block.fingerprints.items()
            if stage.partition("_")[0] in stages and not Block(cache, f"{stage}/{block.name}").matches(fingerprint)
        )
        if lacking:
            tasks.append(BlockTask(cache.absolute(), block, lacking, job.config.prepare, dataset.manifest))
    return tasks


def prepare(
    job: Job,
    cache: Path,
    stages: Collection[str] = ALL_STAGES,
    workers: int | None = None,
    scheduler: str | None = None,
    trust_geometry: bool = False,
) -> Prepared:
    """Builds the blocks of `stages` that are missing or out of date."""
    problems, settings = Problems(), job.config.prepare
    dataset = job.open(problems, labels_required=TARGETS in stages)
    problems.raise_errors()
    blocks = list(plan_blocks(dataset, settings))
    with writing(cache):
        tasks = _tasks(job, dataset, blocks, cache, stages)
        for take in [] if trust_geometry else sorted({task.plan.scans[0].id.take for task in tasks}):
            check_geometry(dataset.takes[take], settings.views, dataset.manifest, problems)
        problems.raise_errors()
        write_index(cache, index := _index(job, dataset, blocks, cache))
        if PROJECTIONS in stages and POINTS not in stages:
            Cache(cache).require([POINTS], command("extract-points", "--cache", cache))
        for stage in index.plan:
            add_stage(cache, stage)
        for faults in run_tasks(build_block, tasks, [len(t.plan.scans) for t in tasks], "prepare", workers, scheduler):
            problems.errors += faults
    problems.errors.sort()
    problems.raise_errors("The rest of the work is kept. Mend these files and run the same command again.")
    built = [f"{stage}/{task.plan.name}" for task in tasks for stage in task.stages]
    return Prepared(sum(index.takes.values()), built, dataset.describe())
