import pytest
import torch
from safetensors.torch import load_file
from support import assert_same_run, cli, refusal, sets
from torch import nn

from tritemp.pipeline.runs.checkpoints import network_tensors
from tritemp.pipeline.runs.weights import Weights
from tritemp.pipeline.train.average import WeightAverage
from tritemp.pipeline.train.validation import Validation

RECIPE = sets("train.epochs=2", "train.batch=10", "machine.log_every=1", "train.warmup_steps=0")


def train(cache, run, *options, average=0.5):
    return cli("train", "--cache", cache, "--run", run, *RECIPE, *sets(f"train.average={average}"), *options)


@pytest.mark.parametrize("age", [0.1, 0.25, 0.5])
@pytest.mark.parametrize("steps", [300, 3000])
def test_the_mean_lags_by_its_share_of_the_steps_however_many_they_are(age, steps):
    clock = nn.Linear(1, 1)
    average = WeightAverage(clock, age)
    for step in range(1, steps + 1):
        nn.init.constant_(clock.weight, step)
        average.add(step)
    with average.in_model():
        assert clock.weight.item() == pytest.approx((1 - age) * steps, abs=1)
    assert clock.weight.item() == steps


def test_batch_norms_statistics_are_averaged_with_the_weights_that_they_describe():
    model = nn.Sequential(nn.BatchNorm1d(1, momentum=1.0), nn.Linear(1, 1).requires_grad_(False))
    average = WeightAverage(model, 0.5)
    for step, level in enumerate([1.0, 2.0, 6.0], start=1):
        model(torch.full((2, 1), level))
        average.add(step)
    assert sorted(average.means) == ["0.bias", "0.running_mean", "0.running_var", "0.weight"]
    with average.in_model():
        assert model[0].running_mean.item() == pytest.approx(3)


def test_a_run_validates_and_keeps_the_mean_of_steps_that_it_does_not_disturb(cache, tmp_path, monkeypatch):
    steps = []
    for step in 1, 2, 3, 4:
        train(cache, "plain", "--max-steps", step, average=0)
        steps.append(load_file("plain/last.safetensors"))
    validated, predict = [], Validation.predict

    def watched(validation):
        validated.append({name: values.clone() for name, values in validation.inference.model.state_dict().items()})
        return predict(validation)

    monkeypatch.setattr(Validation, "predict", watched)
    train(cache, "averaged")
    means = {n: {name: sum(step[name] for step in steps[:n]) / n for name in steps[0]} for n in (2, 4)}
    best = Weights(tmp_path / "averaged/best.safetensors")
    torch.testing.assert_close(validated, [means[2], means[4]])
    torch.testing.assert_close(network_tensors(best), means[best.progress.step])
    torch.testing.assert_close(load_file("averaged/last.safetensors"), means[4])
    checkpoint = Weights(tmp_path / "averaged/checkpoint.safetensors")
    torch.testing.assert_close(network_tensors(checkpoint), steps[-1], rtol=0, atol=0)


def test_an_averaged_run_resumes_bit_for_bit(cache, tmp_path):
    train(cache, "unbroken")
    train(cache, "run", "--max-steps", 3)
    assert "train.average" in refusal("train", "--run", "run", *sets("train.average=0.25"))
    cli("train", "--run", "run")
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
