"""Loader workers never hang a run, and never cost it a step."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch
from support import assert_same_run, cli, refusal, sets, spawn

import tritemp
from tritemp.pipeline.cache.loading import COPIES_PER_WORKER, Loader
from tritemp.pipeline.core.compute.transfer import size_in_bytes
from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.predict.chunks import Chunks
from tritemp.pipeline.runs.record import read_metrics
from tritemp.pipeline.runs.weights import Weights
from tritemp.pipeline.train.batches import TrainingBatches
from tritemp.pipeline.train.loop import Trainer

CPU, MAIN = torch.device("cpu"), os.getpid()
RECIPE = ["machine.log_every=1", "train.epochs=2"]
WITH_WORKER = [*RECIPE, "machine.loader_workers=1"]


class Items:
    def __init__(self, make):
        self.make = make

    def __getitem__(self, index):
        return self.make(index)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, cache):
    return tritemp.train(cache, tmp_path_factory.mktemp("unbroken") / "run", overrides=RECIPE).run


def in_worker_before(monkeypatch, dataset, index, event):
    load = dataset.__getitem__

    def interfere(self, asked):
        if asked == index and os.getpid() != MAIN:
            event()
        return load(self, asked)

    monkeypatch.setattr(dataset, "__getitem__", interfere)


def test_items_larger_than_dockers_shared_memory_come_in_order_without_it(tmp_path, monkeypatch):
    (long := tmp_path / ("t" * 120)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    monkeypatch.setattr("tempfile.tempdir", None)
    items = Items(lambda index: [torch.full((71_000_000,), index, dtype=torch.uint8), torch.tensor(index > 1)])
    with Loader(items, [3, 1, 2], 2, CPU) as loaded:
        for index, (values, flag) in zip([3, 1, 2], loaded, strict=True):
            assert values.min() == values.max() == index and flag == (index > 1)
            assert not values.is_shared() and "/dev/shm/torch" not in Path("/proc/self/maps").read_text()


def test_a_fault_in_a_worker_comes_in_its_turn_with_its_traceback():
    with Loader(Items(lambda index: torch.tensor(1 // index)), [1, 0], 2, CPU) as loader:
        loaded = iter(loader)
        assert next(loaded) == 1
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            next(loaded)


@pytest.mark.parametrize("dataset, index", [(TrainingBatches, 3), (Chunks, 0)])
def test_a_killed_worker_gets_one_line_and_the_run_resumes_exactly(cache, unbroken, monkeypatch, dataset, index):
    with monkeypatch.context() as patch:
        in_worker_before(patch, dataset, index, lambda: os.kill(os.getpid(), signal.SIGKILL))
        message = refusal("train", "--cache", cache, "--run", "run", *sets(*WITH_WORKER))
    assert "killed by SIGKILL" in message and "saved at step" in message and "\n" not in message
    assert 3 <= Weights(Path("run/checkpoint.safetensors")).progress.step <= 5
    cli("train", "--run", "run")
    assert_same_run(Path("run"), unbroken)


def test_a_scan_that_cannot_be_read_keeps_the_steps_before_it(cache, monkeypatch):
    def fail():
        raise InputError("The block is damaged.")

    in_worker_before(monkeypatch, TrainingBatches, 3, fail)
    assert "damaged" in refusal("train", "--cache", cache, "--run", "run", *sets(*WITH_WORKER))
    assert Weights(Path("run/checkpoint.safetensors")).progress.step == 3


def test_a_signal_during_validation_leaves_it_due(cache, unbroken, monkeypatch):
    with monkeypatch.context() as patch:
        in_worker_before(patch, Chunks, 0, lambda: os.kill(MAIN, signal.SIGTERM))
        assert tritemp.train(cache, "run", overrides=WITH_WORKER).interrupted
    assert not any("val_macro_f1" in row for row in read_metrics(Path("run")))
    tritemp.train(run="run")
    assert_same_run(Path("run"), unbroken)
    assert [row["step"] for row in read_metrics(Path("run")) if "val_macro_f1" in row] == [5, 10]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_its_job(cache, tmp_path, stop):
    """A scheduler sends SIGTERM to every process, and the kernel kills only the largest."""
    options = sets("machine.log_every=1", "train.epochs=1000", "train.validate_every=1000", "machine.loader_workers=2")
    job = spawn("train", "--cache", cache, "--run", "run", *options)
    while not read_metrics(tmp_path / "run"):
        assert job.poll() is None, job.communicate()[0]
        time.sleep(0.01)
    workers = [child for child in psutil.Process(job.pid).children() if "train" in child.cmdline()]
    assert len(workers) == 2
    for process in [*workers, job] if stop == signal.SIGTERM else [job]:
        process.send_signal(stop)
    output = job.communicate(timeout=60)[0]  # The workers hold the same pipe.
    assert "Traceback" not in output
    if stop == signal.SIGTERM:
        assert job.returncode == 130
        assert (
            Weights(tmp_path / "run/checkpoint.safetensors").progress.step == read_metrics(tmp_path / "run")[-1]["step"]
        )


@pytest.mark.parametrize("memory_gb", [0.05, 0.2])
def test_all_that_is_loaded_ahead_or_kept_fits_the_allowed_memory(cache, monkeypatch, memory_gb):
    def check_plan(trainer, _):
        workers = trainer.plan_memory()
        ahead = workers * size_in_bytes(trainer.batches[0])
        ahead += trainer.validation.workers * size_in_bytes(trainer.validation.chunks[0])
        assert 1 <= workers < 1000 and 1 <= trainer.validation.workers < 1000
        assert COPIES_PER_WORKER * ahead + workers * trainer.batches.reader.room_bytes <= 1.0001e9 * memory_gb
        return True

    monkeypatch.setattr(Trainer, "fit", check_plan)
    settings = ["machine.loader_workers=1000", f"machine.memory_gb={memory_gb}"]
    assert tritemp.train(cache, "run", overrides=settings).interrupted
