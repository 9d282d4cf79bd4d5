"""Paths and helpers that the tests share."""

import contextlib
import io
import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

from tritemp.cli import app, main
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.choices import Request
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.runs.record import read_metrics

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
REAL_LABELS = SHARED / "labels" / "relationships_validation.json"
MM_OR_LABELS = SHARED / "mm-or" / "relationships_validation.json"
TINY = Path(__file__).with_name("tiny.toml")
PLUS = [
    "model.window=4",
    "model.spots.enabled=true",
    "model.view_temp.enabled=false",
    "model.point_temp.temporal=false",
    "model.detector.sees_rivals=true",
    "model.detector.sees_heights=true",
    "train.augment.lose_cloud=0.05",
    "train.augment.lose_view=0.1",
    "train.optimiser=muon",
    "train.average=0.25",
    "train.augment.shift=0.1",
    "train.augment.shift_m=0.3",
]
RIG = load_manifest().rig
TRITEMP = [sys.executable, "-m", "tritemp"]
needs_real_files = pytest.mark.skipif(not SHARED.is_dir(), reason="the real 4D-OR sample files are not here")


def _invoke(words):
    output, code = io.StringIO(), 0
    with mock.patch.object(sys, "argv", ["tritemp", *map(str, words)]), contextlib.redirect_stdout(output):
        try:
            main()
        except SystemExit as stop:
            code = stop.code
    return code, output.getvalue()


def cli(*words):
    """Runs a command that must succeed, and returns what it printed."""
    code, output = _invoke(words)
    assert not code, code
    return output


def refusal(*words):
    """Runs a command that must fail with a message, and returns the message."""
    code, output = _invoke(words)
    assert isinstance(code, str), f"it ended with {code!r} and printed {output!r}"
    return code


def spawn(*words, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    return subprocess.Popen([*TRITEMP, *map(str, words)], **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def sets(*overrides):
    return [word for override in overrides for word in ("--set", override)]


def load_config(source, overrides=(), **options):
    return Request.read(source, overrides).config(**options)


def take_folder(data, take):
    return data / f"export_holistic_take{take}_processed"


def prepare(data, *options, cache="cache"):
    return "prepare", "--data", data, "--cache", cache, "--config", TINY, "--workers", 1, *options


def write_manifest(path, splits, *lines):
    """4D-OR's, with these splits and further top-level lines."""
    text = re.sub(r"(?s)\[splits\].*?\n\n", f"[splits]\n{splits}\n\n", (ROOT / "data_manifests/4d-or.toml").read_text())
    Path(path).write_text("\n".join([*lines, text]))
    return path


def keep_takes(data, *takes):
    for folder in set(data.glob("export_*")) - {take_folder(data, take) for take in takes}:
        shutil.rmtree(folder)
    return data


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def contents(cache):
    """The hash of every prepared block's values."""
    opened = Cache(cache)
    blocks = [(stage, name) for stage in opened.index.stages() for name in opened.fingerprints(stage)]
    return {f"{stage.folder}/{name}": opened.block(stage, name).record.content for stage, name in blocks}


def assert_same_run(a, b):
    for name in "last.safetensors", "best.safetensors":
        ours, theirs = load_file(a / name), load_file(b / name)
        assert ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)
    assert [(r["step"], r["loss"]) for r in read_metrics(a)] == [(r["step"], r["loss"]) for r in read_metrics(b)]


def assert_commands_exist(text):
    commands = {info.name or info.callback.__name__.replace("_", "-") for info in app.registered_commands}
    for name, rest in re.findall(r"(?m)(?:^|`)tritemp ([a-z][a-z-]+)([^`\n]*)", text):
        assert name in commands and set(re.findall(r"--[a-z-]+", rest)) <= set(
            re.findall(r"--[a-z-]+", cli(name, "--help"))
        )


def run_examples(page, shell=False):
    """In order. One that starts with a file's name is saved under it. Returns how many ran."""
    examples = re.findall(r"(?s)```(python|toml|sh)\n(.*?)```", page.read_text())
    examples = [(language, code) for language, code in examples if shell or language == "python"]
    for language, code in examples:
        if file := re.match(r"# (\w+\.\w+)\n", code):
            Path(file[1]).write_text(code)
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                cli(*shlex.split(line)[1:])
        else:
            exec(code, {})
    return len(examples)
