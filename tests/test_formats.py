"""What the first release stored still opens and resumes."""

import shutil
from pathlib import Path

import pytest
from support import cli, edit_json, load_config, prepare, refusal, sets

from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.config import leaves
from tritemp.pipeline.core.files import digest
from tritemp.pipeline.core.provenance import CODE_VERSIONS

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


@pytest.mark.parametrize("preset", RELEASED_RECIPES)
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
    whole = digest(Cache(Path("cache")).version_1_fingerprint([1, 6]), None)
    edit_json(Path("run/run.json"), lambda record: record.update(inputs={}, cache_fingerprint=whole))
    shutil.copytree("run", "same")
    test_labels.rename(own_data / "labels/relationships_test.json")
    assert "built 63 blocks" in cli(*prepare(own_data))
    assert "step 2 of" in cli("train", "--run", "run", "--max-steps", 2)
    edit_json(own_data / "labels/relationships_train.json", lambda file: file["scans"][9].update(relationships=[]))
    cli(*prepare(own_data))
    assert "does not hold the data" in refusal("train", "--run", "same")
