import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import torchvision
from networks import build
from safetensors.torch import load_file, save_file
from support import TINY, assert_same_run, cli, edit_json, free_port, refusal, sets, spawn
from torch import nn

import tritemp
from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.core.writing import lock_folder
from tritemp.pipeline.runs.record import read_metrics
from tritemp.pipeline.runs.weights import Weights
from tritemp.pipeline.studies import sharing
from tritemp.pipeline.train.loop import Trainer
from tritemp.pipeline.train.step import Objective
from tritemp.pipeline.train.stopping import StopRequest
from tritemp.pipeline.train.validation import Validation

# With a trainable backbone, so that augmentation takes part.
RECIPE = sets("model.backbone.frozen=false", "machine.log_every=1", "train.epochs=2", "machine.checkpoint_minutes=0")
PLAIN = sets(
    "model.dropout=0", "machine.precision=fp32", "train.epochs=1", "machine.log_every=1", "train.learning_rate=1e-3"
)


def train(cache, run, *options):
    return "train", "--cache", cache, "--run", run, *options


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, cache):
    cli(*train(cache, run := tmp_path_factory.mktemp("unbroken") / "run", *RECIPE))
    return run


def test_the_loss_falls_and_the_run_records_what_made_it(run):
    metrics, record = read_metrics(run), json.loads((run / "run.json").read_text())
    assert metrics[-1]["loss"] < metrics[0]["loss"] / 2 and metrics[-1]["loss_text"] < metrics[0]["loss_text"]
    assert metrics[-1]["samples_per_s"] > 0 and 0 < metrics[-1]["data_wait"] < 1
    best = max((row for row in reversed(metrics) if "val_macro_f1" in row), key=lambda row: row["val_macro_f1"])
    assert Weights(run / "best.safetensors").progress.step == best["step"]
    assert record["versions"]["torch"] and record["inputs"] and record["config"]["train"]["seed"] == 0


def test_stopping_at_max_steps_and_resuming_changes_nothing(cache, unbroken, tmp_path):
    assert "step 3 of 10, stopped" in cli(*train(cache, "run", *RECIPE, "--max-steps", 3))
    cli("train", "--run", "run", "--max-steps", 7, *sets("machine.loader_workers=1"))
    (tmp_path / "run/last.safetensors").write_bytes(b"")  # The checkpoint is all that it needs.
    assert "finished" in cli("train", "--run", "run")
    assert_same_run(tmp_path / "run", unbroken)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_run_stopped_by_a_signal_in_the_middle_of_a_save_resumes_bit_for_bit(cache, unbroken, tmp_path, stop):
    run, words = tmp_path / "run", train(cache, "run", *RECIPE)
    process = spawn(*words, *sets("machine.loader_workers=1"), start_new_session=True)
    while not ((run / "checkpoint.safetensors").exists() and list(run.glob(".partial-*checkpoint*"))):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.001)
    os.killpg(process.pid, stop)
    process.wait()
    assert process.returncode == (-9 if stop == signal.SIGKILL else 130)
    assert Weights(run / "checkpoint.safetensors").progress.step < 10
    cli(*words)
    assert_same_run(run, unbroken)
    assert not list(run.glob(".*partial*")) and not list(run.glob(".tmp*"))


def test_a_second_ctrl_c_does_not_wait_for_the_step(cache, tmp_path, monkeypatch):
    def slow_step(*_):
        signal.raise_signal(signal.SIGINT)
        (tmp_path / "first").touch()
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Objective, "forward", slow_step)
    with pytest.raises(KeyboardInterrupt):
        tritemp.train(cache, "run")
    assert (tmp_path / "first").exists()


def test_two_processes_and_accumulation_take_the_update_of_one_process_and_share_the_validation(cache, run, tmp_path):
    recipe = *PLAIN, "--init-from", run
    cli(*train(cache, "one", *recipe))
    cli(*train(cache, "parts", *recipe, *sets("train.accumulate=2")))
    port = free_port()
    launch = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m -- tritemp".split()
    )
    words = map(str, train(cache, "two", *recipe, *sets("train.accumulate=2")))
    env = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    done = subprocess.run([sys.executable, "-m", *launch, *words], capture_output=True, text=True, env=env, timeout=300)
    assert done.returncode == 0, done.stderr
    expected = load_file(tmp_path / "one/checkpoint.safetensors")
    for run in tmp_path / "parts", tmp_path / "two":
        metrics = read_metrics(run)
        assert [row["loss"] for row in metrics] == pytest.approx(
            [row["loss"] for row in read_metrics(tmp_path / "one")], rel=1e-4
        )
        assert metrics[-1]["val_scans"] == 20
        assert (
            0.1
            < metrics[-1]["val_macro_f1"]
            == pytest.approx(read_metrics(tmp_path / "one")[-1]["val_macro_f1"], abs=1e-3)
        )
        torch.testing.assert_close(load_file(run / "checkpoint.safetensors"), expected, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("processes", [2, 3])
def test_every_process_has_a_share_of_the_validation(cache, processes):
    shares, reader = [], ScanReader(Cache(cache), (1, 6))
    objective, batches = build(cache, TINY)
    for index in range(processes):
        accelerator = SimpleNamespace(is_main_process=not index, process_index=index, num_processes=processes)
        validation = Validation(objective.model, objective.hardware, reader, batches.config, accelerator, StopRequest())
        shares.append([scan for chunk in validation.share for scan in validation.chunks.scans[chunk]])
    assert all(shares) and sorted(chain(*shares)) == reader.cache.scans("val")


def test_a_finished_run_is_left_as_it_is_and_a_changed_config_is_refused(cache, unbroken):
    before = {path: path.stat().st_mtime_ns for path in unbroken.glob("[!.]*")}
    assert "finished" in cli(*train(cache, unbroken, *RECIPE))
    assert "train.epochs: 2 -> 9" in refusal(*train(cache, unbroken, *sets("train.epochs=9")))
    assert before == {path: path.stat().st_mtime_ns for path in unbroken.glob("[!.]*")}


def test_a_run_without_its_checkpoint_never_starts_again(cache, unbroken, tmp_path):
    cli(*train(cache, "early", "--max-steps", 1))
    shutil.copytree(unbroken, "whole")
    for run in "early", "whole":
        (tmp_path / run / "checkpoint.safetensors").unlink()
    assert "no checkpoint.safetensors to resume" in refusal("train", "--run", "early")
    assert cli("train", "--run", "whole").split("step")[1] == cli("train", "--run", unbroken).split("step")[-1]
    assert_same_run(tmp_path / "whole", unbroken)
    (tmp_path / "whole/last.safetensors").unlink()
    assert "--init-from" in refusal("train", "--run", "whole")


def test_a_run_that_dies_after_its_first_validation_resumes(cache, tmp_path, monkeypatch):
    words = sets("train.epochs=2", "train.batch=10", "machine.log_every=1", "train.average=0.25")
    cli(*train(cache, "whole", *words))
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(Trainer, "save", lambda _: 1 / 0)
        cli(*train(cache, "run", *words))
    assert "finished" in cli("train", "--run", "run")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_run_does_not_resume_on_other_data(own_data, own_cache):
    cli(*train(own_cache, "run", "--max-steps", 1))
    edit_json(own_data / "labels/relationships_train.json", lambda file: file["scans"][9]["relationships"].pop())
    cli("prepare", "--data", own_data, "--workers", 1)
    assert "does not hold the data" in refusal("train", "--run", "run")


def test_a_run_stops_if_its_cache_is_prepared_anew_under_it(own_cache, monkeypatch):
    fit = Trainer.fit

    def disturbed(*args):
        cli("prepare", "--workers", 1, *sets("prepare.points.voxel_m=0.1"))
        return fit(*args)

    monkeypatch.setattr(Trainer, "fit", disturbed)
    assert "changed while it was in use" in refusal(*train(own_cache, "run"))


def test_init_from_starts_a_new_schedule_from_old_weights(cache, run, tmp_path):
    cli(*train(cache, "new", "--init-from", run, "--max-steps", 1))
    assert read_metrics(tmp_path / "new")[0]["step"] == 1
    assert read_metrics(tmp_path / "new")[0]["loss"] < read_metrics(run)[0]["loss"]
    assert "another model" in refusal(*train(cache, "wider", "--init-from", run, *sets("model.width=32")))


@pytest.mark.parametrize(
    ("override", "cure"),
    [
        ("prepare.points.voxel_m=0.02", "prepare.points.voxel_m: 0.08 -> 0.02"),
        ("model.views=[1, 2]", "prepare.views=[1, 2, 6]"),
        ("model.text=another/model", "embed-text"),
        ("model.detector.staff_queries=1", "Raise model.detector.staff_queries"),
        ("train.accumulate=3", "multiple"),
        ("train.augment.lose_cloud=true", "needs a number"),
        ("machine.tracker=abacus", "not installed"),
    ],
)
def test_settings_that_do_not_fit_are_refused_with_the_cure(cache, override, cure, tmp_path):
    assert cure in refusal(*train(cache, "run", "--set", override)) and not (tmp_path / "run").exists()


@pytest.mark.parametrize("when", [(), ("--max-steps", 3), sets("machine.checkpoint_minutes=0")])
def test_a_loss_that_is_not_finite_names_the_scans_and_keeps_the_checkpoint(cache, tmp_path, monkeypatch, when):
    cli(*train(cache, "run", "--max-steps", 2))
    kept, forward = (tmp_path / "run/checkpoint.safetensors").read_bytes(), Objective.forward
    monkeypatch.setattr(Objective, "forward", lambda *args: forward(*args) * torch.nan)
    assert "not finite at step 3, on scans 1_0000" in refusal("train", "--run", "run", *when)
    assert (tmp_path / "run/checkpoint.safetensors").read_bytes() == kept


def test_running_out_of_memory_says_what_to_change(cache, monkeypatch):
    monkeypatch.setattr(Objective, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "train.accumulate" in refusal(*train(cache, "run"))


def test_training_and_reporting_need_no_raw_data_network_open3d_dask_or_language_model(own_cache, tmp_path):
    edit_json(own_cache / "zarr.json", lambda root: root["attributes"].update(data="/nowhere"))
    script = (
        "import sys, socket, tritemp; socket.socket.connect = None;"
        "tritemp.train(max_steps=2, overrides=['machine.tracker=tensorboard']);"
        "tritemp.evaluate('runs/tiny', out='out');"
        "print(*{'open3d', 'dask', 'distributed', 'transformers'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
    assert any(b"samples_per_s" in log.read_bytes() for log in tmp_path.glob("runs/tiny/**/events.out.tfevents*"))
    assert "macro_14" in cli("report")


def test_pretrained_weights_load_from_a_local_folder(cache, tmp_path):
    (tmp_path / "resnet").mkdir()
    weights = torchvision.models.resnet50().state_dict()
    save_file(weights, tmp_path / "resnet/model.safetensors")
    options = sets("model.backbone.weights=resnet", "model.backbone.frozen=false")
    cli(*train(cache, "run", *options, "--max-steps", 1))
    assert torch.equal(load_file("run/last.safetensors")["backbone.resnet.conv1.weight"], weights["conv1.weight"])
    save_file({"other": torch.zeros(1)}, tmp_path / "resnet/model.safetensors")
    assert "lacks conv1.weight" in refusal(*train(cache, "second", *options))
    cli("train", "--run", "run", "--max-steps", 2)


def test_a_module_of_ones_own_trains_and_is_asked_for_again(cache, tmp_path):
    class LastFrame(nn.Module):
        def __init__(self, settings, kernels):
            super().__init__()
            self.window, self.mix = settings.window, nn.Linear(settings.width, settings.width)

        def forward(self, maps):
            return self.mix(maps[:, self.window - 1 :].flatten(0, 1))

    parts = tritemp.Parts(view_temp=LastFrame)
    tritemp.train(cache, "run", max_steps=2, parts=parts)
    assert "view_temp.0.mix.weight" in load_file(tmp_path / "run/last.safetensors")
    assert "LastFrame" in refusal("report", "--run", "run")
    assert "macro_14" in tritemp.evaluate("run", parts=parts).index


@pytest.mark.parametrize(("study", "variants"), [("components", 4), ("kernels", 6), ("inputs", 4)])
def test_each_study_trains_different_models_and_ends_in_a_table(cache, study, variants, tmp_path):
    cli("ablate", study, "--cache", cache, "--seeds", 1, "--out", "out", *sets("train.epochs=1", "train.batch=20"))
    assert len(pd.read_csv(f"out/tables/{study}/compare.csv")) == variants
    assert len({json.dumps(json.loads(p.read_text())["config"]) for p in tmp_path.glob("out/*/*/run.json")}) == variants


def test_a_study_passes_over_a_run_that_another_command_has_and_takes_it_over_when_that_one_dies(cache, monkeypatch):
    Path("two.toml").write_text("first = {}\nsecond = { model.window = 2, train.epochs = 1 }")
    words = "ablate", "two.toml", "--cache", cache, "--seeds", 1, "--out", "out"
    trained_meanwhile = []
    with ExitStack() as other_command:
        other_command.enter_context(lock_folder(Path("out/.claims/first-seed-0"), "claim"))

        def pause(_):
            trained_meanwhile.append([path.parts[1] for path in Path("out").glob("*/seed-0/last.safetensors")])
            assert "Another command is at 'first'" in refusal(*words, *sets("train.epochs=2", "train.batch=20"))
            other_command.close()

        monkeypatch.setattr(sharing, "time", SimpleNamespace(sleep=pause))
        cli(*words, *sets("train.epochs=1", "train.batch=20"))
    assert trained_meanwhile == [["second"]]
    table = pd.read_csv("out/tables/two/compare.csv")
    assert table.method.tolist() == ["first", "second"] and table.takes.tolist() == [2, 2]
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="torchrun"):
        tritemp.ablate("two.toml", cache)


def test_compare_pools_seeds_and_nothing_else(cache):
    for name, override in ("a", "train.seed=0"), ("b", "train.seed=1"), ("c", "machine.precision=fp32"):
        cli(*train(cache, name, "--set", override, "--max-steps", 1))
    cli("compare", "a", "b", "c")
    assert pd.read_csv("comparison/compare.csv")[["method", "runs"]].to_numpy().tolist() == [["a", 2], ["c", 1]]


def test_the_text_study_covers_each_model_and_seed_resumes_and_draws_the_embeddings(own_cache, llava_med, tmp_path):
    cli("embed-text", "--model", shutil.copytree(llava_med, tmp_path / "second"))
    words = "ablate", "text", "--seeds", 2, "--out", "out", "--config", TINY, *sets("train.epochs=2")
    cli(*words)
    table, runs = pd.read_csv("out/tables/text/compare.csv"), sorted(tmp_path.glob("out/*/seed-*"))
    assert table.runs.tolist() == [2, 2, 2] and table.spread.notna().all() and table.language_model[0] == "none"
    assert len(pd.read_csv("out/tables/text/separation.csv")) == 2 and (tmp_path / "out/tables/text/tsne.png").exists()
    stamps = [(run / "last.safetensors").stat().st_mtime_ns for run in runs]
    cli(*words)
    cli("compare", *runs)
    assert stamps == [(run / "last.safetensors").stat().st_mtime_ns for run in runs]
    assert sorted(pd.read_csv("comparison/compare.csv").macro_14) == sorted(table.macro_14)
