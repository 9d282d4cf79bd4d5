"""The probes of docs/simulation.md: where can Sawing be told from Drilling? `python benchmarks/motion.py demo/cache`"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from tritemp.model.view_temp import ViewTemp
from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.choices import Request

AROUND_THE_KNEE = np.s_[:, 2:14, 5:19]
"""Cells of view 6."""
SETTINGS = Request.read("demo-paper").config().model


def examples(reader, split):
    """For each scan with either predicate: the window, the surgeon's box in view 1, and whether it is Sawing."""
    return [
        (reader.clip(scan, 3), np.array(graph.entities[subject]), predicate == "Sawing")
        for scan, graph in reader.cache.graphs(split).items()
        for subject, predicate, _ in graph.relations
        if predicate in ("Sawing", "Drilling") and graph.entities[subject]
    ]


def maps(clip):
    return np.stack([scan.views[1] for scan in clip])[AROUND_THE_KNEE].astype(np.float32)


def anchor_changes(clip):
    """For each anchor, how far its nearest voxel was a scan ago, and how much its neighbours' mean has changed."""
    now, before = clip[-1].points.patches[:2].astype(np.float32)
    return np.column_stack([np.linalg.norm(before[:3, :, 0], axis=0), np.abs(now.mean(-1) - before.mean(-1)).T])


def in_the_box(clip, box):
    pixels = clip[-1].pixels[0, :, :2]
    return anchor_changes(clip)[((box[:2] - 0.02 < pixels) & (pixels < box[2:] + 0.02)).all(axis=1)].max(axis=0)


def on_the_tool(clip, _):
    red, _, blue = clip[-1].points.patches[0, 3:].astype(int)
    return anchor_changes(clip)[(red - blue).max(axis=1).argmax()]


LINEAR = {
    "View 6, the present alone": lambda clip, _: maps(clip)[2].max(axis=(0, 1)),
    "View 6, the change since the last scan": lambda clip, _: np.abs(np.diff(maps(clip), axis=0)[1]).max(axis=(0, 1)),
    "The change at the anchor on the tool": on_the_tool,
    "Its maximum over the anchors in the surgeon's box": in_the_box,
}


def linear_probe(describe, train, val):
    (x, y), (held_x, held_y) = (zip(*((describe(c, box), y) for c, box, y in own)) for own in (train, val))
    probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / 0.3, max_iter=500)).fit(x, y)
    return roc_auc_score(held_y, probe.decision_function(held_x))


def view_temp_probe(is_random, seed, train, val):
    torch.manual_seed(seed)
    (x, y), (held_x, held_y) = (
        (torch.tensor(np.stack([maps(clip) for clip, *_ in own])), torch.tensor([float(y) for *_, y in own]))
        for own in (train, val)
    )
    mix, width = ViewTemp(SETTINGS, SETTINGS.kernels_by_view()[1]), SETTINGS.width
    for scale in () if is_random else mix.scales:
        nn.init.dirac_(scale.weight)
    cells = nn.Sequential(nn.Linear(x.shape[-1], width), nn.LayerNorm(width), mix, nn.Linear(width, width), nn.ReLU())
    head = nn.Linear(width, 1)
    groups = [{"params": [p], "lr": min(2e-3, 0.25 / p[0].numel())} for p in (*cells.parameters(), *head.parameters())]
    optimiser = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
    for _ in range(150):
        batch = torch.randint(len(x), (6,))
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(head(cells(x[batch]).amax((1, 2)))[:, 0], y[batch]).backward()
        optimiser.step()
    return roc_auc_score(held_y, head(cells(held_x).amax((1, 2)))[:, 0].detach())


if __name__ == "__main__":
    cache = Cache(Path(sys.argv[1]))
    features = next(cache.path.glob("features_*_6")).name.split("_")[1]
    train, val = map(partial(examples, ScanReader(cache, (1, 6), features)), ("train", "val"))
    print(f"{len(train)} training and {len(val)} validation scans.\n\n| Probe | Area under the ROC curve |\n|---|---|")
    for name, describe in LINEAR.items():
        print(f"| {name} | {linear_probe(describe, train, val):.2f} |")
    for name, is_random in ("at random", True), ("as the identity", False):
        areas = ", ".join(f"{view_temp_probe(is_random, seed, train, val):.2f}" for seed in range(3))
        print(f"| ViewTemp on view 6, with kernels that start {name} | {areas} |", flush=True)
