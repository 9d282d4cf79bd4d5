"""Spots, and the presets that have them."""

from itertools import pairwise
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
import torch
import torch.nn.functional as F
from networks import SMALL_PAPER, build, loss_and_gradients
from safetensors.torch import load_file
from support import PLUS, TINY, cli, load_config, refusal, sets
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import tritemp
from tritemp.model.network import TriTempOR
from tritemp.model.settings import ModelSettings
from tritemp.model.spots import ViewSpots, changes, motion
from tritemp.model.tensors import Shape
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.config import differences, override
from tritemp.pipeline.core.errors import Problems
from tritemp.pipeline.predict.dense import read_dense
from tritemp.pipeline.runs.anatomy import Anatomy
from tritemp.pipeline.runs.record import read_run
from tritemp.pipeline.sources.dataset import open_dataset
from tritemp.pipeline.studies.variants import read_variants
from tritemp.pipeline.train import inheritance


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


def test_spots_start_fresh_for_a_view_that_had_none(cache, capsys):
    cli("train", "--cache", cache, "--run", "parent", "--max-steps", 1, *sets(*PLUS))
    for name, views, is_fresh in ("same", "[1, 6]", False), ("fewer", "[1]", True):
        capsys.readouterr()
        settings = sets(*PLUS, f"model.views={views}")
        cli("train", "--cache", cache, "--run", name, "--max-steps", 1, "--init-from", "parent", *settings)
        assert ("the spots" in capsys.readouterr().err) == is_fresh


def test_spots_are_inherited_by_name_and_by_view():
    def network(views, entities, predicates):
        config = load_config(TINY, [*PLUS, f"model.views={views}"])
        built = TriTempOR(config.model, Shape(len(entities), len(predicates), 3, 0))
        anatomy = {"staff_queries": 5, "has_points": True, "text_width": 0, "substitutes": {}, "backbone": None}
        return built, Anatomy(entities=entities, predicates=predicates, views=views, **anatomy)

    def by_action(spots):
        return torch.cat([spots.evidence.weight, spots.evidence.bias[:, None], spots.judge], dim=1)

    parent, parents = network([1, 6, 2], ["patient", "table"], ["Sawing", "Holding"])
    for spots in parent.spots.views:
        nn.init.normal_(spots.judge)
    child, childs = network([1, 2, 5, 6], ["robot", "Patient"], ["Holding", "Scanning", "sawing"])
    with patch.multiple(inheritance, anatomy_of=lambda _: parents, network_tensors=lambda _: parent.state_dict()):
        fresh = inheritance.inherit(child, childs, Mock())
    assert [title for title in fresh.titles if "spots" in title] == ["the spots of view 5"]
    for ours, theirs in (0, 1), (2, 0):
        found, expected = by_action(child.spots.views[ours]), by_action(parent.spots.views[theirs])
        assert torch.equal(found[[5, 3, 8, 6]], expected[[0, 1, 4, 5]])
    assert torch.equal(child.spots.embed.weight[:, [2, 0]], parent.spots.embed.weight)
    assert torch.equal(child.spots.norm.weight, parent.spots.norm.weight)


def test_batch_norm_does_not_look_like_motion(cache, monkeypatch):
    objective, batches = build(cache, TINY, *PLUS)
    model, clips, seen = objective.model.train(), batches[0][0].clips, []
    model.backbone.norm = nn.BatchNorm2d(3)
    model.backbone.encode = lambda pixels, encode=model.backbone.encode: encode(model.backbone.norm(pixels))
    monkeypatch.setattr("tritemp.model.spots.changes", lambda *inputs: seen.append(changes(*inputs)) or seen[0])
    model(clips._replace(views=clips.views[:, -1:].expand_as(clips.views)))
    assert seen[0].max() < 1e-4


def test_a_study_says_under_its_table_which_rows_are_one_model(cache):
    settings = sets(*PLUS, "train.epochs=1", "train.batch=20")
    output = cli("ablate", "kernels", "--cache", cache, "--seeds", 1, "--out", "out", *settings)
    assert output.count("is the same model as 'full'.") == 5


def test_the_plus_study_goes_from_the_demo_to_the_papers_modules_by_one_addition_a_row(cache):
    demo, paper = load_config("demo"), load_config("demo-paper")
    variants = read_variants("plus", Cache(cache), demo.model)
    rows = {name: override(demo, changes.settings) for name, changes in variants.items()}
    assert rows["plus"] == demo and rows["paper's modules"].train == paper.train
    steps = [differences(*pair) for pair in pairwise(list(rows.values())[:9])]
    assert list(map(len, steps)) == [1, 1, 1, 1, 1, 1, 2, 1]  # There is a shift of the views, and one of the cloud.
    assert differences(rows["paper's modules"].model, paper.model) == ["spots.width: 32 -> 64"]


@pytest.mark.parametrize("like", ['"Full"', '"later"', '"short"', '["full"]'])
def test_a_variant_can_only_be_like_one_above_it(cache, like):
    Path("study.toml").write_text(f"full = {{}}\nshort = {{ like = {like}, model.window = 2 }}\nlater = {{}}")
    message = refusal("ablate", "study.toml", "--cache", cache)
    assert "'short' is like" in message and "full" in message.partition("above it.")[2]


def test_a_model_that_never_had_a_cloud_in_training_has_not_learnt_to_do_without_a_view():
    assert list(load_config("demo").losable_views()) == [0, 1]
    assert not load_config("demo", ["train.augment.lose_cloud=1.0"]).losable_views()


def test_a_study_says_when_an_addition_has_nothing_to_work_on(cache):
    changes = ["model.detector.sees_heights", "model.detector.sees_rivals"]
    lines = ["full = {}", *(f"without{n} = {{ {name} = false }}" for n, name in enumerate(changes))]
    Path("study.toml").write_text("\n".join([*lines, "kept = { train.augment.lose_cloud = 0.0 }"]))
    off = "model.point_temp.enabled=false", "model.detector.from_peaks=false", "train.epochs=1", "train.batch=20"
    output = cli("ablate", "study.toml", "--cache", cache, "--seeds", 1, "--out", "out", *sets(*PLUS, *off))
    assert output.count("is the same model as 'full'.") == 3


@pytest.mark.parametrize("frozen", ["true", "false"])
def test_spots_train_and_predict_on_a_cpu_with_bf16(brief_cache, brief_data, monkeypatch, frozen):
    monkeypatch.setattr("tritemp.pipeline.core.compute.hardware.has_bf16", lambda _: True)
    settings = sets(*PLUS, f"model.backbone.frozen={frozen}", "model.view_temp.width=128")
    cli("train", "--cache", brief_cache, "--run", "run", "--max-steps", 2, *settings)
    assert "8 scene graphs" in cli("predict", "--run", "run", "--data", brief_data)
