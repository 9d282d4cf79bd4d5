"""What the low precisions may change, and that float32 reaches everywhere when it is asked for."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from networks import CPU, build, loss_and_gradients
from support import RIG, TINY, cli, sets
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import tritemp
from tritemp.model import half_precision, resnet
from tritemp.model.point_temp import Point4DConvolution
from tritemp.model.settings import BackboneSettings, ModelSettings
from tritemp.model.view_temp import SameSizeConv
from tritemp.pipeline.cache.clips import ScanReader, stack
from tritemp.pipeline.core.compute.hardware import Hardware
from tritemp.pipeline.predict.chunks import predict_scans
from tritemp.pipeline.predict.inference import load_inference
from tritemp.pipeline.predict.window import Window
from tritemp.pipeline.runs.encoding import features_of
from tritemp.pipeline.runs.saved import open_cache, open_model


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def distance(found, expected):
    return float((found.double() - expected.double()).norm() / expected.double().norm())


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def test_a_kernel_wider_than_its_map_has_the_right_bf16_gradient():
    conv, maps, gradients = SameSizeConv(256, 256, 9), torch.randn(12, 2, 3, 256).permute(0, 3, 1, 2), []
    for in_bf16 in True, False:
        with torch.autocast("cpu", enabled=in_bf16):
            gradients += torch.autograd.grad(conv(maps).float().square().sum(), conv.weight)
    assert (gradients[0] - gradients[1]).abs().max() < 0.02 * gradients[1].abs().max()


def test_bf16_gives_the_loss_and_gradients_of_float32_within_rounding(cache):
    plain, batches = build(cache, TINY, "model.dropout=0", "model.detector.from_peaks=false")
    plain.model.detector.scores.bias.data += 2
    fast = copy.deepcopy(plain)
    fast.hardware = Hardware(CPU, bf16=True)
    (loss, gradients), (fast_loss, fast_gradients) = (loss_and_gradients(o, batches[0][0]) for o in (plain, fast))
    assert fast_loss == pytest.approx(loss, rel=0.01) and fast_loss != loss
    assert distance(flat(fast_gradients.values()), flat(gradients.values())) < 0.05


@pytest.mark.parametrize("away_m", [0, 10])
@torch.no_grad()
def test_the_4d_convolution_is_as_right_in_bf16_wherever_the_room_is(away_m):
    conv, anchors_m, features = Point4DConvolution(16, 32, 1), 3 * torch.rand(2, 1, 256, 3), torch.zeros(2, 1, 256, 16)
    links = torch.cdist(anchors_m[:, :, :128], anchors_m).topk(8, largest=False).indices[:, :, None]
    with torch.autocast("cpu"):
        found = conv(features, anchors_m + away_m, links)
    assert distance(found, conv(features, anchors_m, links)) < 0.01


def backbone_gradient(network, pictures, direction, autocast):
    with torch.autocast("cpu", enabled=autocast):
        features = network(pictures)
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    return flat(torch.autograd.grad(features, trained, direction))


@pytest.fixture
def small_backbone():
    pictures = torch.randint(256, (1, 48, 48, 3), dtype=torch.uint8)
    return resnet.ResNet50(ModelSettings(backbone=BackboneSettings(stages=2))), pictures, torch.randn(1, 3, 3, 512)


def test_a_backbone_that_learns_on_a_cpu_is_not_rounded(small_backbone):
    assert torch.equal(backbone_gradient(*small_backbone, True), backbone_gradient(*small_backbone, False))


@pytest.mark.parametrize("size", [1e-9, 1, 1e6])
def test_a_gpus_float16_backbone_takes_gradients_of_any_size(small_backbone, monkeypatch, size):
    network, pictures, direction = small_backbone
    monkeypatch.setattr(half_precision, "is_float16_quick", lambda _: True)
    found, expected = (backbone_gradient(network, pictures, size * direction, low) for low in (True, False))
    assert 0 < distance(found, expected) < 0.08


@torch.no_grad()
def test_a_gpus_first_layer_rounds_only_its_output(small_backbone):
    network, pictures, _ = small_backbone
    normalised = ((pictures - network.mean) / network.std).permute(0, 3, 1, 2)
    expected = resnet.conv_norm(normalised, network.resnet.conv1, network.resnet.bn1)[0]
    found = network._first_layer_in_float16(pictures)[0]
    assert distance(found, expected) < 1.05 * distance(expected.half(), expected)


def test_a_bias_added_apart_as_on_a_gpu_gives_the_same_gradient(small_backbone, monkeypatch):
    for name, values in small_backbone[0].named_buffers():
        if name.endswith("bias"):
            values.normal_(std=0.1)
    expected = backbone_gradient(*small_backbone, False)
    monkeypatch.setattr(resnet, "adds_bias_for_free", lambda _: False)
    assert distance(backbone_gradient(*small_backbone, False), expected) < 1e-3


class Types(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        if operation.overloadpacket in (torch.ops.aten.convolution, torch.ops.aten.addmm, torch.ops.aten.mm):
            self.seen |= {tensor.dtype for tensor in tree_leaves(args) if isinstance(tensor, torch.Tensor)}
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_float32_reaches_features_validation_prediction_and_the_export(brief_cache, brief_data, monkeypatch, precision):
    monkeypatch.setattr("tritemp.pipeline.core.compute.hardware.has_bf16", lambda _: True)
    with Types() as types:
        cli("train", "--cache", brief_cache, "--run", "run", *sets(f"machine.precision={precision}", "train.epochs=1"))
        cli("export", "--run", "run", "--out", "model")
        cli("predict", "--run", "model", "--data", brief_data, "--out", "predictions")
    stored = {json.loads(path.read_text())["data_type"] for path in brief_cache.glob("features_*/*/maps/zarr.json")}
    assert (types.seen == {torch.float32}) == ("float32" in stored) == (precision == "fp32")
    assert Path("predictions/predictions.json").exists()


@torch.no_grad()
def test_a_snapshot_with_fused_convolutions_gives_the_backbones_features(small_backbone):
    network, pictures, _ = small_backbone
    for name, values in network.resnet.named_buffers():
        values.normal_(std=0.1) if name.endswith(("bias", "mean")) else values.uniform_(0.5, 1)
    expected = network(pictures)
    assert torch.equal(network.snapshot(torch.float32)(pictures), expected)
    with torch.autocast("cpu"):
        found = network.snapshot(torch.bfloat16)(pictures)
        assert torch.equal(found, network(pictures))
    assert 0 < distance(found, expected) < 0.02


def test_a_stream_can_be_asked_for_float32(run):
    assert tritemp.Predictor(run, RIG, precision="fp32").inference.hardware == Hardware(CPU, bf16=False, exact=True)


def test_a_wide_model_in_bf16_scores_a_stream_and_a_split_alike(run, monkeypatch):
    monkeypatch.setattr("tritemp.pipeline.predict.inference.MIN_BF16_WIDTH", 0)
    monkeypatch.setattr("tritemp.pipeline.core.compute.hardware.has_bf16", lambda _: True)
    model = open_model(run)
    inference, cache = load_inference(model), open_cache(model)
    in_chunks, window = dict(predict_scans(inference, cache, cache.scans("val"), model.machine)), Window(inference, [])
    reader = ScanReader(cache, model.views, features_of(inference.model.backbone, inference.hardware))
    for scan, expected in in_chunks.items():
        assert np.array_equal(window.push(stack([[reader[scan]]])).scores, expected.scores)
    assert len(in_chunks) == 20 and inference.one_by_one
