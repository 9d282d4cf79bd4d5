"""The CPU table of docs/speed.md: each job against `baseline.py`, in one run."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import baseline
import cv2
import numpy as np
import torch
from inputs import SMOL, full_size_takes, seconds

from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.cache.text import prompts
from tritemp.pipeline.core.choices import Request
from tritemp.pipeline.core.errors import Problems
from tritemp.pipeline.prepare.build import build_cache
from tritemp.pipeline.prepare.job import Job
from tritemp.pipeline.prepare.language_model import LanguageModel
from tritemp.pipeline.train.batches import TrainingBatches

SCANS, SAMPLES = 128, 24


def row(job: str, plain: float, ours: float) -> None:
    print(f"| {job} | {1000 * plain:,.0f} ms | {1000 * ours:,.1f} ms | {plain / ours:.1f}x |", flush=True)


def on_one_core(work) -> float:
    """Pins every thread, since the libraries start their own."""
    cores = os.sched_getaffinity(0)

    def pin(allowed):
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), allowed)

    pin({min(cores)})
    try:
        return seconds(work)
    finally:
        pin(cores)


def main(folder: Path) -> None:
    job, cache, rng = (
        Job.resolve(None, full_size_takes(folder / "data", SCANS)),
        folder / "cache",
        np.random.default_rng(0),
    )
    scans = job.open(Problems()).dataset.takes[1]
    cv2.setNumThreads(0)
    print("| Job | Baseline | tritemp | Ratio |\n|---|---|---|---|")
    plain = on_one_core(lambda: [baseline.prepare_scan(scan) for scan in scans[::4]]) / len(scans[::4])
    row("`prepare`, a scan on one core", plain, on_one_core(lambda: build_cache(job, cache, workers=1)) / SCANS)

    batches = TrainingBatches(
        ScanReader(Cache(cache), (1, 6)), Request.read("paper", ["train.augment.short_sides=[640]"]).config()
    )
    plain = on_one_core(lambda: [baseline.training_sample(scans[i : i + 3], rng) for i in range(SAMPLES)]) / SAMPLES
    row(
        "An augmented sample on one core",
        plain,
        on_one_core(lambda: [batches[i] for i in range(SAMPLES)]) / SAMPLES / 4,
    )

    model, sentences = (
        LanguageModel(SMOL, torch.device("cpu")),
        [text for kind in prompts(Cache(cache).manifest) for text in kind],
    )
    plain = seconds(lambda: baseline.embed_one_at_a_time(model.network, model.tokenizer, sentences))
    row(f"`embed-text`, {len(sentences)} sentences", plain, seconds(lambda: model.embed(sentences)))

    size = sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) / SCANS
    voxels = len(Cache(cache).cloud(scans[SCANS // 2].id)[0])
    print(f"\nCache: {size / 1e6:.2f} MB a scan ({voxels:,} voxels), so {size * 6734 / 1e9:.1f} GB for 6,734 scans.")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
