"""Test F1 of the simulated room's special cues, for each run named: `python benchmarks/cues.py RUN...`"""

import sys
from dataclasses import replace
from pathlib import Path

from tritemp.pipeline.report.evaluate import evaluate_run
from tritemp.pipeline.runs.saved import open_cache, open_model
from tritemp.pipeline.scoring.scores import score

SHOWN = ["macro_14", "Sawing", "Drilling", "Preparing", "Cutting", "Suturing", "Cementing", "Hammering", "Operating"]


def at_the_side_table(graphs):
    return {
        scan: replace(graph, relations=tuple(r for r in graph.relations if r.object == "secondary_table"))
        for scan, graph in graphs.items()
    }


print("| Run |", " | ".join(SHOWN), "| Touching the secondary table |")
for run in sys.argv[1:]:
    model = open_model(Path(run))
    evaluation = evaluate_run(model, open_cache(model), "test")
    f1 = evaluation.table.set_index("predicate").f1
    beside = score(at_the_side_table(evaluation.predicted), at_the_side_table(evaluation.truth), model.manifest)
    touching = beside.table().set_index("predicate").f1["Touching"]
    print(f"| {run} | {f1['macro_14']:.3f} |", " | ".join(f"{value:.2f}" for value in [*f1[SHOWN[1:]], touching]), "|")
