"""The F1 that runs lose when a sensor misses a tenth of the test scans. `python benchmarks/missing.py RUN...`

The runs share one cache, whose recordings must still be there. Neither is changed.
"""

import os
import shutil
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tritemp
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.errors import Problems
from tritemp.pipeline.core.outages import CLOUD
from tritemp.pipeline.runs.record import read_run
from tritemp.pipeline.sources.dataset import open_dataset


def scattered(count, rng):
    return rng.choice(count, count // 10, replace=False)


def in_a_row(count, rng):
    return rng.integers(count - count // 10) + np.arange(count // 10)


def damaged_copy(cache, folder, sensor, choose):
    data = shutil.copytree(cache.index.data, folder / "data", copy_function=os.link)
    takes, rng = open_dataset(data, Problems()).takes, np.random.default_rng(0)
    for scans in map(takes.get, cache.takes("test")):
        for scan in map(scans.__getitem__, choose(len(scans), rng)):
            (scan.cloud.path if sensor == CLOUD else scan.photos[sensor]).unlink()
    copy = shutil.copytree(cache.path, folder / "cache", copy_function=os.link)
    tritemp.prepare(data, copy, workers=1, allow_missing=True)
    tritemp.cache_features(copy)
    return copy


def scores(runs, cache):
    return np.array([tritemp.evaluate(run, "test", cache=cache).loc["macro_14", "f1"] for run in runs])


if __name__ == "__main__":
    runs = [Path(run) for run in sys.argv[1:]]
    record = read_run(runs[0])
    cache = Cache(record.cache)
    whole = scores(runs, cache.path)
    print("| Missing | Scans | Mean F1 lost | Each run |\n|---|---|---|---|")
    for choose, sensor in product((scattered, in_a_row), (*record.config.model.views, CLOUD)):
        with TemporaryDirectory(dir=cache.path.parent) as folder:
            lost = whole - scores(runs, damaged_copy(cache, Path(folder), sensor, choose))
        print(f"| {sensor} | {choose.__name__} | {lost.mean():.3f} | {lost.round(3).tolist()} |", flush=True)
