"""A take put together from 4D-OR's real calibration, poses, photos and labels, through the paper's model."""

import json

import pandas as pd
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from real_take import write_real_takes
from safetensors.torch import load_file
from support import cli, needs_real_files, sets

from tritemp.pipeline.runs.record import read_metrics

pytestmark = needs_real_files


def test_real_files_go_through_prepare_text_the_paper_preset_and_the_report(tmp_path, llava_med, capsys):
    write_real_takes(tmp_path)
    cli("prepare", "--workers", 1)
    scan = json.loads(cli("show", "--scene", "1_000001", "--json"))
    assert scan["entities"]["human_1"] == pytest.approx([739.9, 194.7, 882.0, 556.3], abs=0.06)
    assert scan["entities"]["operating_table"] is None and len(scan["relations"]) == 24
    assert scan["bounds_m"][1][2] == pytest.approx(3, abs=0.05)
    cli("show", "--scene", "1_000001")
    assert Image.open("1_000001.png").size == (1280, 960)

    cli("embed-text", "--model", llava_med)
    machine = "machine.log_every=1", "machine.loader_workers=1", "machine.compile=true"
    cli("train", "--max-steps", 2, *sets("train.batch=1", "train.augment.short_sides=[256]", *machine))
    assert "Path: compiled, within" in capsys.readouterr().err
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
