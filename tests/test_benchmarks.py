"""The benchmarks run rarely, and on a GPU that is paid for by the minute, so their input is checked here."""

import runpy
from pathlib import Path

from support import TINY, cli

import tritemp
from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.takes import ScanId

INPUTS = Path(__file__).parents[1] / "benchmarks/inputs.py"


def test_one_block_is_repeated_into_a_cache_that_trains():
    inputs, path = runpy.run_path(str(INPUTS)), Path("cache")
    cli("simulate", "data", "--scans", 5, "--width", 192, "--take", 1, "--workers", 1)
    tritemp.prepare("data", path, TINY, ["prepare.block_scans=5"], workers=1)
    tritemp.cache_features(path)
    inputs["add_random_text"](path, width=8)
    inputs["repeat_cache"](path, {1: 30, 4: 8})
    cache = Cache(path)
    assert (len(cache.graphs("train")), len(cache.graphs("val"))) == (30, 10)
    reader = ScanReader(cache, (1, 6))
    assert (reader[ScanId(4, 7)].pixels == reader[ScanId(1, 2)].pixels).all()
    tritemp.train(path, "run", max_steps=1)
    assert Path("run/last.safetensors").exists()
