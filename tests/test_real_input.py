"""A take put together from 4D-OR's real calibration, poses, photos and labels, through the paper's model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from support import REAL_LABELS, SHARED, cli, needs_real_files, sets, take_folder

from tritemp.pipeline.simulate.writer import write_cloud
from tritemp.pipeline.sources.clouds import Cloud
from tritemp.pipeline.sources.poses import read_poses
from tritemp.pipeline.train.run import read_metrics

pytestmark = needs_real_files


def real_take(root, take, poses, records):
    folder, rng = take_folder(root, take), np.random.default_rng(take)
    shutil.copytree(SHARED / "cameras", folder)
    for name in "colorimage", "pcds", "annotations":
        folder.chmod(0o755)
        (folder / name).mkdir()
    for view in 1, 6:
        shutil.copy(
            SHARED / f"photos/take_1_cam_{view}_clean_bg.jpg",
            folder / f"colorimage/camera0{view}_colorimage-00009{view}.jpg",
        )
    for scan, pose in enumerate(poses):
        shutil.copy(SHARED / "poses" / pose, folder / f"annotations/{scan:06d}.json")
        joints_m = np.concatenate(list(read_poses(SHARED / "poses" / pose, "Patient").values()))
        bodies = rng.choice(joints_m, 100_000) + rng.normal(0, 0.05, (100_000, 3))
        points_m = np.vstack([rng.uniform((-3, 0, -3), (3, 0.01, 3), (500_000, 3)), bodies])
        write_cloud(
            folder / f"pcds/{scan:06d}.pcd", Cloud(points_m, rng.integers(120, 180, points_m.shape, np.uint8)), 500
        )
    rows = [
        [str(scan * 10**9), {"pcd": f"{scan:06d}", "color_1": "000091", "color_6": "000096"}]
        for scan in range(len(poses))
    ]
    (folder / "timestamp_to_pcd_and_frames_list.json").write_text(json.dumps(rows))
    return [record | {"take_idx": take, "scan": f"{scan:06d}"} for scan, record in enumerate(records)]


def test_real_files_go_through_prepare_text_the_paper_preset_and_the_report(tmp_path, llava_med):
    root, records = tmp_path / "datasets" / "4D-OR", json.loads(REAL_LABELS.read_text())["scans"][300:302]
    (tmp_path / "data").mkdir()
    for take, split in (1, "train"), (4, "validation"):
        scans = real_take(root, take, ["000031.json", "000032.json"], records)
        (tmp_path / f"data/relationships_{split}.json").write_text(json.dumps({"scans": scans}))
    cli("prepare", "--workers", 1)
    scene = json.loads(cli("show", "--scene", "1_000001", "--json"))
    assert scene["entities"]["human_1"] == pytest.approx([739.9, 194.7, 882.0, 556.3], abs=0.06)
    assert scene["entities"]["operating_table"] is None and len(scene["relations"]) == 24
    assert scene["bounds_m"][1][2] == pytest.approx(3, abs=0.05)
    cli("show", "--scene", "1_000001")
    assert Image.open("1_000001.png").size == (1280, 960)

    cli("embed-text", "--model", llava_med)
    cli("train", "--max-steps", 2, *sets("train.batch=1", "train.augment.short_sides=[256]", "machine.log_every=1"))
    metrics = read_metrics(tmp_path / "runs/paper")
    assert len(metrics) == 2 and all(0 < row["loss_text"] < row["loss"] < 100 for row in metrics)
    ours, detr = (
        load_file("runs/paper/last.safetensors"),
        load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors")),
    )
    for name, original in (
        ("backbone.resnet.layer4.2.conv3.weight", "model.backbone.conv_encoder.model.layer4.2.conv3.weight"),
        ("detector.decoder.5.fc2.weight", "model.decoder.layers.5.fc2.weight"),
    ):
        assert torch.allclose(ours[name], detr[original], atol=1e-4) and not torch.equal(ours[name], detr[original])
    assert "Simulated" not in cli("report")
    assert pd.read_csv("runs/paper/report/per_predicate.csv").support.iloc[-1] == 2 * 10 * 9
