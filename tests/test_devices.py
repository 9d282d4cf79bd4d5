"""Finding the GPU, and keeping to it, as far as a machine without one can tell."""

import os
import warnings
from types import SimpleNamespace

import pytest
import torch
from networks import SHAPE
from stand_ins import fake_gpu, move_to_fake_gpu, stand_in
from support import TINY, cli, load_config, refusal, sets

from tritemp.model.losses import Criterion, count_targets
from tritemp.model.network import TriTempOR
from tritemp.model.tensors import Clips
from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.choices import PRESETS
from tritemp.pipeline.core.compute.cards import find_device
from tritemp.pipeline.core.compute.hardware import Hardware
from tritemp.pipeline.core.compute.transfer import upload
from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.predict.chunks import Chunks, predict_chunks
from tritemp.pipeline.predict.inference import Inference
from tritemp.pipeline.predict.window import Window
from tritemp.pipeline.train.batches import TrainingBatches
from tritemp.pipeline.train.step import Objective
from tritemp.pipeline.train.stopping import StopRequest
from tritemp.pipeline.train.validation import Validation

ALONE = SimpleNamespace(is_main_process=True, process_index=0, num_processes=1)


@pytest.mark.parametrize(("preset", "precision"), [*((preset, "bf16") for preset in PRESETS), ("paper", "fp32")])
def test_training_validation_and_prediction_keep_to_the_gpu_and_its_casting_rules(
    cache, monkeypatch, preset, precision
):
    config = load_config(preset, ["train.augment.short_sides=[96]", "machine.loader_workers=0"])
    with torch.device("meta"):
        model = TriTempOR(config.model, SHAPE)
    criterion = Criterion(config.loss, 6, config.model.detector.staff_queries, torch.randn(7, 14, 7, 32))
    reader = ScanReader(Cache(cache), config.model.views)
    clips, targets = TrainingBatches(reader, config).example(96)
    clip = Chunks(reader, reader.cache.scans("val"), model.window)[0]
    if config.model.backbone.frozen:
        clips, clip = (
            m._replace(views=torch.zeros(*m.views.shape[:3], 3, 4, model.backbone.width).half()) for m in (clips, clip)
        )
    monkeypatch.setattr(Chunks, "__getitem__", lambda *_: clip)
    hardware = Hardware(torch.device("cuda", 0), precision == "bf16", precision == "fp32")
    validation = Validation(model, hardware, reader, config, ALONE, StopRequest())
    with fake_gpu(monkeypatch) as gpu:
        objective = move_to_fake_gpu(Objective(model, criterion, hardware), gpu)
        losses = objective(*upload((clips, targets, count_targets(targets)), gpu))
        validated = validation.predict()
        inference = Inference(model.eval(), hardware)
        predicted = dict(predict_chunks(inference, Chunks(reader, reader.cache.scans("test"), model.window), [0], 0))
        window = Window(inference, [])
        streamed = [
            window.push(Clips(*(field[:, :1] for field in Chunks(reader, reader.cache.scans("val"), model.window)[0])))
            for _ in "ab"
        ]
    assert (losses.device, losses.dtype, losses.shape) == (gpu, torch.float32, (5,))
    assert validation.score(validated)["val_scans"] == len(predicted) == 20
    queries = 6 + config.model.detector.staff_queries
    assert {scan.scores.shape for scan in [*predicted.values(), *streamed]} == {(queries, queries, 14)}


@pytest.fixture
def cards(monkeypatch, tmp_path):
    """Takes what `nvidia-smi` should list."""

    def install(listing):
        program = tmp_path / "nvidia-smi"
        program.write_text(f"#!/bin/sh\necho '{listing}'\n" if listing else "#!/bin/sh\necho No devices; exit 6\n")
        program.chmod(0o755)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    stand_in(monkeypatch, "is_available", lambda: False)
    stand_in(monkeypatch, "device_count", lambda: 0)
    find_device.cache_clear()
    yield install
    find_device.cache_clear()


def test_an_old_driver_stops_every_command_that_runs_a_network(cards, own_cache, run, data, monkeypatch, tmp_path):
    def old_driver():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)

    cards("NVIDIA A100, 535.104")
    monkeypatch.setattr(torch.cuda, "is_available", old_driver)
    for words in ["train"], ["cache-features"], ["embed-text"], ["predict", "--run", run, "--data", data]:
        message = refusal(*words)
        assert "A100 with driver 535.104" in message and "too old" in message and "whl/cu126" in message
    assert not (tmp_path / "runs").exists()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert find_device().type == "cpu"


def test_a_card_that_the_build_has_no_code_for_is_refused(cards, monkeypatch):
    def no_code(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_code)
    stand_in(monkeypatch, "get_device_name", lambda *_: "Tesla V100")
    with pytest.raises(InputError, match=r"(?s)Tesla V100: CUDA error: no kernel image.*whl/cu126"):
        find_device()


def test_a_build_without_cuda_is_refused_only_beside_a_card(cards, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    cards("NVIDIA H100, 580.65")
    with pytest.raises(InputError, match=r"H100 with driver 580\.65: it is a build without CUDA"):
        find_device()
    cards(None)
    assert find_device().type == "cpu"


def test_each_command_that_runs_a_network_says_where_and_how(brief_data, llava_med, capsys):
    cli("prepare", "--data", brief_data, "--config", TINY, "--workers", 1, *sets("machine.precision=fp32"))
    for words in (
        ["embed-text", "--model", llava_med],
        ["cache-features"],
        ["train", "--max-steps", 1],
        ["report"],
        ["predict", "--data", brief_data],
    ):
        cli(*words)
        (line,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Device: CPU")]
        assert line.endswith("Precision: fp32. Path: plain.")
