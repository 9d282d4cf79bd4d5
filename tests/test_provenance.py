"""A figure knows what it was made from."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.torch import load_file, save_file
from support import (
    TINY,
    cli,
    contents,
    edit_json,
    keep_takes,
    load_config,
    prepare,
    refusal,
    sets,
    take_folder,
    write_manifest,
)

import tritemp
from tritemp.model.entity_decoder import EntityDecoder
from tritemp.model.resnet import ResNet50
from tritemp.pipeline.core import provenance
from tritemp.pipeline.report.export import export_model
from tritemp.pipeline.runs.pretrained import load_pretrained
from tritemp.pipeline.runs.saved import open_cache, open_model
from tritemp.pipeline.runs.weights import Weights
from tritemp.pipeline.train import loop

BRIEF = sets("train.epochs=1", "train.batch=20")
WITHOUT_CACHED_PARTS = sets("model.text=none", "model.backbone.frozen=false")


def swap_predicates(path):
    path.write_text(
        path.read_text().replace('"CloseTo"', '"?"').replace('"Holding"', '"CloseTo"').replace("?", "Holding")
    )


def fit_of(run):
    return json.loads((Path(run) / "decoding.json").read_text())


@pytest.fixture
def own_run(run, own_cache, tmp_path):
    """With a cache of its own."""
    folder = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("predictions", "report", "decoding*"))
    edit_json(folder / "run.json", lambda record: record.update(cache=str(own_cache)))
    return folder


def test_what_a_model_has_seen_passes_down_through_runs_exports_and_loose_weights(run, own_data, llava_med):
    """Take 1 comes back as test take 6, under other file dates."""
    take_folder(own_data, 1).rename(take_folder(own_data, 6))
    labels = own_data / "labels/relationships_train.json"
    edit_json(labels, lambda file: [record.update(take_idx=6) for record in file["scans"]])
    write_manifest(own_data / "manifest.toml", "train = [2]\nval = [4]\ntest = [6]")
    cli(*prepare(own_data))
    cli("embed-text", "--model", llava_med)
    cli("export", "--run", run, "--out", "parent")
    cli("train", "--run", "child", "--init-from", "parent", *BRIEF)
    shutil.copy("child/best.safetensors", "loose.safetensors")
    cli("train", "--run", "grandchild", "--init-from", "loose.safetensors", *BRIEF)
    assert "was trained on takes [6]" in cli("report", "--run", "grandchild")
    cli("export", "--run", "grandchild", "--out", "model")
    card = Path("model/README.md").read_text()
    assert "was trained on takes [6]" in card and "| Held out" not in card and "`parent`" in card
    cli("predict", "--run", "model", "--data", keep_takes(own_data, 6))
    scoring = "--predictions", "predictions/predictions.json", "--labels", labels
    assert "was trained on takes [6]" in cli("report", *scoring)


def test_a_new_recording_is_held_out_whatever_its_number(run):
    cli("simulate", "new", "--take", 1, "--scans", 3, "--width", 128, "--seed", 5, "--workers", 1)
    cli(*prepare("new"))
    assert "held out" not in cli("report", "--run", run, "--cache", "cache", "--split", "train", "--out", "out")


def test_weights_that_say_nothing_of_their_past_are_not_called_held_out(run, cache):
    save_file(load_file(run / "best.safetensors"), "bare.safetensors")
    cli("train", "--cache", cache, "--run", "run", "--init-from", "bare.safetensors", *BRIEF)
    assert "Perhaps not held out" in cli("report", "--run", "run")


def test_the_fit_follows_the_runs_own_validation_labels_and_no_others(own_run, own_cache, own_data):
    own = tritemp.evaluate(own_run)
    first = fit_of(own_run)
    swap_predicates(own_data / "labels/relationships_validation.json")
    shutil.copytree(own_cache, "other")
    cli("build-targets", *prepare(own_data, cache="other")[1:])
    (own_run / "decoding.json").unlink()
    cli("report", "--run", own_run, "--cache", "other")
    assert fit_of(own_run) == first and tritemp.evaluate(own_run).equals(own)
    cli("build-targets", *prepare(own_data)[1:])
    cli("report", "--run", own_run)
    assert fit_of(own_run)["gains"] != first["gains"]


def test_a_decoding_by_hand_is_kept_obeyed_and_called_so(own_run):
    cli("report", "--run", own_run)
    path = own_run / "decoding.json"
    edited = json.dumps(fit_of(own_run) | {"thresholds": {"CloseTo": 1.0}})
    for text in edited, '{"thresholds": {"CloseTo": 1}}':
        path.write_text(text)
        output = cli("report", "--run", own_run)
        assert "set by hand" in output and "fitted thresholds" not in output and path.read_text() == text
        assert pd.read_csv(own_run / "report/per_predicate.csv", index_col=0).recall["CloseTo"] == 0
    path.write_text('{"threshold": {"CloseTo": 0.3}}')
    assert "Did you mean 'thresholds'" in refusal("report", "--run", own_run)


def test_a_study_never_mixes_models_in_one_row(own_cache, llava_med, tmp_path):
    study = Path("study.toml")
    study.write_text('"full" = {}')
    command = "ablate", study, "--out", "out", *BRIEF
    cli(*command, "--seeds", 1, *sets("model.width=8"))
    assert "model.width: 8 -> 16" in refusal(*command, "--seeds", 2)
    command += (*sets("model.width=8"),)
    study.write_text('"full" = { model.window = 2 }')
    assert "model.window: 3 -> 2" in refusal(*command, "--seeds", 1)
    study.write_text('"full" = {}\n"Full!" = { model.window = 2 }')
    assert "needs a name" in refusal(*command)
    study.write_text('"full" = {}')
    cli("embed-text", "--model", shutil.copytree(llava_med, tmp_path / "second"))
    assert "second" in refusal(*command, "--seeds", 2) and not Path("out/full/seed-1").exists()
    cli(*command, "--seeds", 2, *sets(f"model.text={llava_med}"))
    assert pd.read_csv("out/tables/study/compare.csv").runs.tolist() == [2]


def test_compare_pools_only_different_seeds_that_came_equally_far(cache):
    for seed, steps in (0, 2), (1, 2), (2, 1):
        options = sets("train.epochs=2", "train.batch=20", f"train.seed={seed}")
        cli("train", "--cache", cache, "--run", f"seed-{seed}", *options, "--max-steps", steps)
    shutil.copytree("seed-0", "copy")
    output = cli("compare", "seed-0", "seed-1", "seed-2", "copy")
    table = pd.read_csv("comparison/compare.csv")
    assert table[["method", "runs", "unfinished"]].to_numpy().tolist() == [["seed-0", 2, False], ["seed-2", 1, True]]
    assert "copy is the same model as seed-0" in output and "has taken 1 of its 2 steps" in output
    cli("export", "--run", "seed-2", "--out", "model")
    assert "Unfinished" in Path("model/README.md").read_text()
    assert "Unfinished" in cli("report", "--run", "model", "--cache", cache)


def test_an_export_is_of_one_version_of_the_weights_while_training_goes_on(cache):
    cli("train", "--cache", cache, "--run", "run", "--max-steps", 1)
    saved, before = open_model(Path("run")), Path("run/last.safetensors").read_bytes()
    expected = tritemp.evaluate(shutil.copytree("run", "still"), out="out")
    cli("train", "--run", "run", "--max-steps", 3)
    export_model(saved, open_cache(saved), Path("model"))
    assert Path("model/best.safetensors").read_bytes() == before
    assert fit_of("model")["source"] == Weights(Path("model/best.safetensors")).checksum
    assert tritemp.evaluate("model", cache=cache).equals(expected)


def test_a_correction_to_a_stages_code_rebuilds_that_stage(own_cache, monkeypatch, caplog):
    before = contents(own_cache)
    monkeypatch.setitem(provenance.CODE_VERSIONS, "targets", 99)
    cli("check", "--cache", own_cache)
    assert "An earlier release made the targets" in caplog.text
    assert "built 18 blocks" in cli("prepare", "--workers", 1) and contents(own_cache) == before


def test_parts_that_start_at_random_say_so_and_learn_at_the_full_rate(cache, capsys, monkeypatch):
    rates, build = set(), loop.build_optimiser

    def spy(*arguments):
        optimiser = build(*arguments)
        rates.update(group["relative_rate"] for group in optimiser.param_groups)
        return optimiser

    monkeypatch.setattr(loop, "build_optimiser", spy)
    settings = ["train.detector_rate=0.1", "train.max_layer_rate=0", "model.backbone.frozen=false"]
    for steps in 1, 2:
        tritemp.train(cache, "run", TINY, settings, steps)
    assert rates == {1} and capsys.readouterr().err.count("Starting at random") == 1


@pytest.mark.parametrize(
    ("prefix", "setting", "cause"),
    [
        ("", "model.window=3", "a ResNet alone"),
        ("model.backbone.conv_encoder.model.", "model.feedforward=1024", "model.feedforward"),
        ("model.backbone.conv_encoder.model.", "model.window=3", "model.backbone.stages"),
    ],
)
def test_a_detector_that_published_weights_do_not_fit_is_named(prefix, setting, cause):
    settings = load_config("paper", ["model.backbone.stages=2", "model.backbone.weights=w.safetensors", setting]).model
    backbone = ResNet50(settings)
    save_file({prefix + name: x.contiguous() for name, x in backbone.resnet.state_dict().items()}, "w.safetensors")
    random_parts = load_pretrained(settings, backbone, EntityDecoder(settings, 6))
    assert cause in random_parts["detector"] and "backbone" not in random_parts


def test_only_what_a_run_learns_from_can_keep_it_from_resuming(own_data):
    test_labels = (own_data / "labels/relationships_test.json").rename("kept.json")
    cli(*prepare(own_data))
    cli("train", "--run", "run", "--max-steps", 1, *WITHOUT_CACHED_PARTS)
    test_labels.rename(own_data / "labels/relationships_test.json")
    cli(*prepare(own_data))
    assert "step 2 of" in cli("train", "--run", "run", "--max-steps", 2)
    swap_predicates(own_data / "labels/relationships_train.json")
    cli(*prepare(own_data))
    assert "the training labels differ" in refusal("train", "--run", "run")


def test_a_frozen_run_can_start_from_a_backbone_that_was_trained(own_cache):
    cli("train", "--run", "tuned", "--max-steps", 1, *sets("model.backbone.frozen=false"))
    assert "step 1 of" in cli("train", "--run", "frozen", "--init-from", "tuned", "--max-steps", 1)
