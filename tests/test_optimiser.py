import pytest
from networks import SHAPE
from safetensors.torch import load_file
from support import load_config

import tritemp
from tritemp.model.network import TriTempOR
from tritemp.pipeline.train.optimiser import build_optimiser, rate_at, set_rate


def rates(*overrides, random_parts=()):
    config = load_config("paper", overrides)
    network = TriTempOR(config.model, SHAPE)
    optimiser = build_optimiser(network, config.train, random_parts)
    set_rate(optimiser, 5e-5)
    by_parameter = {values: group["lr"] for group in optimiser.param_groups for values in group["params"]}
    return {name: by_parameter.get(values) for name, values in network.named_parameters()}


def test_each_part_learns_at_its_own_rate():
    expected = {
        "backbone.resnet.conv1.weight": None,
        "backbone.resnet.layer1.0.conv1.weight": None,
        "backbone.resnet.layer2.0.conv1.weight": 5e-7,
        "backbone.projection.weight": 5e-6,
        "detector.decoder.5.fc1.weight": 5e-6,
        "detector.scores.weight": 5e-5,
        "detector.box.4.weight": 5e-5,
        "knowledge_transfer.classifier.weight": 5e-5,
        "view_temp.1.scales.3.weight": 0.25 / (256 * 9 * 9),
    }
    found = rates()
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    found = rates(random_parts=["backbone.projection", "detector"])
    assert found["backbone.projection.weight"] == found["detector.decoder.5.fc1.weight"] == 5e-5
    assert found["backbone.resnet.layer2.0.conv1.weight"] == pytest.approx(5e-7)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("step", {0: 0.1, 4: 0.5, 9: 1, 599: 1, 600: 0.1, 899: 0.1}),
        ("cosine", {0: 0.1, 300: 0.75, 450: 0.5, 600: 0.25, 900: 0}),
    ],
)
def test_the_rate_warms_up_and_then_falls(schedule, expected):
    settings = load_config("paper", [f"train.schedule={schedule}", "train.warmup_steps=9"]).train
    assert {step: rate_at(settings, step, 900) / 5e-5 for step in expected} == pytest.approx(expected)


def test_the_loop_follows_the_schedule(cache):
    """Adam's first step moves each weight by its rate."""
    recipe = ["train.weight_decay=0", "train.warmup_steps=9"]
    start, moved = (
        load_file(
            tritemp.train(cache, name, None, [*recipe, f"train.learning_rate={rate}"], 1).run / "last.safetensors"
        )
        for name, rate in (("start", 1e-12), ("moved", 0.01))
    )
    assert max((moved[name] - start[name]).abs().max() for name in start) == pytest.approx(0.001, rel=0.01)
