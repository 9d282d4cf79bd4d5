"""Classes of one's own, from the command line, study files and Python."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import TINY, cli, refusal, sets
from torch import nn

import tritemp
from tritemp.pipeline.core.choices import Request
from tritemp.pipeline.core.compute.hardware import Hardware
from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.predict.dense import read_dense
from tritemp.pipeline.runs.code_hash import code_hash
from tritemp.pipeline.runs.encoding import features_of
from tritemp.pipeline.runs.parts import import_parts
from tritemp.pipeline.runs.record import read_metrics

MINE = """
from pathlib import Path
from torch import nn
Path("imported").touch()

class Mix(nn.Module):
    def __init__(self, settings, kernels):
        super().__init__()
        self.first, self.mix = settings.window - 1, nn.Linear(settings.width, settings.width)

    def forward(self, maps):
        return 1 * self.mix(maps[:, self.first :].flatten(0, 1))
"""
NAMED = sets("parts.view_temp=mine.py:Mix")
BRIEF = sets("train.epochs=1", "train.batch=20")


@pytest.fixture(autouse=True)
def _mine(_outside_the_checkout, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(MINE)


def edit_the_class():
    Path("mine.py").write_text(MINE.replace("1 * ", "-20 * "))


def test_no_stored_file_can_make_a_command_import_code(own_cache, data):
    cli("prepare", *NAMED)
    assert "--set parts.view_temp=FILE.py:Mix" in refusal("train", "--run", "run") and not Path("imported").exists()
    cli("train", "--run", "run", "--max-steps", 1, *NAMED)
    cli("export", "--run", "run", "--out", "model", *NAMED)
    assert "parts.view_temp=FILE.py:Mix" in Path("model/README.md").read_text()
    Path("imported").unlink()
    Path("mine.py").write_text(MINE + "# Anew.")
    for words in (
        ("train", "--run", "run"),
        ("report", "--run", "run", "--split", "train"),
        ("show", "--run", "run", "--scene", "1_000003"),
        ("predict", "--run", "model", "--data", data),
    ):
        assert "code is imported only if you name it" in refusal(*words)
    assert "macro_14" in cli("report", "--run", "run"), "from its stored predictions"
    assert not Path("imported").exists()
    assert "step 2 of" in cli("train", "--run", "run", "--max-steps", 2, *NAMED)


def test_an_edited_class_is_never_taken_for_the_one_that_was_trained(cache):
    def scores():
        output = cli("report", "--run", "run", *NAMED)
        return read_dense(Path("run/predictions/test/predictions.h5")).dense[ScanId(2, 9)].scores, output

    cli("train", "--cache", cache, "--run", "run", "--max-steps", 1, *NAMED)
    before, _ = scores()
    edit_the_class()
    after, output = scores()
    assert "The code of Mix has changed" in output and not np.array_equal(before, after)
    assert "the code of Mix has changed" in refusal("train", "--run", "run", *NAMED)


def test_a_study_names_classes_beside_itself_and_compare_tells_two_of_one_name_apart(cache):
    Path("studies").mkdir()
    Path("studies/other.py").write_text(MINE.replace("1 * ", "3 * "))
    Path("studies/a.toml").write_text('one.parts.view_temp = "../mine.py:Mix"\nthree.parts.view_temp = "other.py:Mix"')
    command = "ablate", "studies/a.toml", "--cache", cache, "--out", "out", "--seeds", 1, *BRIEF
    cli(*command)
    both = *NAMED, *sets("parts.view_temp=studies/other.py:Mix")
    assert "has changed" not in cli("compare", "out/one/seed-0", "out/three/seed-0", "--split", "train", *both)
    assert pd.read_csv("comparison/compare.csv").runs.tolist() == [1, 1]
    edit_the_class()
    assert "the code of Mix has changed" in refusal(*command)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ("model.windo = 2", "Did you mean 'model.window'"),
        ("model.window = 0", "model.window = 0"),
        ("model.views = [1, 2]", "does not hold view 2"),
        ('model.text = "other"', "embed-text"),
        ("train.seed = 5", "--seeds"),
        ('parts.view_temp = "Mix"', "FILE.py:Class"),
        ('parts.view_temp = "gone.py:Mix"', "cannot import"),
        ('parts.view_temp = "mine.py:Mx"', "Did you mean 'Mix'"),
        ('parts.viewtemp = "mine.py:Mix"', "Did you mean 'view_temp'"),
    ],
)
def test_an_error_in_a_study_names_its_file_before_anything_is_trained(cache, changes, cause):
    Path("study.toml").write_text(f"full = {{}}\nbad = {{ {changes} }}")
    message = refusal("ablate", "study.toml", "--cache", cache, "--out", "out")
    assert "study.toml, variant 'bad'" in message and cause in message and not Path("out").exists()


class Head(nn.Linear):
    def __init__(self, settings, shape):
        super().__init__(settings.width, 1)

    def forward(self, outputs):
        return super().forward(outputs.entities).squeeze(-1)


class Presence(nn.Identity):
    def forward(self, outputs, targets):
        return ((outputs.head - targets.present.float()) ** 2).mean(dim=1)


class Scalar(nn.Identity):
    def forward(self, outputs, targets):
        return outputs.pairs.mean()


def test_an_extra_loss_trains_its_head_alike_however_the_update_is_split(cache):
    recipe = ["model.dropout=0", "machine.precision=fp32", "machine.log_every=1", "loss.extra=2"]
    parts, extras = tritemp.Parts(head=Head, loss=Presence), []
    for pieces in 1, 2:
        run = tritemp.train(cache, f"run-{pieces}", None, [*recipe, f"train.accumulate={pieces}"], 8, parts=parts).run
        extras.append([row["loss_extra"] for row in read_metrics(run)])
    assert extras[0] == pytest.approx(extras[1], rel=1e-3) and extras[0][-1] < extras[0][0] / 2
    row = read_metrics(run)[0]
    assert row["loss"] == pytest.approx(
        row["loss_coord"] + row["loss_relation"] + 0.1 * row["loss_text"] + 2 * row["loss_extra"]
    )
    assert "macro_14" in tritemp.evaluate(run, parts=tritemp.Parts(head=Head)).index


@pytest.mark.parametrize(("loss", "cause"), [(Scalar, "one value for each window"), (Head, "would not learn")])
def test_a_loss_that_would_go_wrong_in_silence_is_refused(cache, loss, cause):
    with pytest.raises(InputError, match=cause):
        tritemp.train(cache, "run", parts=tritemp.Parts(loss=loss))


def test_a_class_that_a_run_was_not_trained_with_is_refused(run):
    assert "is none of your own, not Mix" in refusal("report", "--run", run, *NAMED)


def test_a_script_can_prepare_on_several_workers_without_a_main_guard_and_keeps_its_threads(data):
    script = (
        "import os, tritemp\n"
        f"print(tritemp.prepare({str(data)!r}, config={str(TINY)!r}, workers=2).scans, os.getenv('MKL_NUM_THREADS'))"
    )
    Path("script.py").write_text(script)
    done = subprocess.run(
        [sys.executable, "script.py"],
        capture_output=True,
        text=True,
        timeout=120,
        env={k: v for k, v in os.environ.items() if k != "MKL_NUM_THREADS"},
    )
    assert done.stdout == "60 None\n", done.stderr


BACKBONES = """
import functools, tritemp
from torch import nn
from helper import squash
GAIN = 1

class Block(nn.Module):
    def forward(self, x):
        return squash(x) * GAIN

class Net(tritemp.Backbone):
    def __init__(self, settings, last=nn.ReLU):
        super().__init__(16, 3)
        self.layers = nn.Sequential(nn.AvgPool2d(16), Block(), last())

    def encode(self, pixels):
        return self.layers(pixels)

    def parameter_groups(self):
        return tritemp.ParameterGroups()

Other = functools.partial(Net, last=nn.Tanh)
"""


def hashes(folder, source=BACKBONES, helper="def squash(x): return x.sin()", name="Net"):
    """Of the class, and of its features."""
    Path(folder).mkdir()
    Path(folder, "nets.py").write_text(source)
    Path(folder, "helper.py").write_text(helper)
    own = import_parts(Request.read(None, [f"parts.backbone={folder}/nets.py:{name}"]).parts)["backbone"]
    return code_hash(own), features_of(own(None), Hardware.find())


@pytest.mark.parametrize(
    "edit",
    [
        {"source": BACKBONES.replace("squash(x) *", "squash(-x) *")},
        {"source": BACKBONES.replace("GAIN = 1", "GAIN = 2")},
        {"helper": "def squash(x): return x.cos()"},
        {"name": "Other"},
    ],
)
def test_a_class_is_known_by_all_the_code_that_it_runs_and_not_by_its_place_or_comments(edit):
    first, edited = hashes("first"), hashes("edited", **edit)
    assert first[0] != edited[0] and first[1] != edited[1]
    assert hashes("moved", "# A remark.\n\n" + BACKBONES) == first


def test_code_without_a_file_is_known_too():
    def defined(source):
        names = {"__name__": "__main__"}
        exec(source, names)
        return code_hash(names["Mix"])

    assert defined(MINE) == defined(MINE) != defined(MINE.replace("1 * ", "7 * "))


class EveryFrame(nn.Identity):
    pass


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"head": Head}, "tritemp.Parts"),
        (tritemp.Parts(head="mine.py:Mix"), "must be a class"),
        (tritemp.Parts(head=nn.Identity()), "must be a class"),
        (tritemp.Parts(unification=Head), r"must take \(settings\)"),
        (tritemp.Parts(head=lambda settings, shape: 1), "must be a torch.nn.Module"),
        (tritemp.Parts(view_temp=EveryFrame), "a map for each window"),
    ],
)
def test_a_part_of_the_wrong_kind_is_named(cache, parts, cause):
    with pytest.raises(InputError, match=cause):
        tritemp.train(cache, "run", parts=parts)
