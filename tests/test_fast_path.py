"""What makes a GPU fast, and that it changes no result, as far as a CPU can tell."""

import copy

import pytest
import torch
from networks import SMALL_PAPER, build, loss_and_gradients
from safetensors.torch import load_file
from support import TINY
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

import tritemp
from tritemp.model.losses import count
from tritemp.model.view_temp import SameSizeConv
from tritemp.pipeline.cache.clips import MomentReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.graphs import SceneId
from tritemp.pipeline.hardware import compile_in_place
from tritemp.pipeline.train.loop import Trainer


@pytest.fixture
def graphs(monkeypatch):
    """Collects what the product compiles. Graph breaks fail, and no code is generated, which would take minutes."""
    collected, compile_module = [], torch.nn.Module.compile

    def collect(module, dynamic, options):
        compile_module(module, dynamic=dynamic, fullgraph=True, backend=lambda g, _: collected.append(g) or g)

    torch.compiler.reset()
    monkeypatch.setattr(torch.nn.Module, "compile", collect)
    return collected


@pytest.mark.parametrize(("preset", "overrides"), [("paper", SMALL_PAPER), (TINY, ["train.augment.short_sides=[96]"])])
def test_the_step_is_one_graph_whose_shapes_do_not_depend_on_the_data(cache, graphs, preset, overrides):
    objective, batches = build(cache, preset, *overrides, bf16=True)
    compile_in_place(objective, replay=True)
    steps = [batches[step][0] for step in range(3)]
    assert len({tuple(count(batch.targets).tolist()) for batch in steps}) > 1
    with torch.no_grad():
        for batch in steps:
            objective(batch.moments, batch.targets, count(batch.targets))
    assert len(graphs) == 1
    values = [node.meta.get("example_value") for node in graphs[0].graph.nodes]
    shapes = [value.shape for value in values if isinstance(value, torch.Tensor)]
    assert len(shapes) > 500 and all(isinstance(size, int) for shape in shapes for size in shape)


def test_a_compiled_run_needs_one_graph_for_all_picture_sizes_and_takes_the_same_steps(cache, graphs):
    recipe = ["model.backbone.frozen=false", "model.view_temp.kernels=[[1, 3], [3]]"]
    for run in "false", "true":
        tritemp.train(cache, run, overrides=[*recipe, f"machine.compile={run}"], max_steps=4)
    batches = build(cache, TINY)[1]
    assert len({batches[step][0].moments.views.shape for step in range(4)}) == 2 and len(graphs) == 1
    torch.testing.assert_close(load_file("true/last.safetensors"), load_file("false/last.safetensors"))


def test_a_compiled_stream_is_two_graphs_and_gives_the_same_scores(cache, graphs):
    run = tritemp.train(cache, "run", max_steps=1).run
    compiled, plain = tritemp.Predictor(run, compile=True), tritemp.Predictor(run)
    for scan in range(4):
        moment = MomentReader(Cache(cache), (1, 6))[SceneId(4, scan)].decoded()
        torch.testing.assert_close(compiled.score(moment), plain.score(moment), equal_nan=True)
    assert len(graphs) == 2


def test_an_update_moves_no_values_between_python_and_the_device(cache, monkeypatch):
    called, update = set(), Trainer.update

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            called.add(function.__name__)
            return function(*args, **(kwargs or {}))

    def watched(*args):
        with Watch():
            update(*args)

    monkeypatch.setattr(Trainer, "update", watched)
    tritemp.train(cache, "run", overrides=["model.backbone.frozen=false"], max_steps=1)
    waits = {"item", "tolist", "numpy", "cpu", "nonzero", "tensor", "new_tensor", "__bool__", "__int__", "__float__"}
    assert "conv2d" in called and not called & waits


@pytest.mark.parametrize(("preset", "overrides"), [("paper", SMALL_PAPER), (TINY, [])])
def test_the_step_keeps_to_one_device_and_fits_cudas_own_casting_rules(cache, preset, overrides, monkeypatch):
    """Fake tensors have a device, a type and a shape, but no values, so they need no GPU."""
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
    objective, batches = build(cache, preset, *overrides, bf16=True)
    tensors = dict([*objective.named_parameters(), *objective.named_buffers()]), *batches[0][0]
    with FakeTensorMode():
        state, moments, targets = tree_map(lambda x: torch.empty(x.shape, dtype=x.dtype, device="cuda:0"), tensors)
        losses = torch.func.functional_call(objective, state, (moments, targets, count(targets)))
    assert (losses.device.type, losses.dtype) == ("cuda", torch.float32)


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
    fast.bf16 = True
    (loss, gradients), (fast_loss, fast_gradients) = (loss_and_gradients(o, batches[0][0]) for o in (plain, fast))
    assert fast_loss == pytest.approx(loss, rel=0.01) and fast_loss != loss
    flat = [torch.cat([g.flatten() for g in side.values()]) for side in (gradients, fast_gradients)]
    assert torch.cosine_similarity(*flat, dim=0) > 0.99
