"""The GPU table of docs/speed.md, through `tritemp train`, on 8 cores and a full-size cache on disk.

By default it prints the headline rows, each as it comes, and stops within 8 minutes. It starts with nothing compiled.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from inputs import one_block, seconds, training_cache
from safetensors.torch import load_file

import tritemp
from tritemp.model.settings import BackboneSettings
from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.predict.runner import Runner
from tritemp.pipeline.runs.record import CHECKPOINT, read_metrics
from tritemp.pipeline.runs.saved import SavedModel, open_model

CORES, EPOCHS = 8, 60
HEADLINE_TRAINING_S = 420
"""The last minute is kept for the scene."""
TOY_CACHE = ["prepare.frames.short_side=192", "prepare.points.anchors=64"]
TOY_SIDES, TOY_STEPS = "train.augment.short_sides=[160, 192]", 2


@dataclass
class Bench:
    cache: Path
    runs: Path
    weights: str
    plain: bool
    toy: bool
    deadline: float | None

    def train(self, name: str, preset: str, *overrides: str, steps: int | None = None) -> Path:
        """A whole run would choose to compile. These short ones have to be told."""
        common = f"model.backbone.weights={self.weights}", f"machine.compile={str(not self.plain).lower()}"
        options = [f"--set={setting}" for setting in (*common, *overrides, *[TOY_SIDES] * self.toy)]
        options += [f"--max-steps={min(steps, TOY_STEPS) if self.toy else steps}"] if steps else []
        command = ["train", "--cache", self.cache, "--run", self.runs / name, "--config", preset, *options]
        timeout = self.deadline and self.deadline - time.monotonic()
        subprocess.run([sys.executable, "-m", "tritemp", *command], check=True, stdout=sys.stderr, timeout=timeout)
        return self.runs / name

    def rate(self, preset: str, *overrides: str, steps: int) -> str:
        """Over the second half of the steps."""
        run = self.train(preset, preset, *overrides, f"machine.log_every={steps // 2}", steps=steps)
        last = read_metrics(run)[-1]
        return f"{last['samples_per_s']:.0f} samples/s, {last['data_wait']:.1%} waiting for data"

    def two_epochs(self, preset: str) -> str:
        """The second epoch, with its validation and saving, stands for the other 58. The rest is start-up."""
        total = seconds(lambda: self.train(f"{preset}-epochs", preset, "train.epochs=2"))
        first, second = (row for row in read_metrics(self.runs / f"{preset}-epochs") if "val_macro_f1" in row)
        epoch_s = second["elapsed_s"] - first["elapsed_s"]
        minutes = (total + (EPOCHS - 2) * epoch_s) / 60
        return f"{minutes:.0f} minutes for {EPOCHS} epochs, with {total - 2 * epoch_s:.0f} s of start-up"

    def memory(self) -> str:
        last = read_metrics(self.train("800", "paper", "train.augment.short_sides=[800]", steps=10))[-1]
        return f"{last.get('peak_gpu_gib', float('nan')):.1f} GiB at short side 800"

    def gradients(self) -> str:
        """After one step without clipping, AdamW's first moments are a tenth of the gradients."""
        one_step = "model.dropout=0", "train.max_gradient_norm=1e9", "train.augment.short_sides=[480]"
        exact = self.train("exact", "paper", *one_step, "machine.precision=fp32", "machine.compile=false", steps=1)
        default = self.train("default", "paper", *one_step, steps=1)
        wanted, found = (
            torch.cat([t.flatten() for name, t in load_file(run / CHECKPOINT).items() if name.endswith("exp_avg")])
            for run in (exact, default)
        )
        loss = read_metrics(default)[-1]["loss"] / read_metrics(exact)[-1]["loss"] - 1
        error = (found - wanted).double().norm() / wanted.double().norm()
        return f"{abs(loss):.2%} from float32's loss, and {error:.1%} from its gradients"

    def model(self) -> SavedModel:
        """Any run of the paper's model will do."""
        trained = next(self.runs.glob("paper/last.safetensors"), None)
        run = trained.parent if trained else self.train("model", "paper", "machine.compile=false", steps=1)
        return open_model(run, overrides=["machine.compile=false"] * self.plain)

    def evaluation(self) -> str:
        runner, cache = Runner(self.model()), Cache(self.cache)
        predict = partial(runner.predict_scans, cache, cache.scans("val"))
        scans = len(predict())  # The warm-up.
        return f"{scans / seconds(predict):.0f} scenes/s"

    def scene(self) -> str:
        saved = self.model()
        predictor = tritemp.Predictor(saved, saved.manifest.rig, compile=False if self.plain else "auto")
        reader = ScanReader(Cache(self.cache), predictor.views)
        scans = [reader[ScanId(4, scan)] for scan in range(16)]
        times = [seconds(partial(predictor.score, arrays)) for arrays in scans * 3]
        return f"{1000 * statistics.median(times[len(scans) :]):.1f} ms"


HEADLINE = {
    "paper": lambda bench: bench.rate("paper", "train.augment.short_sides=[640]", steps=300),
    "fast": lambda bench: bench.rate("fast", steps=200),
    "memory": Bench.memory,
    "gradients": Bench.gradients,
    "scene": Bench.scene,
}
MEASURES = HEADLINE | {
    "frozen": lambda bench: bench.rate("frozen", steps=400),
    "evaluation": Bench.evaluation,
    "paper-epochs": partial(Bench.two_epochs, preset="paper"),
    "fast-epochs": partial(Bench.two_epochs, preset="fast"),
}


def main(folder: Path, arguments: argparse.Namespace) -> int:
    """Returns the number of rows that failed."""
    block, toy = arguments.block or folder / "block", arguments.dry_run
    names = list(MEASURES) if arguments.all else arguments.only or list(HEADLINE)
    deadline = None if arguments.all or arguments.only else time.monotonic() + HEADLINE_TRAINING_S
    measurable = torch.cuda.is_available() or toy
    if (measurable or arguments.block) and not block.exists():
        one_block(block, TOY_CACHE * toy)
    if not measurable:
        print("There is no GPU here, so the GPU table is not measured.")
        return 0
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    cache = training_cache(block, folder / "cache", arguments.weights, *(16, 16) * toy)
    bench, failures = Bench(cache, folder / "runs", arguments.weights, arguments.plain, toy, deadline), 0
    print(f"{torch.cuda.get_device_name() if torch.cuda.is_available() else 'CPU'}, torch {torch.__version__}\n")
    print("| Measure | Result | Took |\n|---|---|---|", flush=True)
    for name in names:
        start = time.monotonic()
        try:
            result = MEASURES[name](bench)
        except subprocess.SubprocessError as error:
            result, failures = f"Failed ({type(error).__name__}); try --only {name}", failures + 1
        print(f"| {name} | {result} | {time.monotonic() - start:.0f} s |", flush=True)
    return failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, help="These rows, with no time limit.")
    parser.add_argument("--all", action="store_true", help="Every row, with no time limit.")
    parser.add_argument("--plain", action="store_true", help="Neither compiles nor replays.")
    parser.add_argument(
        "--weights", default=BackboneSettings().weights, help="Without the internet: a folder, or none."
    )
    parser.add_argument("--block", type=Path, help="Keeps the 22 MB of input here. Only making it needs Open3D.")
    parser.add_argument("--dry-run", action="store_true", help="A toy size on any device. Its times mean nothing.")
    with TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary), parser.parse_args()))
