"""What memory adds when an operation's steps come in an unusual order. `python benchmarks/order.py RUN...`

The runs share the cache of `make demo`. Its test takes are acted out again, with their steps shuffled.
"""

import json
import sys
from itertools import chain, groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tritemp
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.predict.decoding import MEMORIES, Decoding, decode
from tritemp.pipeline.predict.runner import Runner
from tritemp.pipeline.runs.record import read_run
from tritemp.pipeline.runs.saved import open_cache, open_model
from tritemp.pipeline.scoring.scores import score
from tritemp.pipeline.simulate.script import PATIENT
from tritemp.pipeline.simulate.writer import simulate


def done_to_the_patient(scan):
    return {name for _, target, _, name in scan["relationships"] if scan["objects"][str(target)] == PATIENT} - {
        "CloseTo"
    }


def shuffled(scans, rng):
    """The patient still arrives first and leaves last."""
    first, *steps, last = (list(step) for _, step in groupby(scans, done_to_the_patient))
    rng.shuffle(steps)
    return [scan | {"scan": f"{number:06}"} for number, scan in enumerate(chain(first, *steps, last))]


def shuffled_cache(record, folder):
    cache, rng = Cache(record.cache), np.random.default_rng(0)
    scans = json.loads((Path(cache.index.data) / "labels/relationships_test.json").read_bytes())["scans"]
    takes = [shuffled(take, rng) for _, take in groupby(scans, lambda scan: scan["take_idx"])]
    (folder / "labels.json").write_text(json.dumps({"scans": list(chain(*takes))}))
    simulate(folder / "data", takes=cache.takes("test"), labels=folder / "labels.json", workers=1)
    tritemp.prepare(folder / "data", folder / "cache", cache.index.choices.name, workers=1)
    tritemp.cache_features(folder / "cache")
    return folder / "cache"


def scores(run, path):
    """Without memory, and with each strength of it."""
    model = open_model(run)
    cache = open_cache(model, path)
    dense, truth = Runner(model).predict_split(cache, "test").dense, cache.graphs("test", model.views[0])
    graphs = (decode(dense, Decoding(memory=memory), model.manifest) for memory in (0, *MEMORIES))
    return [score(predicted, truth, model.manifest).macro_f1 for predicted in graphs]


if __name__ == "__main__":
    runs = [Path(run) for run in sys.argv[1:]]
    record = read_run(runs[0])
    print("| Order | Without memory |", " | ".join(f"Gain at {memory}" for memory in MEMORIES), "|")
    print("|---" * (2 + len(MEMORIES)) + "|")
    with TemporaryDirectory(dir=record.cache.parent) as folder:
        for order, cache in ("Usual", record.cache), ("Shuffled", shuffled_cache(record, Path(folder))):
            without, *others = np.mean([scores(run, cache) for run in runs], axis=0)
            print(f"| {order} | {without:.3f} |", " | ".join(f"{own - without:+.3f}" for own in others), "|")
