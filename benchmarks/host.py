"""The work that stays on the CPU when a GPU trains. It bounds the GPU table, and needs no GPU to measure."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from inputs import RANDOM_WEIGHTS, one_block, seconds, training_cache

from tritemp.model.network import seeded_backbone
from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.loading import Loader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.choices import Request
from tritemp.pipeline.core.compute.hardware import Hardware
from tritemp.pipeline.predict.chunks import CHUNK_SCANS, Chunks
from tritemp.pipeline.runs.encoding import features_of
from tritemp.pipeline.train.batches import TrainingBatches

SAMPLES = 640


def supply(job: str, items, size: int) -> None:
    """Through a loader process and its socket, with no scans kept in memory."""
    with Loader(items, range(SAMPLES // size + 1), 1, torch.device("cpu")) as loader:
        next(loaded := iter(loader))
        print(f"| {job} | {SAMPLES / seconds(lambda: sum(1 for _ in loaded)):.0f} a second |", flush=True)


def main(folder: Path) -> None:
    cache = Cache(training_cache(one_block(folder / "block"), folder / "cache"))
    print("| Job | From one loader process |\n|---|---|")
    for preset in "paper", "fast", "frozen":
        config = Request.read(preset, [RANDOM_WEIGHTS]).config()
        frozen = config.model.backbone.frozen
        features = features_of(seeded_backbone(config.model), Hardware.find()) if frozen else None
        batches = TrainingBatches(ScanReader(cache, config.model.views, features), config)
        supply(f"`{preset}` samples", batches, config.train.batch)
    supply("Scenes to evaluate", Chunks(ScanReader(cache, config.model.views), cache.scans("val"), 3), CHUNK_SCANS)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
