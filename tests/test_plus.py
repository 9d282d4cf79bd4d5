"""Spots, and the presets that have them."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from networks import SMALL_PAPER, build, loss_and_gradients
from safetensors.torch import load_file
from support import PLUS, TINY, cli, load_config, refusal, sets
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import tritemp
from tritemp.model.settings import ModelSettings
from tritemp.model.spots import ViewSpots, changes, motion
from tritemp.pipeline.core.errors import Problems
from tritemp.pipeline.predict.dense import read_dense
from tritemp.pipeline.runs.record import read_run
from tritemp.pipeline.sources.dataset import open_dataset


def test_a_change_is_relative_and_the_latest_comes_first():
    frames = torch.tensor([[9.0, 4.0], [3.0, 0.0], [3.0, 4.0], [3.0, 4.0]]).view(1, 4, 1, 1, 2)
    assert changes(7 * frames, 3).flatten().tolist() == pytest.approx([0.8, 1.2, 0, 0.8])
    assert not changes(0 * frames.half(), 3).any()


def test_motion_is_measured_on_each_map_alone():
    evidence = torch.zeros(1, 3, 3, 5, 6)
    evidence[0, :, 0, 2, 2] = 30  # Still.
    evidence[0, [0, 1, 2], 1, 2, [0, 3, 3]] = 30  # It moved two scans ago.
    evidence[0, 2, 2, 4, 4] = 30  # It has just appeared.
    features = torch.ones(1, 3, 5, 6, 2)
    features[0, 1, 4, 4] = 0
    travel, moved, changed, stronger = motion(evidence, features, 3)[0].unbind(-1)
    is_another_place = [[False, False], [False, True], [True, True]]
    assert (travel > 0).tolist() == (moved > 0).tolist() == is_another_place
    assert (changed > 0).tolist() == [[False, False], [False, False], [True, False]]
    assert (stronger < -1).tolist() == [[False, False], [False, False], [True, True]]


def test_dropout_does_not_look_like_motion(monkeypatch):
    seen = []
    monkeypatch.setattr("tritemp.model.spots.motion", lambda *inputs: seen.append(inputs[0]) or motion(*inputs))
    ViewSpots(ModelSettings(), 32, 5)(torch.randn(1, 1, 4, 4, 32).expand(2, 3, -1, -1, -1))
    (evidence,) = seen
    torch.testing.assert_close(evidence[:, 0], evidence[:, 2])
    assert not torch.allclose(evidence[0], evidence[1])


def test_spots_are_calibrated_once_and_resume_exactly(cache):
    def weights(run, steps, *more):
        cli("train", "--cache", cache, "--run", run, "--max-steps", steps, *more, *sets(*PLUS))
        return load_file(Path(run, "last.safetensors"))

    first, resumed, whole = weights("cut", 1), weights("cut", 3), weights("whole", 3)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert not torch.equal(first["spots.views.0.narrow.0.weight"], whole["spots.views.0.narrow.0.weight"])
    network, dataset = tritemp.load_network("whole"), tritemp.SceneDataset(cache, "train", window=1)
    pictures = torch.cat([dataset[at][1].views[:, 1] for at in range(len(dataset))])
    usual = network.backbone(pictures).float().mean(dim=(0, 1, 2))
    assert (whole["spots.views.0.usual"] - usual).norm() < 0.05 * usual.norm()


def test_spots_are_taught_what_is_done_to_each_class(cache):
    objective, batches = build(cache, TINY, *PLUS)
    targets = batches[0][0].targets
    logits = torch.randn(len(targets.present), 7, 14)
    wanted = torch.zeros_like(logits)
    related = (targets.predicates >= 0).nonzero()
    for (scan, _, target), predicate in zip(related, targets.predicates[targets.predicates >= 0]):
        wanted[scan, min(target, 6), predicate] = 1
    expected = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum((1, 2))
    assert wanted[:, 6].any()
    torch.testing.assert_close(objective.criterion._spots_loss(logits, targets), expected)


def test_a_step_of_plus_takes_less_arithmetic_than_the_papers(cache):
    counts = []
    for preset in "paper", "plus":
        objective, batches = build(cache, preset, *SMALL_PAPER)
        with FlopCounterMode(display=False) as counter:
            loss_and_gradients(objective, batches[0][0])
        counts.append(counter.get_total_flops())
    assert counts[1] < 0.7 * counts[0]


def test_pictures_cached_features_and_a_stream_give_the_same_scores(data, cache):
    cli("train", "--cache", cache, "--run", "run", "--max-steps", 3, *sets(*PLUS))
    cli("predict", "--run", "run", "--split", "test", "--out", "cached")
    cli("predict", "--run", "run", "--data", data, "--out", "raw")
    cached, raw = (read_dense(Path(name, "predictions.h5")).dense for name in ("cached", "raw"))
    assert len(cached) == len(open_dataset(data, Problems()).takes[2])
    for scan, dense in cached.items():
        assert raw[scan].scores == pytest.approx(dense.scores, abs=2e-3)
    network, dataset = tritemp.load_network("run"), tritemp.SceneDataset(cache, "test", window=4)
    _, clips, _ = torch.utils.data.default_collate([dataset[9]])
    assert network(clips).predicates[0].sigmoid().detach().numpy() == pytest.approx(
        list(cached.values())[9].scores, abs=2e-3
    )


def test_spots_start_fresh_from_a_run_without_them(run, cache, capsys):
    cli("train", "--cache", cache, "--run", "child", "--max-steps", 1, "--init-from", run, *sets(*PLUS))
    said = capsys.readouterr().err
    assert "the spots" in said and "the rivals" in said and "the heights" in said


def test_a_child_keeps_the_calibration_that_its_spots_learnt_with(cache):
    settings = sets(*PLUS, "model.backbone.frozen=false")  # So a new calibration would differ.
    cli("train", "--cache", cache, "--run", "parent", "--max-steps", 1, *settings)
    cli("train", "--cache", cache, "--run", "child", "--max-steps", 1, "--init-from", "parent", *settings)
    parent, child = (load_file(Path(run, "last.safetensors"))["spots.views.0.usual"] for run in ("parent", "child"))
    assert parent.any() and torch.equal(parent, child)


def test_spots_need_a_past(cache):
    assert "window of 2" in refusal("train", "--cache", cache, *sets(*PLUS, "model.window=1"))


def test_a_view_temp_of_ones_own_is_used_though_the_preset_has_none(cache):
    class Present(nn.Module):
        def __init__(self, settings, kernels):
            super().__init__()
            self.first = settings.window - 1

        def forward(self, maps):
            return maps[:, self.first :].flatten(0, 1)

    overrides = ["model.backbone.weights=none"]
    tritemp.train(cache, "run", "demo", overrides, max_steps=1, parts=tritemp.Parts(view_temp=Present))
    assert read_run(Path("run")).config.model.view_temp.enabled and not load_config("demo").model.view_temp.enabled


def test_the_first_releases_demo_is_the_papers_model():
    assert load_config("demo", version_1=True).model == load_config("demo-paper").model


def test_spots_start_fresh_for_other_views(cache, capsys):
    cli("train", "--cache", cache, "--run", "parent", "--max-steps", 1, *sets(*PLUS))
    for name, views, is_fresh in ("same", "[1, 6]", False), ("fewer", "[1]", True):
        capsys.readouterr()
        settings = sets(*PLUS, f"model.views={views}")
        cli("train", "--cache", cache, "--run", name, "--max-steps", 1, "--init-from", "parent", *settings)
        assert ("the spots" in capsys.readouterr().err) == is_fresh


def test_a_study_says_under_its_table_which_rows_are_one_model(cache):
    settings = sets(*PLUS, "train.epochs=1", "train.batch=20")
    output = cli("ablate", "kernels", "--cache", cache, "--seeds", 1, "--out", "out", *settings)
    assert output.count("is the same model as 'full'.") == 5


@pytest.mark.parametrize("frozen", ["true", "false"])
def test_spots_train_and_predict_on_a_cpu_with_bf16(own_cache, data, monkeypatch, frozen):
    monkeypatch.setattr("tritemp.pipeline.core.compute.hardware.has_bf16", lambda _: True)
    settings = sets(*PLUS, f"model.backbone.frozen={frozen}", "model.view_temp.width=128")
    cli("train", "--cache", own_cache, "--run", "run", "--max-steps", 2, *settings)
    assert "60 scene graphs" in cli("predict", "--run", "run", "--data", data)
