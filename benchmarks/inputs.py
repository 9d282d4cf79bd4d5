"""Benchmark input at the real size: 2048x1536 photos, and 600,000-point clouds of about 100,000 voxels."""

import os
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import tritemp
from tritemp.pipeline.cache.blocks import write_block
from tritemp.pipeline.cache.index import add_stage, write_index
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.cache.stages import TEXT
from tritemp.pipeline.cache.text import prompts, text_block
from tritemp.pipeline.core.arrays import Cloud
from tritemp.pipeline.core.files import digest
from tritemp.pipeline.prepare.build import build_cache
from tritemp.pipeline.prepare.job import Job
from tritemp.pipeline.simulate.as_four_d_or import write_cloud
from tritemp.pipeline.simulate.filming import Filming
from tritemp.pipeline.simulate.writer import simulate
from tritemp.pipeline.sources.clouds import CloudFile

POINTS = 600_000
SHARED = Path(__file__).parents[2] / "shared" / "data"
RANDOM_WEIGHTS = "model.backbone.weights=none"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def seconds(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _surroundings(rng) -> Cloud:
    """The floor and the cluttered walls that the simulated room leaves out."""
    count = POINTS // 2
    floor = rng.uniform((-3, 0, -3), (3, 0, 3), (count // 2, 3))
    along, height, wall = (
        rng.uniform(-3, 3, count // 2),
        rng.uniform(0, 1.4, count // 2),
        rng.integers(4, size=count // 2),
    )
    out = np.where(wall % 2, 1, -1) * (2.8 + 0.15 * np.sin(3 * along) * np.cos(4 * height))
    walls = np.where(wall[:, None] < 2, np.column_stack([along, height, out]), np.column_stack([out, height, along]))
    points_m = np.concatenate([floor, walls])
    # Sensors list their points row by row, so neighbours in the file are neighbours in the room.
    points_m = points_m[np.lexsort((points_m[:, 0], points_m[:, 2] // 0.01))]
    return Cloud(points_m, 150 + 40 * np.sin(points_m @ rng.normal(0, 3, (3, 3))))


def full_size_takes(root: Path, scans: int, takes=(1,), seed: int = 7) -> Path:
    """Simulated takes, with their clouds filled out and their photos given the grain of real ones (0.6 MB)."""
    simulate(root, scans, takes, filming=Filming(seed, width=2048))
    rng = np.random.default_rng(seed)
    around = _surroundings(rng)
    for path in sorted(root.glob("*/pcds/*.pcd")):
        take = path.parts[-3].removeprefix("export_holistic_take").removesuffix("_processed")
        labels, cloud = root / "instance_labels" / f"{take}_{path.stem}.npz", CloudFile(path, 500).read()
        chosen = np.sort(rng.integers(len(cloud.points_m), size=POINTS - len(around.points_m)))
        points_m, colours = (np.concatenate([own[chosen], other]) for own, other in zip(cloud, around))
        noisy = (
            points_m + rng.normal(0, 0.004, points_m.shape),
            (colours + rng.normal(0, 6, colours.shape)).clip(0, 255),
        )
        write_cloud(path, Cloud(noisy[0], noisy[1].astype(np.uint8)), 500)
        np.savez_compressed(
            labels, np.pad(np.load(labels)["arr_0"][chosen], (0, len(around.points_m)), constant_values=-1)
        )
    grain = np.asarray(Image.fromarray(rng.integers(0, 34, (640, 853, 3), np.uint8)).resize((2048, 1536)))
    for path in root.glob("*/colorimage/*.jpg"):
        Image.fromarray(np.asarray(Image.open(path)).clip(16, 238) - 16 + grain).save(path, quality=88)
    return root


def repeat_cache(path: Path, takes: dict[int, int]) -> None:
    """Turns a cache of one whole block into one with these `takes` and numbers of scans, by linking to the block.

    Every read then comes from memory, as it does on a node that can hold the whole cache.
    """
    index = Cache(path).index
    size = index.prepare.block_scans
    names = [f"{take}_{first:06d}" for take, scans in takes.items() for first in range(0, scans, size)]
    for source in list(path.glob("*/*_000000")):
        for name in names:
            if not source.with_name(name).exists():
                shutil.copytree(source, source.with_name(name), copy_function=os.link)
    index.plan = {stage: dict.fromkeys(names, next(iter(blocks.values()))) for stage, blocks in index.plan.items()}
    index.takes = {take: -(-scans // size) * size for take, scans in takes.items()}
    index.source_px = dict.fromkeys(takes, next(iter(index.source_px.values())))
    write_index(path, index)


def add_random_text(path: Path, width: int = 4096) -> None:
    """Embeddings as wide as LLaVA-Med's. Their values do not matter to a timing."""
    cache, rng = Cache(path), np.random.default_rng(0)
    classes, predicates = len(cache.manifest.classes), len(cache.manifest.predicates)
    shapes = {"triplets": (classes, predicates, classes, width), "predicates": (predicates, width)}
    columns = {name: list(rng.standard_normal(shape, np.float32)) for name, shape in shapes.items()}
    add_stage(path, TEXT)
    write_block(
        text_block(cache, "random").path, columns, "", {"model": "random", "prompts": digest(prompts(cache.manifest))}
    )
    write_index(path, cache.index.model_copy(update={"latest_text": "random"}))


def one_block(cache: Path, overrides=()) -> Path:
    """A cache of 16 full-size scans. At 22 MB, it is easily copied to a machine that lacks Open3D."""
    with TemporaryDirectory() as data:
        takes = full_size_takes(Path(data), 16)
        build_cache(Job.resolve(None, takes, overrides=["prepare.block_scans=16", *overrides]), cache)
    return cache


def training_cache(
    block: Path, cache: Path, weights: str = "none", train_scans: int = 4024, val_scans: int = 1332
) -> Path:
    """`one_block` with features and text, repeated on disk to the size of 4D-OR's training and validation splits."""
    shutil.copytree(block, cache)
    tritemp.cache_features(cache, "frozen", [f"model.backbone.weights={weights}"])
    add_random_text(cache)
    repeat_cache(cache, {1: train_scans, 4: val_scans})
    return cache
