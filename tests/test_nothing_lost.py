"""No command replaces what it did not write, and a colleague can use a run that they may only read."""

import errno
import os
import shutil
import socket
from pathlib import Path

import pytest
from PIL import Image
from support import cli, keep_takes, refusal, take_folder

from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.core.writing import lock_folder


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_show_replaces_only_its_own_pictures(cache, own_data):
    command = "show", "--cache", cache, "--scene", "1_000003", "--out"
    photo = next(take_folder(own_data, 1).glob("colorimage/*"))
    before = photo.read_bytes()
    assert "would be lost" in refusal(*command, photo) and photo.read_bytes() == before
    for name in "a.png", "a.png", "a.jpg", "a.jpg":
        cli(*command, name)
    with Image.open("a.jpg") as picture:
        picture.paste("red", (0, 0, 50, 50))
        picture.save("a.jpg")
    assert "would be lost" in refusal(*command, "a.jpg")


def test_export_keeps_another_model_and_an_edited_card(cache):
    for name, seed in ("a", 0), ("b", 1):
        cli("train", "--cache", cache, "--run", name, "--set", f"train.seed={seed}", "--max-steps", 1)
    cli("export", "--run", "a", "--out", "model")
    card = Path("model/README.md")
    card.write_text("Ours.")
    before = files_of("model")
    cli("export", "--run", "a", "--out", "model")
    assert "another model" in refusal("export", "--run", "b", "--out", "model")
    cli("train", "--run", "a", "--max-steps", 2)
    assert "README.md" in refusal("export", "--run", "a", "--out", "model") and files_of("model") == before
    card.unlink()
    Path("model/decoding.json").write_text('{"smoothing": 0.1}')
    assert "set by hand" in refusal("export", "--run", "a", "--out", "model")
    Path("model/decoding.json").unlink()
    cli("export", "--run", "a", "--out", "model")
    assert Path("model/best.safetensors").read_bytes() == Path("a/last.safetensors").read_bytes()
    assert "by hand" not in card.read_text()
    Path("b/decoding.json").write_text('{"smoothing": 0.1}')
    cli("export", "--run", "b", "--out", "edited")
    assert "set by hand" in Path("edited/README.md").read_text()


def test_simulating_again_keeps_what_was_edited_and_restores_what_was_deleted():
    command = "simulate", "room", "--take", 1, "--scans", 2, "--width", 64, "--workers", 1
    cli(*command)
    take = take_folder(Path("room"), 1)
    for path in Path("room/labels/relationships_train.json"), take / "annotations/000000.json":
        path.write_text("edited")
    before = files_of("room")
    for deleted in next(take.glob("colorimage/*")), Path("room/instance_labels/1_000001.npz"):
        deleted.unlink()
        cli(*command)
        assert files_of("room") == before


def test_a_decoding_of_the_first_release_is_kept_when_it_is_fitted_again(cache):
    cli("train", "--cache", cache, "--run", "run", "--max-steps", 1)
    edited = '{"smoothing": 0.4, "gains": {"smoothing": 0.1}, "source": "other weights"}'
    Path("run/decoding.json").write_text(edited)
    cli("report", "--run", "run")
    assert [path.read_text() for path in Path("run").glob("decoding-*.json")] == [edited]


def test_a_second_prediction_takes_the_place_of_the_first_unless_that_was_edited(run):
    cli("predict", "--run", run, "--split", "val", "--out", "out")
    Path("out/notes.txt").touch()
    cli("predict", "--run", run, "--split", "test", "--out", "out")
    assert [path.name for path in Path("out").glob("events*")] == ["events_take2.csv"] and Path(
        "out/notes.txt"
    ).exists()
    Path("out/events_take2.csv").write_text("corrected")
    before = files_of("out")
    assert "events_take2.csv" in refusal("predict", "--run", run, "--split", "val", "--out", "out")
    assert files_of("out") == before


def test_every_file_of_a_run_follows_the_umask(cache):
    before = os.umask(0o027)
    try:
        cli("train", "--cache", cache, "--run", "run", "--max-steps", 1)
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in files_of("run")} == {0o640}


def test_a_run_that_can_only_be_read_serves_every_command(run, own_data, tmp_path, monkeypatch):
    theirs = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("predictions", "report", "decoding*"))
    access, before = os.access, files_of(theirs)
    # Permissions do not bind root, whom the tests may run as.
    monkeypatch.setattr(
        os,
        "access",
        lambda path, mode: access(path, mode) and not (mode == os.W_OK and theirs in (path, *Path(path).parents)),
    )
    assert "Wrote report/" in cli("report", "--run", theirs)
    assert "to predictions." in cli("predict", "--run", theirs)
    cli("predict", "--run", theirs, "--data", keep_takes(own_data, 2), "--out", "raw")
    cli("show", "--run", theirs, "--scene", "2_000003")
    cli("export", "--run", theirs, "--out", "model")
    assert files_of(theirs) == before


@pytest.mark.parametrize("code", [524, errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_still_has_one_writer(code, monkeypatch):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", unsupported)
    folder = Path("cache")
    with lock_folder(folder, "cache"), pytest.raises(InputError, match="was claimed"), lock_folder(folder, "cache"):
        pass
    (folder / ".claim").write_text("process 1 on another-node")
    with pytest.raises(InputError, match=r"another-node.*remove cache/\.claim"), lock_folder(folder, "cache"):
        pass
    (folder / ".claim").write_text(f"process 99999999 on {socket.gethostname()}")
    with lock_folder(folder, "cache"):
        assert str(os.getpid()) in (folder / ".claim").read_text()


def test_a_report_on_another_cache_leaves_the_runs_predictions(run, own_cache):
    cli("report", "--run", run, "--out", "out")
    before = (run / "predictions/test/predictions.h5").stat().st_ino
    cli("report", "--run", run, "--cache", own_cache, "--out", "out")
    assert (run / "predictions/test/predictions.h5").stat().st_ino == before
