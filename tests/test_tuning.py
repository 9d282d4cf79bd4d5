"""The compiled and replayed paths: that they change no result, and that a fault in them loses nothing."""

import shutil

import h5py
import pytest
import torch
from networks import CPU, SMALL_PAPER, build
from safetensors.torch import load_file
from stand_ins import WAITS, Graph, replay_on_the_cpu
from support import RIG, TINY, cli, sets
from torch._inductor import config as inductor
from torch.utils._python_dispatch import TorchDispatchMode

import tritemp
from tritemp.model import fusion, resnet
from tritemp.model.view_temp import ViewTemp
from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.compute.hardware import Hardware
from tritemp.pipeline.core.compute.transfer import Download
from tritemp.pipeline.core.compute.tuning import ExecutionPath, paths_to_try
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.train.loop import Trainer
from tritemp.pipeline.train.step import Step
from tritemp.pipeline.train.validation import Validation

RECIPE = ["model.backbone.frozen=false", "machine.precision=fp32", "train.batch=2"]
STEPS = 4


def train(cache, run, *overrides, steps=STEPS, **options):
    tritemp.train(cache, run, overrides=[*RECIPE, *overrides], max_steps=steps, **options)
    return load_file(f"{run}/last.safetensors")


def assert_same(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


@pytest.fixture(scope="module")
def plain(tmp_path_factory, cache):
    return train(cache, tmp_path_factory.mktemp("plain"))


@pytest.fixture
def replaying(monkeypatch):
    replay_on_the_cpu(monkeypatch)
    for module in "core.compute.tuning", "predict.stream":
        monkeypatch.setattr(f"tritemp.pipeline.{module}.MIN_CALLS_TO_REPLAY", 1)


@pytest.fixture
def fresh_compiler():
    """Whatever a test does to the compiler reaches no other."""
    torch.compiler.reset()
    with inductor.patch(fx_graph_cache=False), torch._functorch.config.patch(enable_autograd_cache=False):
        yield
    torch.compiler.reset()


@pytest.fixture
def warnings(monkeypatch):
    """What the user is told about a path that failed."""
    lines = []
    monkeypatch.setattr("tritemp.pipeline.core.compute.tuning.warn", lines.append)
    return lines


def break_the_compiler(monkeypatch):
    def no_compiler(*_, **__):
        raise OSError("g++ was not found\nand a long account of it")

    monkeypatch.setattr("torch._inductor.codecache.CppCodeCache.load_async", no_compiler)


def miscompile(monkeypatch):
    """Inductor then writes kernels whose ReLU lets a tenth through."""

    def leaky(x):
        return f"at::vec::maximum({x}, {x} * decltype({x})(0.1))"

    monkeypatch.setattr("torch._inductor.codegen.cpp.CppVecOverrides.relu", staticmethod(leaky))


def test_auto_takes_a_path_only_on_a_gpu_and_only_for_work_that_repays_it():
    gpu, cpu = Hardware(torch.device("cuda"), True), Hardware(CPU, True)
    both = [ExecutionPath.COMPILED_AND_REPLAYED, ExecutionPath.REPLAYED]
    assert paths_to_try("auto", gpu, 60_000, 720_000) == paths_to_try(True, gpu, 1, 12) == both
    assert paths_to_try("auto", gpu, 500, 6_000) == [ExecutionPath.REPLAYED]
    assert paths_to_try("auto", gpu, 20, 240) == paths_to_try(False, gpu, 60_000, 720_000) == []
    assert paths_to_try("auto", cpu, 60_000, 720_000) == [] and paths_to_try(True, cpu, 1, 12) == [
        ExecutionPath.COMPILED
    ]


def test_a_compiled_run_takes_the_plain_runs_steps_and_compiles_once_for_all_sizes(cache, plain, capsys):
    train(cache, "run", "machine.compile=true", steps=1)
    assert "Precision: fp32. Path: compiled, within 0.00% of the plain path." in capsys.readouterr().err
    assert len({build(cache, TINY, *RECIPE)[1][step][0].clips.views.shape for step in range(1, STEPS)}) == 2
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(train(cache, "run", "machine.compile=true"), plain)
    assert "Path: compiled" in capsys.readouterr().err


@pytest.mark.skipif(torch.__version__ < "2.14", reason="its C++ backend drops the roundings that Triton is given")
def test_a_compiled_kernel_rounds_as_cudnns_bias_and_the_plain_additions_do():
    y, shortcut = (torch.randn(3, 5, 7, 256).bfloat16().movedim(-1, 1) for _ in range(2))
    bias = torch.randn(256).bfloat16()
    with fusion.fused():
        compiled = resnet.rectify(y.clone(), bias, shortcut)
    assert torch.equal(compiled, (y + bias[:, None, None] + shortcut).relu())


@pytest.mark.parametrize(
    ("fault", "cause"), [(break_the_compiler, "g++ was not found"), (miscompile, "from the plain path's")]
)
def test_a_fault_in_the_compiler_gets_one_line_and_changes_nothing(
    cache, plain, fresh_compiler, monkeypatch, warnings, capsys, fault, cause
):
    fault(monkeypatch)
    assert_same(train(cache, "trained", "machine.compile=true"), plain)
    (line,) = warnings
    assert cause in line and "Going on plainly" in line and "\n" not in line
    assert "Path: plain" in capsys.readouterr().err


def scores(folder):
    with h5py.File(f"{folder}/predictions.h5") as file:
        return torch.from_numpy(file["scores"][:])


@pytest.mark.parametrize("fault", [None, "error", "mismatch"])
def test_a_compiled_prediction_is_checked_in_the_same_way(run, monkeypatch, warnings, capsys, tmp_path, fault):
    shutil.copytree(run, "run", ignore=shutil.ignore_patterns("predictions"))
    cli("predict", "--run", "run", "--out", "plain")
    compiled = fusion._compiler()
    faults = {"error": lambda *_: 1 / 0, "mismatch": lambda *tensors: compiled(*tensors) * 0}
    monkeypatch.setattr(fusion, "_compiler", lambda: faults.get(fault, compiled))
    cli("predict", "--run", "run", "--out", "tuned", *sets("machine.compile=true"))
    assert_same(scores("tuned"), scores("plain"))
    assert (len(warnings), "Path: compiled" in capsys.readouterr().err) == ((1, False) if fault else (0, True))


def test_a_fault_after_the_check_repeats_its_whole_step_plainly(cache, monkeypatch, warnings):
    expected = train(cache, "plain", "train.accumulate=2")
    compiled, update, calls = fusion._compiler(), Trainer.update, []

    def failing_in_the_second_part(*tensors):
        if trainers[-1].step.gradients.whole.any() and trainers[-1].progress.step == 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        calls.append(tensors)
        return compiled(*tensors)

    def watched(trainer, parts):
        trainers.append(trainer)
        monkeypatch.setattr(fusion, "_compiler", lambda: failing_in_the_second_part)
        return update(trainer, parts)

    trainers = []
    monkeypatch.setattr(Trainer, "update", watched)
    assert_same(train(cache, "run", "train.accumulate=2", "machine.compile=true"), expected)
    assert calls and len(warnings) == 1 and "out of memory" in warnings[0]


@pytest.mark.parametrize("parts", [1, 2])
def test_a_replayed_run_takes_the_plain_runs_steps(cache, replaying, capsys, parts):
    expected = train(cache, "plain", f"train.accumulate={parts}", "machine.compile=false")
    assert_same(train(cache, "run", f"train.accumulate={parts}"), expected)
    assert "Path: replayed, within 0.00%" in capsys.readouterr().err
    assert Graph.replays == 2 + STEPS * parts  # Each of the two picture sizes is checked once.


def test_without_a_compiler_a_gpu_still_replays(cache, plain, replaying, monkeypatch, warnings, capsys):
    monkeypatch.setattr(fusion, "_compiler", lambda: 1 / 0)
    assert_same(train(cache, "run", "machine.compile=true"), plain)
    assert len(warnings) == 1 and "Path: replayed" in capsys.readouterr().err


class Waiting(ViewTemp):
    def forward(self, maps):
        return super().forward(maps) / max(1.0, maps.detach().abs().max().item())


class Counting(ViewTemp):
    """A recording would freeze the count."""

    def __init__(self, *args):
        super().__init__(*args)
        self.norm, self.calls = torch.nn.BatchNorm1d(16), 0

    def forward(self, maps):
        self.calls += 1
        maps = super().forward(maps)
        return self.norm(maps.flatten(0, 2)).view_as(maps) * self.calls


@pytest.mark.parametrize(("part", "cause"), [(Waiting, "not permitted"), (Counting, "from the plain path's")])
def test_a_module_that_cannot_be_replayed_trains_plainly(cache, replaying, warnings, part, cause):
    weights = train(cache, "run", parts=tritemp.Parts(view_temp=part))
    assert len(warnings) == 1 and cause in warnings[0]
    assert weights.get("view_temp.0.norm.num_batches_tracked", STEPS) == STEPS


def test_recordings_give_way_if_validation_needs_their_memory(cache, replaying, monkeypatch, warnings):
    predict, outcomes = Validation.predict, [torch.OutOfMemoryError("CUDA out of memory")]

    def short_of_memory(validation):
        if outcomes:
            raise outcomes.pop()
        return predict(validation)

    monkeypatch.setattr(Validation, "predict", short_of_memory)
    assert tritemp.train(cache, "run", max_steps=7).best_f1 is not None
    assert Graph.replays == 1 + 5 and "Going on plainly" in warnings[0]


def test_a_replayed_stream_gives_the_plain_scores_across_a_reset(cache, run, replaying):
    replayed, plain = tritemp.Predictor(run, RIG, scans=1), tritemp.Predictor(run, RIG, compile=False)
    reader, before = ScanReader(Cache(cache), (1, 6)), Graph.replays
    for scans in range(4), range(9, 12):
        for arrays in (reader[ScanId(4, scan)] for scan in scans):
            torch.testing.assert_close(replayed.score(arrays), plain.score(arrays), equal_nan=True, rtol=0, atol=0)
        replayed.reset()
        plain.reset()
    assert Graph.replays - before == 1 + 3 + 2


def test_the_papers_step_can_be_recorded(cache, replaying):
    objective, batches = build(cache, "paper", *SMALL_PAPER, "train.batch=1")
    step = Step(objective)
    step.tune([ExecutionPath.REPLAYED], [batches.example(64)])
    assert step.tuned.path is ExecutionPath.REPLAYED


def test_the_host_waits_for_a_step_only_once_the_next_is_queued(cache, monkeypatch):
    events, update, wait = [], Trainer.update, Download.wait

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
            assert operation not in WAITS
            return operation(*args, **(kwargs or {}))

    def watched_update(trainer, parts):
        with Watch():
            queued = update(trainer, parts)
        queued.outcome.step = queued.step
        events.append(f"queue {queued.step}")
        return queued

    monkeypatch.setattr(Trainer, "update", watched_update)
    monkeypatch.setattr(Download, "wait", lambda download: events.append(f"wait {download.step}") or wait(download))
    train(cache, "run", "machine.log_every=1", steps=3)
    assert events == ["queue 1", "queue 2", "wait 1", "queue 3", "wait 2", "wait 3"]
