import copy

import pytest
import torch
from support import TINY

from tritemp.model.losses import Criterion, count
from tritemp.model.network import TriTempOR
from tritemp.model.tensors import Moments, Shape
from tritemp.model.view_temp import SameSizeConv
from tritemp.pipeline.cache.clips import MomentReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.config import load_config
from tritemp.pipeline.train.batches import TrainingBatches
from tritemp.pipeline.train.loop import Objective

SHAPE = Shape(unique=6, predicates=14, span=3, text_width=32)
SMALL_PAPER = ["train.augment.short_sides=[96]", "train.batch=2"]


def build(cache, preset, *overrides, precision="fp32"):
    config = load_config(preset, ["model.backbone.frozen=false", *overrides])
    torch.manual_seed(0)
    criterion = Criterion(config.loss, 6, config.model.detector.staff_queries, torch.randn(7, 14, 7, 32))
    batches = TrainingBatches(MomentReader(Cache(cache), config.model.views), config)
    return Objective(TriTempOR(config.model, SHAPE), criterion, precision), batches


def loss_and_gradients(objective, batch, forward=None):
    objective.zero_grad()
    loss = (forward or objective)(batch.moments, batch.targets, count(batch.targets))[0]
    loss.backward()
    return loss.item(), {name: p.grad for name, p in objective.named_parameters() if p.requires_grad}


def test_the_paper_preset_has_the_papers_size_and_recipe():
    config = load_config("paper")
    with torch.device("meta"):
        model = TriTempOR(config.model, SHAPE._replace(text_width=4096))
    assert sum(p.numel() for p in model.parameters()) == pytest.approx(67.1e6, rel=0.05)
    train, loss = config.train, config.loss
    assert (train.epochs, train.batch, train.clip, train.learning_rate, train.weight_decay) == (60, 4, 1, 5e-5, 1e-4)
    assert (loss.relation, loss.text, config.model.window, config.model.views) == (1, 0.1, 3, (1, 6))
    assert config.model.view_temp.kernels == ((1, 3, 5, 7), (3, 5, 7, 9))


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("paper", SMALL_PAPER),
        (TINY, []),
        (TINY, ["model.view_temp.enabled=false", "model.point_temp.temporal=false"]),
        (TINY, ["model.point_temp.enabled=false", "model.views=[6]", "model.window=2"]),
        (TINY, ["model.window=5", "train.clip=2"]),
    ],
)
def test_every_trainable_parameter_gets_a_gradient(cache, preset, overrides):
    objective, batches = build(cache, preset, *overrides)
    objective.model.detector.scores.bias.data += 2  # Untrained, it might find no box to pool points from.
    gradients = loss_and_gradients(objective, batches[0][0])[1]
    assert [name for name, g in gradients.items() if g is None or not g.any() or not g.isfinite().all()] == []


def test_a_clip_gives_what_its_windows_give_alone_so_none_sees_the_future(cache):
    objective, batches = build(cache, TINY, "train.clip=4")
    model, moments = objective.model.eval(), batches[1][0].moments
    together = model(moments)
    for first in range(4):
        alone = model(Moments(*(x[:, first : first + 3] for x in moments)))
        torch.testing.assert_close(alone.predicates[0], together.predicates[first], atol=1e-4, rtol=1e-4)


def test_a_window_ignores_cached_neighbours_from_before_its_first_frame(cache):
    objective, batches = build(cache, TINY)
    point_temp, moments = objective.model.point_temp.eval(), batches[0][0].moments
    outside, inside = moments.patches.clone(), moments.patches.clone()
    outside[:, 0, 1:], outside[:, 1, 2:], inside[:, 2, 2] = 0, 0, 0
    assert torch.equal(point_temp(moments), point_temp(moments._replace(patches=outside)))
    assert not torch.equal(point_temp(moments), point_temp(moments._replace(patches=inside)))


@pytest.mark.parametrize(("preset", "overrides"), [("paper", SMALL_PAPER), (TINY, ["train.augment.short_sides=[96]"])])
def test_the_step_is_one_graph_whose_shapes_do_not_depend_on_the_data(cache, preset, overrides):
    (objective, batches), graphs = build(cache, preset, *overrides, precision="bf16"), []
    torch.compiler.reset()
    compiled = torch.compile(objective, fullgraph=True, dynamic=False, backend=lambda g, _: graphs.append(g) or g)
    steps = [batches[step][0] for step in range(3)]
    assert len({tuple(count(batch.targets).tolist()) for batch in steps}) > 1
    with torch.no_grad():
        for batch in steps:
            compiled(batch.moments, batch.targets, count(batch.targets))
    assert len(graphs) == 1
    values = [node.meta.get("example_value") for node in graphs[0].graph.nodes]
    shapes = [value.shape for value in values if isinstance(value, torch.Tensor)]
    assert len(shapes) > 500 and all(isinstance(size, int) for shape in shapes for size in shape)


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
    fast.precision = "bf16"
    (loss, gradients), (fast_loss, fast_gradients) = (loss_and_gradients(o, batches[0][0]) for o in (plain, fast))
    assert fast_loss == pytest.approx(loss, rel=0.01) and fast_loss != loss
    flat = [torch.cat([g.flatten() for g in side.values()]) for side in (gradients, fast_gradients)]
    assert torch.cosine_similarity(*flat, dim=0) > 0.99
