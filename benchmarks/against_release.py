"""`Predictor.push`, and training beside a busy process: this checkout against the first release, in one run.

The release is taken from git, and the two libraries that only it needs are installed beside it. One of them,
fpsample, is built from source, which takes a C++ compiler.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

RELEASE, CHECKOUT = "1fcadce", Path(__file__).resolve().parents[1]
SCANS, WARM_UP, ROUNDS, STEPS = 12, 2, 3, 60


def time_pushes(run: Path, take: Path) -> dict[str, float]:
    """From the paths of full-size photos, and a cloud in memory. All that is not the network counts as inputs."""
    import tritemp
    from tritemp.pipeline.sources.clouds import CloudFile

    cameras = {view: take / f"camera{view:02d}.json" for view in (1, 6)}
    predictor, pushes, networks = tritemp.Predictor(run, cameras), [], []
    score = predictor.score

    def timed_score(arrays):
        start = time.perf_counter()
        scan_id = score(arrays)
        networks.append(time.perf_counter() - start)
        return scan_id

    predictor.score = timed_score
    for scan, path in enumerate(sorted(take.glob("pcds/*.pcd"))):
        photos = {view: sorted(take.glob(f"colorimage/camera0{view}_*.jpg"))[scan] for view in predictor.views}
        cloud, start = CloudFile(path, 500).read(), time.perf_counter()
        predictor.push(photos, *cloud)
        pushes.append(time.perf_counter() - start)
    inputs = [whole - network for whole, network in zip(pushes, networks)]
    return {"push": statistics.median(pushes[WARM_UP:]), "inputs": statistics.median(inputs[WARM_UP:])}


class Version:
    def __init__(self, folder: Path) -> None:
        """`folder` holds the package."""
        self.folder = folder

    def python(self, *words: object) -> str:
        environment = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
        options = {"cwd": self.folder, "env": environment | {"PYTHONPATH": str(self.folder)}, "text": True}
        return subprocess.check_output([sys.executable, *map(str, words)], **options)

    def tritemp(self, *words: object) -> None:
        self.python("-m", "tritemp", *words)

    def samples_per_s(self, cache: Path, busy: int) -> float:
        with TemporaryDirectory() as run, ExitStack() as stack:
            for _ in range(busy):
                stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
            settings = "model.text=none", "train.validate_every=1000", f"machine.log_every={STEPS // 3}"
            options = [f"--set={setting}" for setting in settings]
            self.tritemp("train", "--cache", cache, "--run", run, "--max-steps", STEPS, *options)
            rows = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines()[1:])
            return statistics.harmonic_mean(row["samples_per_s"] for row in rows)


def install(folder: Path) -> tuple[Version, Version]:
    release, checkout = Version(folder / "release"), Version(folder / "checkout")
    (release.folder / "tritemp").mkdir(parents=True)
    archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", release.folder / "tritemp"], input=archive, check=True)
    release.python("-m", "pip", "install", "--quiet", "--no-deps", "--target", ".", "fpsample", "pypcd4")
    checkout.folder.mkdir()
    (checkout.folder / "tritemp").symlink_to(CHECKOUT)
    return release, checkout


def compare_pushes(folder: Path, release: Version, checkout: Version) -> None:
    from inputs import full_size_takes

    data, cache, run = full_size_takes(folder / "data", SCANS), folder / "cache", folder / "run"
    release.tritemp("prepare", "--data", data, "--cache", cache)
    options = "--set=train.batch=1", "--set=train.augment.short_sides=[128]", "--set=model.text=none"
    release.tritemp("train", "--cache", cache, "--run", run, "--max-steps", 1, *options)
    words = Path(__file__).resolve(), run, data / "export_holistic_take1_processed"
    rounds = [[json.loads(version.python(*words)) for version in (release, checkout)] for _ in range(ROUNDS)]
    for name in "push", "inputs":
        before, now = (1000 * statistics.median(times[name] for times in version) for version in zip(*rounds))
        print(f"| {name} | {before:,.0f} ms | {now:,.0f} ms | {before / now:.2f}x faster |", flush=True)


def compare_contention(folder: Path, release: Version, checkout: Version) -> None:
    data, cache = folder / "room", folder / "demo-cache"
    checkout.tritemp("simulate", data, "--take", 1, "--scans", 64)
    release.tritemp("prepare", "--data", data, "--cache", cache, "--config", "demo")
    release.tritemp("cache-features", "--cache", cache)
    rates = [[version.samples_per_s(cache, busy) for busy in (0, 1)] for version in (release, checkout)]
    cells = [f"{alone:.0f} samples/s, then {beside:.0f}: {alone / beside:.2f}x slower" for alone, beside in rates]
    print(f"| Training alone, then beside a busy process | {' | '.join(cells)} | |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(print(json.dumps(time_pushes(*map(Path, sys.argv[1:])))))
    with TemporaryDirectory() as temporary:
        versions = install(Path(temporary))
        print("| Job | First release | Today | Ratio |\n|---|---|---|---|")
        compare_pushes(Path(temporary), *versions)
        compare_contention(Path(temporary), *versions)
