"""The GPU table of docs/speed.md, through `tritemp train`, on 8 cores and a full-size cache on disk.

Everything is measured twice: as it runs by default, and compiled, starting from an empty compiler cache.
"""

import argparse
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from inputs import RANDOM_WEIGHTS, one_block, seconds, training_cache
from safetensors.torch import load_file

import tritemp
from tritemp.pipeline.cache.clips import MomentReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.graphs import SceneId
from tritemp.pipeline.predict.saved import SavedModel
from tritemp.pipeline.train.run import CHECKPOINT, read_metrics

CORES, EPOCHS = 8, 60
TOY_CACHE = ["prepare.frames.short_side=192", "prepare.points.anchors=64"]
TOY_SIDES = "train.augment.short_sides=[160, 192]"


@dataclass
class Bench:
    cache: Path
    runs: Path
    compiled: bool
    toy: bool

    def train(self, name: str, preset: str, *overrides: str, steps: int | None = None) -> Path:
        run, machine = self.runs / name, f"machine.compile={str(self.compiled).lower()}"
        options = [f"--set={setting}" for setting in (RANDOM_WEIGHTS, machine, *overrides, *[TOY_SIDES] * self.toy)]
        options += [f"--max-steps={min(steps, 6) if self.toy else steps}"] if steps else []
        command = ["train", "--cache", self.cache, "--run", run, "--config", preset, *options]
        subprocess.run([sys.executable, "-m", "tritemp", *command], check=True, stdout=sys.stderr)
        return run

    def two_epochs(self, preset: str) -> str:
        """The second epoch, with its validation and saving, stands for the other 58. The rest is start-up."""
        total = seconds(lambda: self.train(preset, preset, "train.epochs=2"))
        rows = read_metrics(self.runs / preset)
        first, second = (row for row in rows if "val_macro_f1" in row)
        epoch_s, settled = second["elapsed_s"] - first["elapsed_s"], rows[rows.index(first) + 1 :]
        rate = statistics.harmonic_mean(row["samples_per_s"] for row in settled)
        wait = statistics.mean(row["data_wait"] for row in settled)
        return (
            f"{rate:.0f} samples/s, {wait:.1%} waiting for data, {total - 2 * epoch_s:.0f} s of start-up, "
            f"{(total + (EPOCHS - 2) * epoch_s) / 60:.0f} minutes for {EPOCHS} epochs"
        )

    def at_640(self) -> str:
        last = read_metrics(
            self.train("640", "paper", "train.augment.short_sides=[640]", "machine.log_every=200", steps=400)
        )[-1]
        return f"{last['samples_per_s']:.0f} samples/s, {last['data_wait']:.1%} waiting for data"

    def memory(self) -> str:
        last = read_metrics(self.train("800", "paper", "train.augment.short_sides=[800]", steps=10))[-1]
        return f"{last.get('peak_gpu_gib', float('nan')):.1f} GiB at short side 800"

    def gradients(self) -> str:
        """With the weights held still, AdamW's first moments are a running mean of the gradients."""
        still = "model.dropout=0", "train.learning_rate=1e-20", "train.augment.short_sides=[480, 544]"
        plain = self.train("plain", "paper", *still, "machine.precision=fp32", "machine.compile=false", steps=10)
        fast = self.train("still", "paper", *still, steps=10)
        wanted, found = (
            torch.cat([t.flatten() for name, t in load_file(run / CHECKPOINT).items() if name.endswith("exp_avg")])
            for run in (plain, fast)
        )
        loss = read_metrics(fast)[-1]["loss"] / read_metrics(plain)[-1]["loss"] - 1
        error = (found - wanted).double().norm() / wanted.double().norm()
        return f"{abs(loss):.2%} from float32's loss, and {error:.1%} from its gradients"

    def model(self) -> Path:
        return self.train("model", "paper", "machine.compile=false", steps=1)

    def evaluation(self) -> str:
        saved = SavedModel(self.model())
        saved.dense("val")  # The warm-up.
        again = SavedModel(saved.folder)
        again.network = saved.network
        return f"{sum(saved.cache.takes('val').values()) / seconds(lambda: again.dense('val')):.0f} scenes/s"

    def scene(self) -> str:
        predictor = tritemp.Predictor(self.model(), compile=self.compiled)
        reader = MomentReader(Cache(self.cache), predictor.views)
        moments = [reader[SceneId(4, scan)].decoded() for scan in range(16)]
        times = [seconds(partial(predictor.score, moment)) for moment in moments * 3]
        return f"{1000 * statistics.median(times[len(moments) :]):.1f} ms"


MEASURES = {
    **{preset: partial(Bench.two_epochs, preset=preset) for preset in ("paper", "fast", "frozen")},
    "paper-640": Bench.at_640,
    "memory": Bench.memory,
    "gradients": Bench.gradients,
    "evaluation": Bench.evaluation,
    "scene": Bench.scene,
}


def main(folder: Path, arguments: argparse.Namespace) -> None:
    block, toy = arguments.block or folder / "block", arguments.dry_run
    measurable = torch.cuda.is_available() or toy
    if (measurable or arguments.block) and not block.exists():
        one_block(block, TOY_CACHE * toy)
    if not measurable:
        return print("There is no GPU here, so the GPU table is not measured.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    cache = training_cache(block, folder / "cache", *(16, 16) * toy)
    print(f"{torch.cuda.get_device_name() if torch.cuda.is_available() else 'CPU'}, torch {torch.__version__}\n")
    print("| Measure | Mode | Result |\n|---|---|---|")
    for mode in arguments.modes:
        bench = Bench(cache, folder / mode, mode == "compiled", toy)
        for name in arguments.only:
            if (name, mode) != ("evaluation", "compiled"):  # A split is never compiled: it is over too soon.
                print(f"| {name} | {mode} | {MEASURES[name](bench)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--modes", nargs="+", choices=(modes := ["default", "compiled"]), default=modes)
    parser.add_argument("--block", type=Path, help="Keeps the 22 MB of input here. Only making it needs Open3D.")
    parser.add_argument("--dry-run", action="store_true", help="A toy size on any device. Its times mean nothing.")
    with TemporaryDirectory() as temporary:
        main(Path(temporary), parser.parse_args())
