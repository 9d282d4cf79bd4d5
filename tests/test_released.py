"""What release 0.1.0 itself stored opens, resumes and gives its figures. `released/make.sh` made the archive."""

import re
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, assert_commands_exist, cli, run_examples, sets

import tritemp
from tritemp.pipeline.core.choices import Request
from tritemp.pipeline.runs.record import read_metrics, read_run

FIGURES = ["predicate", "precision", "recall", "f1", "support", "events"]


@pytest.fixture(autouse=True)
def _stored(_outside_the_checkout):
    with tarfile.open(ROOT / "tests/released/0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")


def assert_same_figures(name):
    found, expected = (pd.read_csv(Path(folder, "per_predicate.csv"))[FIGURES] for folder in ("out", f"figures/{name}"))
    pd.testing.assert_frame_equal(found, expected)
    assert expected.f1[:14].between(0.1, 0.9).any(), "figures of 0 and 1 would agree too easily"


def test_the_cache_is_whole():
    assert "No problems" in cli("check", "--cache", "cache")
    assert len(tritemp.SceneDataset("cache")) == 10 and "step 1 of 180" in cli(
        "train",
        "--max-steps",
        1,
        *sets("model.backbone.weights=none", "model.backbone.frozen=false", "train.augment.short_sides=[]"),
    )


@pytest.mark.parametrize(("run", "figures"), [("half", "half"), ("finished", "finished"), ("model", "finished")])
def test_a_run_or_export_gives_the_same_figures(run, figures):
    cli("report", "--run", run, "--cache", "cache", "--out", "out")
    assert_same_figures(figures)


@pytest.mark.parametrize(
    ("options", "figures"), [(("--labels", "labels"), "file"), (("--cache", "cache", "--match", "boxes"), "boxes")]
)
def test_a_prediction_file_gives_the_same_figures(options, figures):
    cli("report", "--predictions", "predictions/predictions.json", *options, "--out", "out")
    assert_same_figures(figures)


def test_a_half_finished_run_takes_the_steps_that_the_release_took():
    cli("train", "--run", "half", "--cache", "cache", "--max-steps", 93)
    assert "step 180 of 180, finished" in cli("train", "--run", "half", "--cache", "cache")
    found, expected = ([row["loss"] for row in read_metrics(Path(run))] for run in ("half", "finished"))
    assert found[:100] == pytest.approx(expected[:100], rel=0.02) and np.mean(found[-10:]) == pytest.approx(
        np.mean(expected[-10:]), rel=0.05
    )
    assert read_run(Path("half")).first_format == 1


def test_the_examples_of_its_docs_still_run(data, cache, run):
    for page in Path("README.md"), *Path("docs").glob("*.md"):
        assert_commands_exist(page.read_text())
    Path("demo").mkdir()
    for name, folder in ("data", data), ("cache", cache), ("run", run):
        Path("demo", name).symlink_to(folder)
    assert run_examples(Path("docs/python.md")) == 4
    for page, file in ("training.md", "mine.toml"), ("reproducing.md", "study.toml"):
        Path(file).write_text(re.search(r"(?s)```toml\n(.*?)```", Path("docs", page).read_text())[1])
    assert Request.read("mine.toml").config().model.window == 5
    assert len(tritemp.ablate("study.toml", cache, seeds=1, overrides=["train.epochs=1", "train.batch=20"])) == 3
