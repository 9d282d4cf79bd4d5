import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT, assert_commands_exist, run_examples

import tritemp

DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["python.md", "extending.md"])
def test_the_examples_in_the_docs_run(page, data, cache, run, monkeypatch):
    Path("demo").mkdir()
    Path("demo/data").symlink_to(data)
    Path("demo/run").symlink_to(run)
    shutil.copytree(cache, "demo/cache")
    monkeypatch.syspath_prepend(Path.cwd())
    assert run_examples(ROOT / "docs" / page, shell=page == "extending.md") >= 3


@pytest.mark.parametrize("page", DOCS, ids=lambda page: page.name)
def test_the_docs_name_only_files_commands_and_options_that_exist(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
    assert_commands_exist(text)


def test_make_passes_an_awkward_path_on_as_one_word():
    path = "/data/O'Neil's $HOME `id` café"
    printed = subprocess.run(["make", "-n", "prepare", f"DATA={path}"], cwd=ROOT, capture_output=True, text=True).stdout
    assert path in shlex.split(printed[printed.index("tritemp prepare") :])


def test_every_public_name_loads():
    assert all(getattr(tritemp, name).__name__ == name for name in tritemp.__all__)


def test_the_wheel_holds_the_whole_package_and_nothing_else(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    for path in ROOT.iterdir():
        if path.name in ("model", "pipeline", "data_manifests", "tests", "docs", "benchmarks"):
            shutil.copytree(path, source / path.name, ignore=shutil.ignore_patterns("__pycache__"))
        elif path.is_file():
            shutil.copy(path, source)
    wanted = {
        f"tritemp/{path.relative_to(source)}" for path in source.glob("[dmp]*/**/*.*") if "docs" not in path.parts
    }
    build = "from setuptools.build_meta import build_wheel; build_wheel('../dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
    top = {f"tritemp/{name}" for name in ("__init__.py", "__main__.py", "cli.py", "py.typed")}
    assert {name for name in names if ".dist-info/" not in name} == wanted | top
