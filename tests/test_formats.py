"""What the first release stored still opens and resumes."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import TINY, assert_same_run, cli, edit_json, prepare, refusal, sets

from tritemp.pipeline.cache.index import read_index
from tritemp.pipeline.cache.reader import Cache, input_stages
from tritemp.pipeline.config import PRESETS, leaves, load_config
from tritemp.pipeline.files import digest
from tritemp.pipeline.provenance import CODE_VERSIONS
from tritemp.pipeline.train.checkpoints import build_model
from tritemp.pipeline.train.run import read_run

RECIPE = sets("model.backbone.frozen=false", "train.detector_rate=0.1", "train.epochs=1", "machine.log_every=1")
RELEASED_RECIPES = {
    "paper": {"batch": 4, "clip": 1, "learning_rate": 5e-5, "warmup_steps": 0, "schedule": "step", "rare_share": 0},
    "fast": {"batch": 16, "clip": 4, "learning_rate": 1e-4, "warmup_steps": 200, "schedule": "step", "rare_share": 0},
    "frozen": {"batch": 16, "clip": 4, "learning_rate": 1e-4, "warmup_steps": 200, "schedule": "step", "rare_share": 0},
    "demo": {
        "batch": 8,
        "clip": 1,
        "learning_rate": 2e-3,
        "warmup_steps": 100,
        "schedule": "cosine",
        "rare_share": 0.2,
    },
}


def as_version_1(record):
    record["format"], record["config"]["machine"]["compile"] = 1, False
    del record["config"]["train"]["max_layer_rate"]
    record.pop("first_format", None)


def number_the_optimisers_state(run):
    """In the order of the first release's groups: the ResNet, what is new, and the pretrained detector."""
    names = [name for name, weight in build_model(read_run(run), None).named_parameters() if weight.requires_grad]
    new = ("detector.scores", "detector.queries", "detector.peaks")
    names.sort(key=lambda n: 0 if n.startswith("backbone") else 1 + (n.startswith("detector") > n.startswith(new)))
    path, tensors = run / "checkpoint.safetensors", {}
    for entry, tensor in load_file(path).items():
        parts = entry.split("/")
        tensors[f"optimiser/{names.index(parts[1])}/{parts[2]}" if parts[1:] else entry] = torch.clone(tensor)
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    save_file(tensors, path, metadata)


def test_a_half_finished_run_of_version_1_resumes_with_the_command_that_started_it(own_cache):
    command = "train", "--cache", own_cache, "--config", TINY, *RECIPE
    cli(*command, "--run", "unbroken")
    cli(*command, "--run", "run", "--max-steps", 2)
    number_the_optimisers_state(Path("run"))
    edit_json(Path("run/run.json"), as_version_1)
    edit_json(own_cache / "zarr.json", lambda group: as_version_1(group["attributes"]))
    assert read_index(own_cache).config.machine.compile == "auto"
    cli(*command, "--run", "run", "--max-steps", 4)
    cli(*command, "--run", "run")
    assert_same_run(Path("run"), Path("unbroken"))
    assert read_run(Path("run")).first_format == 1


@pytest.mark.parametrize("preset", PRESETS)
def test_a_run_of_version_1_keeps_that_releases_preset(preset):
    Path("mine.toml").write_text(f'preset = "{preset}"')
    recipe = dict(leaves(load_config("mine.toml", version_1=True).train.model_dump()))
    assert recipe.items() >= (RELEASED_RECIPES[preset] | {"max_layer_rate": 0}).items()


def test_a_run_of_version_1_resumes_after_its_cache_is_renewed_and_gains_test_labels(own_data, monkeypatch):
    test_labels = (own_data / "labels/relationships_test.json").rename("kept.json")
    with monkeypatch.context() as earlier:
        for stage in CODE_VERSIONS:
            earlier.setitem(CODE_VERSIONS, stage, 1)
        cli(*prepare(own_data))
        cli("train", "--run", "run", "--max-steps", 1, *RECIPE, "--set", "model.text=none")
    whole = digest(Cache(Path("cache")).fingerprint([*input_stages([1, 6]), "targets_1"]), None)
    edit_json(Path("run/run.json"), lambda record: record.update(inputs={}, cache_fingerprint=whole))
    shutil.copytree("run", "same")
    test_labels.rename(own_data / "labels/relationships_test.json")
    assert "built 63 blocks" in cli(*prepare(own_data))
    assert "step 2 of" in cli("train", "--run", "run", "--max-steps", 2)
    edit_json(own_data / "labels/relationships_train.json", lambda file: file["scans"][9].update(relationships=[]))
    cli(*prepare(own_data))
    assert "does not hold the data" in refusal("train", "--run", "same")
