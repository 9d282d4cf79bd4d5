"""Test F1 of the simulated room's special cues, for each run named: `python benchmarks/cues.py RUN...`"""

import sys
from dataclasses import replace
from pathlib import Path

from tritemp.pipeline.predict.saved import SavedModel
from tritemp.pipeline.report.scores import score

SHOWN = ["macro_14", "Sawing", "Drilling", "Preparing", "Cutting", "Suturing", "Cementing", "Hammering", "Operating"]


def at_the_side_table(graphs):
    return {
        scene: replace(graph, relations=tuple(r for r in graph.relations if r.object == "secondary_table"))
        for scene, graph in graphs.items()
    }


print("| Run |", " | ".join(SHOWN), "| Touching the secondary table |")
for run in sys.argv[1:]:
    saved = SavedModel(Path(run))
    predicted, truth = saved.predict("test"), saved.truth("test")
    f1 = score(predicted, truth, saved.manifest).table().set_index("predicate").f1
    touching = score(at_the_side_table(predicted), at_the_side_table(truth), saved.manifest).f1()[13]
    print(f"| {run} | {f1['macro_14']:.3f} |", " | ".join(f"{value:.2f}" for value in [*f1[SHOWN[1:]], touching]), "|")
