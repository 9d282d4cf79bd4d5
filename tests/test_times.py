"""Scans happen at their timestamps."""

import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, edit_json, keep_takes, prepare, refusal, take_folder, write_manifest

import tritemp
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.core.timing import Timeline, seconds_from_start
from tritemp.pipeline.predict.pace import Pace

LIST = "timestamp_to_pcd_and_frames_list.json"


def set_times(data, take, times_s):
    def change(rows):
        for row, time_s in zip(rows, times_s, strict=True):
            row[0] = 1_600_000_000 * 10**9 + round(time_s * 1e9)

    edit_json(take_folder(data, take) / LIST, change)


def scores_in(folder):
    with h5py.File(f"{folder}/predictions.h5") as file:
        return file["scores"][:]


@pytest.mark.parametrize(
    ("times_s", "cause"),
    [(np.arange(20) / 5, "0.2 s apart"), (np.arange(20) * 2, "2 s apart"), (-np.arange(20), "backwards")],
)
def test_a_list_at_another_rate_or_out_of_order_is_refused(own_data, times_s, cause):
    set_times(own_data, 4, times_s)
    assert cause in refusal("check", "--data", own_data) and cause in refusal(*prepare(own_data))


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 1e3, 1e6, 1e9]))
def test_jitter_and_repeated_frames_are_no_gap_in_any_unit(seed, ticks):
    times_s = np.arange(60) + np.random.default_rng(seed).uniform(-0.12, 0.12, 60)
    times_s[[20, 40]] = times_s[[19, 39]]
    read = seconds_from_start((times_s * ticks).tolist(), 1.0)
    assert read == pytest.approx(times_s - times_s[0], abs=1e-3) and not Timeline(1.0, {1: read}).gaps(1)
    pace = Pace(1.0)
    for time_s in read:
        pace = pace.after(time_s)
        assert not pace.gaps and not pace.fault


@pytest.mark.parametrize("scans", [3, 12, 13, 40])
def test_scans_that_are_late_and_early_in_turn_keep_their_rate(scans):
    assert len(seconds_from_start([scan + 0.3 * (-1) ** scan for scan in range(scans)], 1.0)) == scans


def test_nothing_looks_back_across_a_hole_and_events_keep_true_time(run, own_data, tmp_path):
    """The scans after the hole must come out as if the take began with them."""
    keep_takes(own_data, 2)
    late = shutil.copytree(own_data, tmp_path / "late")
    rows = json.loads((take_folder(late, 2) / LIST).read_text())[11:]
    for scan, (_, row) in enumerate(rows):
        clouds = take_folder(late, 2) / "pcds"
        (clouds / f"{row['pcd']}.pcd").replace(clouds / f"{scan:06d}.pcd")
        row["pcd"] = f"{scan:06d}"
    (take_folder(late, 2) / LIST).write_text(json.dumps(rows))
    set_times(own_data, 2, [scan + 600 * (scan >= 11) for scan in range(20)])
    cli(*prepare(own_data))
    cli("predict", "--run", run, "--cache", "cache", "--out", "cached")
    cli("predict", "--run", run, "--data", own_data, "--out", "raw")
    cli("predict", "--run", run, "--data", late, "--out", "alone")
    for folder in "cached", "raw":
        assert np.allclose(scores_in(folder)[11:], scores_in("alone"), atol=1e-3)
        log, alone = (pd.read_csv(f"{name}/events_take2.csv") for name in (folder, "alone"))
        assert log[log.start_s < 611].end_s.max() == 11 and log.end_s.max() == 620
        assert (log[log.start_s >= 611].start_s - 611).tolist() == alone.start_s.tolist()
    dataset = tritemp.SceneDataset("cache", "test")
    first, _, last = dataset[dataset.scans.index(ScanId(2, 11))].clip.anchors_m
    assert (first == last).all()


def test_another_rate_can_be_declared_but_not_fed_to_a_model_of_this_one(run, own_data):
    set_times(keep_takes(own_data, 2), 2, np.arange(20) / 5)
    assert "0.2 s apart" in refusal("predict", "--run", run, "--data", own_data)
    write_manifest(own_data / "manifest.toml", "test = [2]", "interval_s = 0.2")
    cli(*prepare(own_data))
    for source in ("--data", own_data), ("--cache", "cache"):
        assert "was trained on scans 1 s apart" in refusal("predict", "--run", run, *source)
