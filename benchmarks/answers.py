"""The table of docs/summary.md: one real validation take teaches, and the other is scored, over five seeds."""

import json
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tritemp
from tritemp.pipeline.core.manifest import load_manifest, staff_name
from tritemp.pipeline.sources.layouts.four_d_or.labels import require_labels

ROWS = [("roles", "macro_staff"), ("phases", "macro")]


def scores(labels: Path, take: int, seed: int, shuffled: bool):
    """On the true graphs, with a tenth of their relations dropped."""
    rng, people, rows = random.Random(100 + seed), list(map(staff_name, range(8))), {}
    for scan, graph in require_labels(labels, load_manifest()).graphs.items():
        if scan.take == take:
            names = dict(zip(people, rng.sample(people, 8))) if shuffled else {}
            rows[str(scan)] = [relation for relation in graph.renamed(names).relations if rng.random() > 0.1]
    with TemporaryDirectory() as folder:
        Path(folder, "p.json").write_text(json.dumps(rows))
        table = tritemp.summary(f"{folder}/out", predictions=f"{folder}/p.json", labels=labels).scores
    return table.set_index(["task", "label"]).loc[ROWS, ["f1", "clock_f1"]].to_numpy()


if __name__ == "__main__":
    labels = Path(sys.argv[1])
    print(
        "| Scored on | Staff roles | By the clock | With shuffled numbers | Phases | By the clock |\n"
        + "|---" * 6
        + "|"
    )
    for take in 4, 8:
        plain, shuffled = (
            np.mean([scores(labels, take, seed, mixed) for seed in range(5)], 0) for mixed in (False, True)
        )
        print(f"| Take {take} |", " | ".join(f"{f1:.3f}" for f1 in (*plain[0], shuffled[0, 0], *plain[1])), "|")
