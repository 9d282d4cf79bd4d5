"""Times the commands whose work is set by the size of 4D-OR: 6,734 full-size scans, here hard links to a few."""

import json
import random
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from commands import measure
from inputs import full_size_takes

from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.simulate.script import write_script
from tritemp.pipeline.sources.layouts.four_d_or import download
from tritemp.pipeline.sources.layouts.four_d_or.labels import label_record, require_labels

MANIFEST, DISTINCT = load_manifest(), 16


def link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.hardlink_to(source)


def repeat_download(few: Path, root: Path) -> None:
    source, records = few / download.TAKE_FOLDER.format(1), []
    photos = {view: sorted(source.glob(f"colorimage/camera0{view}*")) for view in (1, 6)}
    graphs = require_labels(few / "labels", MANIFEST).graphs
    for take, scans in MANIFEST.scans.items():
        folder = root / download.TAKE_FOLDER.format(take)
        for camera in source.glob("camera*.json"):
            link(camera, folder / camera.name)
        for scan in range(scans):
            scan_id, original = ScanId(take, scan), ScanId(1, scan % DISTINCT)
            for pattern in download.CLOUD, download.POSES:
                link(source / pattern.format(original.scan), folder / pattern.format(scan))
            for view in photos:
                link(photos[view][original.scan], folder / download.PHOTO.format(view, scan))
            link(few / f"instance_labels/{original}.npz", root / f"instance_labels/{scan_id}.npz")
            records.append(label_record(scan_id, graphs[original], {}, MANIFEST))
        rows = [[scan, dict.fromkeys(("pcd", "color_1", "color_6"), f"{scan:06d}")] for scan in range(scans)]
        (folder / download.TIMESTAMPS).write_text(json.dumps(rows))
    (root / "relationships_train.json").write_text(json.dumps({"scans": records}))


def write_test_split(folder: Path, takes: dict[int, int]) -> None:
    """Labels, and predictions with a tenth of the relations lost and the patient numbered among the staff."""
    records, predictions, rng = [], {}, random.Random(0)
    for take, scans in takes.items():
        for scan, cue in enumerate(write_script(scans, np.random.default_rng(take))):
            records.append(label_record(ScanId(take, scan), cue.graph, cue.roles, MANIFEST))
            names = {name: f"human_{n}" for name, n in zip([*cue.roles, "Patient"], rng.sample(range(9), 6))}
            kept = [relation for relation in cue.graph.relations if rng.random() < 0.9]
            predictions[f"{take}_{scan}"] = [[names.get(word, word) for word in relation] for relation in kept]
    (folder / "labels.json").write_text(json.dumps({"scans": records}))
    (folder / "predictions.json").write_text(json.dumps(predictions))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        repeat_download(full_size_takes(folder / "few", DISTINCT), folder / "whole")
        print("| Command | Time |\n|---|---|")
        print(f"| `check --data` | {measure(['check', '--data', 'whole'], folder)[0]:.1f} s |")
        scoring = ["report", "--predictions", "predictions.json", "--labels", "labels.json"]
        test_split = {take: MANIFEST.scans[take] for take in MANIFEST.splits["test"]}
        for takes in test_split, dict.fromkeys(range(100), 12), dict.fromkeys(range(1000), 12):
            write_test_split(folder, takes)
            print(f"| `report --predictions`, {len(takes)} takes | {measure(scoring, folder)[0]:.1f} s |")
