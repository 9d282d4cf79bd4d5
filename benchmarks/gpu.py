"""The GPU table of docs/speed.md, through the real training loop, on a full-size cache on disk.

    python benchmarks/gpu.py [--cache DIR] [a.b=c ...]

Without --cache it simulates and prepares 64 full-size scans, and repeats them to the size of 4D-OR. With it, it
repeats a copy of that one-block cache, and needs no Open3D. `machine.compile=true` times the compiled step.
`--dry-run` takes the same path at a toy size on any device, to test this script; its figures mean nothing.
"""

import argparse
import shutil
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from inputs import add_random_text, full_size_takes, repeat_cache, seconds

import tritemp
from tritemp.pipeline.cache.clips import Moment, MomentReader, stack
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.graphs import SceneId
from tritemp.pipeline.predict.inference import encode, infer
from tritemp.pipeline.predict.saved import SavedModel
from tritemp.pipeline.prepare.features import cache_features
from tritemp.pipeline.train.run import read_metrics

TRAIN_SCANS, VAL_SCANS, EPOCHS = 4024, 1332, 60
RANDOM_WEIGHTS = "model.backbone.weights=none"
TOY = ["prepare.block_scans=4", "prepare.frames.short_side=64", "prepare.points.anchors=64"]


def row(what: str, value: str) -> None:
    print(f"| {what} | {value} |", flush=True)


def build_cache(folder: Path, source: Path | None, toy: bool) -> Path:
    cache = folder / "cache"
    if source:
        shutil.copytree(source, cache)
    else:
        from tritemp.pipeline.prepare.job import Job
        from tritemp.pipeline.prepare.stages import prepare

        prepare(Job.resolve(None, full_size_takes(folder / "data", 4 if toy else 64), overrides=TOY * toy), cache)
    cache_features(cache, "frozen", [RANDOM_WEIGHTS])
    add_random_text(cache)
    repeat_cache(cache, {1: 8, 4: 4} if toy else {1: TRAIN_SCANS, 4: VAL_SCANS})
    return cache


def time_training(cache: Path, run: Path, preset: str, overrides: list[str], steps: int) -> tuple[float, float, float]:
    """Samples a second and data wait over the last half of the steps, and the seconds that the run lost to starting."""
    quiet = [RANDOM_WEIGHTS, f"machine.log_every={max(1, steps // 10)}", "train.validate_every=1000"]
    elapsed = seconds(lambda: tritemp.train(cache, run, preset, [*quiet, *overrides], max_steps=steps))
    settled = [entry for entry in read_metrics(run) if entry["step"] > steps // 2]
    rate, wait = (statistics.median(entry[key] for entry in settled) for key in ("samples_per_s", "data_wait"))
    return rate, wait, elapsed - steps * SavedModel(run).config.train.batch / rate


def time_one_scene(saved: SavedModel) -> float:
    """Encodes one new pair of frames, and runs the rest of the model on the window."""
    moment = MomentReader(saved.cache, (1, 6))[SceneId(4, 0)].decoded()
    frames = stack([[moment]]).views[0, 0]

    def step():
        features = encode(saved.network.backbone, frames).cpu().numpy()
        infer(saved.network, stack([[Moment(list(features), *moment[1:])] * 3]))

    return statistics.median(seconds(step) for _ in range(21))


def main(folder: Path, source: Path | None, overrides: list[str], toy: bool) -> None:
    cache, steps = build_cache(folder, source, toy), 2 if toy else 400
    largest = Cache(cache).index.config.prepare.frames.short_side

    def sides(side):
        return [*overrides, f"train.augment.short_sides=[{min(side, largest)}]"]

    print(f"{torch.cuda.get_device_name() if torch.cuda.is_available() else 'CPU'}, torch {torch.__version__}\n")
    print("| Measure | Result |\n|---|---|")
    time_training(cache, folder / "largest", "paper", sides(800), min(steps, 20))
    row("`paper`, peak memory at short side 800", f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")
    row(
        "`paper` at short side 640",
        f"{time_training(cache, folder / '640', 'paper', sides(640), steps)[0]:.0f} samples/s",
    )
    timed = {
        preset: time_training(cache, folder / preset, preset, sides(64) if toy else overrides, steps)
        for preset in ("paper", "fast", "frozen")
    }
    saved = SavedModel(folder / "paper")
    saved.dense("val")  # Warms up.
    saved = SavedModel(folder / "paper")
    scenes_per_s = sum(saved.cache.takes("val").values()) / seconds(lambda: saved.dense("val"))
    for preset, (rate, wait, start) in timed.items():
        minutes = (start + EPOCHS * (TRAIN_SCANS / rate + VAL_SCANS / scenes_per_s)) / 60
        result = f"{rate:.0f} samples/s, {wait:.1%} waiting, {start:.0f} s start-up, {minutes:.0f} minutes projected"
        row(f"`{preset}`, as it stands", result)
    row("Evaluating a split at 800", f"{scenes_per_s:.0f} scenes/s")
    row("One new scene at 800, from prepared inputs", f"{1000 * time_one_scene(saved):.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    if not (torch.cuda.is_available() or arguments.dry_run):
        print("There is no GPU here, so the GPU table is not measured.")
        sys.exit()
    with TemporaryDirectory() as temporary:
        main(Path(temporary), arguments.cache, arguments.overrides, arguments.dry_run)
