"""Nothing lost, nothing stale."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import psutil
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import TINY, cli, contents, edit_json, free_port, refusal, spawn, take_folder

from tritemp.pipeline.cache.blocks import Block, write_block
from tritemp.pipeline.cache.index import lock_cache
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.cache.stages import POINTS
from tritemp.pipeline.core.cluster import connect
from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.core.resources import allowed_workers
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.prepare.build import build_cache
from tritemp.pipeline.prepare.job import Job


def options(data):
    return "--data", data, "--cache", "cache", "--config", TINY


def rebuilt(data, cache, *overrides):
    return sorted(
        build_cache(Job.resolve(cache, data, overrides=overrides), cache, workers=1, trust_geometry=True).built
    )


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()[0]
        time.sleep(0.005)


def test_the_stages_one_by_one_give_the_same_cache_as_prepare(data, cache, tmp_path):
    assert "extract-points" in refusal("project-cameras", *options(data), "--workers", 1)
    for stage in "extract-frames", "extract-points", "project-cameras":
        cli(stage, "--workers", 1, "--trust-geometry")
        assert "tritemp prepare --cache cache" in refusal("train")
    cli("build-targets", "--workers", 1)
    assert contents(tmp_path / "cache") == contents(cache)
    assert "nothing to do" in cli("prepare")


def test_the_size_of_blocks_does_not_change_what_they_hold(data, cache, tmp_path):
    cli("extract-points", *options(data), "--set", "prepare.block_scans=20", "--workers", 1)
    for array in "patches", "links", "points_m":
        assert np.array_equal(*(Cache(c).read(POINTS, array, ScanId(4, 8)) for c in (cache, tmp_path / "cache")))


def test_the_cache_opens_with_plain_zarr(cache):
    group = zarr.open_group(cache, mode="r")
    assert group.attrs["format"] == 2 and group["points/1_000008/anchors_m"].shape == (8, 64, 3)


def test_a_change_rebuilds_exactly_what_depends_on_it(own_data, own_cache):
    def blocks(stages, *names):
        return sorted(f"{stage}/{name}" for stage in stages.split() for name in names)

    every = list(Cache(own_cache).index.plan["points"])
    one, changed = take_folder(own_data, 1), partial(rebuilt, own_data, own_cache)
    assert changed() == []
    sorted(one.glob("colorimage/camera06*"))[9].touch()
    assert changed() == ["frames_6/1_000008"]
    assert "encoded 8 frames" in cli("cache-features")
    (one / "pcds" / "000007.pcd").touch()
    following = blocks("points projections_1 projections_6", "1_000000", "1_000008")
    assert changed() == following + blocks("targets_1 targets_6", "1_000000")
    edit_json(own_data / "labels/relationships_train.json", lambda file: file["scans"][17]["relationships"].pop())
    assert changed() == blocks("targets_1 targets_6", "1_000016")
    edit_json(one / "camera06.json", lambda file: file["value0"]["color_parameters"].update(c_x=90))
    assert changed() == blocks("projections_6 targets_6", *every[:3])
    assert changed("prepare.frames.jpeg_quality=95") == blocks("frames_1 frames_6", *every)
    assert changed("prepare.points.neighbours=5") == blocks("points projections_1 projections_6", *every)
    assert changed("train.epochs=1") == []


def test_every_bad_file_is_named_at_once_and_the_good_work_is_kept(own_data, data, cache, tmp_path):
    one, four = take_folder(own_data, 1), take_folder(own_data, 4)
    photos = sorted(one.glob("colorimage/camera06*"))
    cut = [
        photos[1],
        one / "pcds/000002.pcd",
        own_data / "instance_labels/1_000002.npz",
        four / "annotations/000009.json",
    ]
    empty, missing = [photos[2], four / "pcds/000003.pcd"], [photos[3], four / "pcds/000004.pcd"]
    for path in cut + empty:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 * (path in cut)])
    for path in missing:
        path.unlink()
    for message in refusal("check", "--data", own_data), refusal("prepare", *options(own_data), "--workers", 1):
        assert "8 problems" in message and all(str(path) in message for path in cut + empty + missing)
    assert "incomplete" in refusal("train")
    for path in cut + empty + missing:
        shutil.copy2(data / path.relative_to(own_data), path)
    assert len(rebuilt(own_data, tmp_path / "cache")) == 13
    assert contents(tmp_path / "cache") == contents(cache)


def test_killed_midway_a_rerun_finishes_the_rest_and_gives_the_same_content(data, cache, tmp_path):
    process = spawn("prepare", *options(data), "--workers", 2, "--trust-geometry", start_new_session=True)
    wait_for(lambda: list(tmp_path.glob("cache/points/[0-9]*")) and list(tmp_path.glob("cache/*/.partial-*/")), process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert "incomplete" in refusal("train")
    assert 0 < len(rebuilt(data, tmp_path / "cache")) < 63
    assert contents(tmp_path / "cache") == contents(cache) and not list(tmp_path.rglob(".partial-*"))


def test_a_write_that_fails_for_want_of_room_is_explained_and_loses_nothing(data, cache, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    process = spawn("prepare", *options(data), "--workers", 1, "--trust-geometry", preexec_fn=limit_file_size)
    output = process.communicate()[0]
    assert process.returncode == 1 and "make room" in output and "Traceback" not in output, output
    rebuilt(data, tmp_path / "cache")
    assert contents(tmp_path / "cache") == contents(cache)


def test_a_real_dask_cluster_finishes_though_a_worker_is_killed(data, cache, tmp_path):
    port = free_port()
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    commands = [["scheduler", "--port", str(port)], *[["worker", address, "--nthreads", "1", "--no-nanny"]] * 2]
    cluster = [
        subprocess.Popen([sys.executable, "-m", "dask", *c, *local], stderr=subprocess.DEVNULL) for c in commands
    ]
    try:
        with connect(0, address) as client:
            client.wait_for_workers(2, timeout=60)
            process = spawn("prepare", *options(data), "--scheduler", address, "--trust-geometry")
            wait_for(lambda: list(tmp_path.glob("cache/points/[0-9]*")) and all(client.processing().values()), process)
        cluster[-1].kill()
        output = process.communicate(timeout=120)[0]
    finally:
        for member in cluster:
            member.kill()
    assert process.returncode == 0, output
    assert contents(tmp_path / "cache") == contents(cache)


def test_local_dask_listens_on_loopback_only():
    with connect(2):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [c.laddr.ip for process in family for c in process.net_connections() if c.status == "LISTEN"]
    assert len(listening) >= 4 and set(listening) == {"127.0.0.1"}


def test_the_number_of_workers_follows_the_jobs_allowance(monkeypatch):
    monkeypatch.setattr("tritemp.pipeline.core.resources.cpu_count", lambda: 64)
    monkeypatch.setattr("distributed.system.memory_limit", lambda: 30 * 2**30)
    assert allowed_workers() == 20
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    assert allowed_workers() == 8
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4000")
    assert allowed_workers() == 2


def test_a_second_writer_is_turned_away(own_cache):
    with lock_cache(own_cache):
        process = spawn("prepare", "--cache", own_cache)
        assert "Another tritemp command is writing" in process.communicate()[0] and process.returncode == 1


def test_a_folder_that_is_not_ours_is_left_alone(data, cache, run, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    for name in "per_predicate.csv", "README.md", "predictions.json":
        (mine / name).write_text("precious")
    for words in (
        ("prepare", "--data", data, "--cache", mine),
        ("simulate", mine, "--scans", 2),
        ("train", "--cache", cache, "--run", mine),
        *((command, "--run", run, "--out", mine) for command in ("report", "predict", "export")),
    ):
        assert "is not a tritemp" in refusal(*words)
    assert [path.read_text() for path in mine.iterdir()] == ["precious"] * 3


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damage_stops_training_and_the_named_commands_mend_it(own_cache, cache, damage):
    shard = next(path for path in (own_cache / "points/1_000008/patches/c").rglob("*") if path.is_file())
    whole = shard.read_bytes()
    shard.write_bytes(whole[:99] + bytes([whole[99] ^ 1]) + whole[100:] if damage == "flip" else whole[:-9])
    if damage == "remove":
        shard.unlink()
    assert "points/1_000008 is damaged" in refusal("check", "--cache", own_cache)
    if damage == "flip":
        assert "check --cache cache --discard-damaged" in refusal("train", "--run", "first")
        assert "tritemp prepare" in refusal("check", "--cache", own_cache, "--discard-damaged")
    assert "tritemp prepare --cache cache" in refusal("train", "--run", "second")
    cli("prepare", "--workers", 1)
    assert "No problems" in cli("check", "--cache", own_cache) and contents(own_cache) == contents(cache)


def test_a_cache_from_a_later_release_is_refused(own_cache):
    edit_json(own_cache / "zarr.json", lambda root: root["attributes"].update(format=3))
    assert "format version 3" in refusal("train") and "format version 3" in refusal("prepare")


rows = st.sampled_from([np.uint8, np.int16, np.float32]).flatmap(
    lambda dtype: st.lists(arrays(dtype, st.tuples(st.just(2), st.integers(1, 30))), min_size=1, max_size=4)
)


@given(rows, st.integers(0, 10**6))
def test_a_block_returns_what_was_written_or_says_that_it_is_damaged(tmp_path_factory, values, position):
    folder = tmp_path_factory.mktemp("block")
    write_block(folder / "block", {"x": values}, "fingerprint")
    assert [row.tobytes() for row in Block(folder, "block").rows("x", range(len(values)))] == [
        v.tobytes() for v in values
    ]
    shard = next(path for path in (folder / "block/x/c").rglob("*") if path.is_file())
    content = bytearray(shard.read_bytes())
    content[position % len(content)] ^= 1 << position % 8
    shard.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        Block(folder, "block").verify()


def test_a_cache_holds_what_prepare_used_and_opens_whatever_else_it_remembers(own_cache):
    attributes = zarr.open_group(own_cache, mode="r").attrs
    assert "config" not in attributes and attributes["choices"]["preset"] == "demo-paper"
    assert (
        "train.epochs" in attributes["choices"]["settings"]
        and "train.schedule" not in attributes["choices"]["settings"]
    )
    edit_json(own_cache / "zarr.json", lambda root: root["attributes"]["choices"]["settings"].update({"train.gone": 1}))
    assert "No problems" in cli("check", "--cache", own_cache) and "train.gone" in refusal("train")
    assert "step 1 of" in cli("train", "--config", TINY, "--max-steps", 1)
