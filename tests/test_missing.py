"""`--allow-missing`: the cache, raw recordings and a stream all bridge a lost photo or cloud in the same way."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import PLUS, cli, contents, keep_takes, prepare, refusal, sets, take_folder

import tritemp
from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.errors import InputError, Problems
from tritemp.pipeline.core.outages import bridged
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.predict.dense import read_dense, read_details
from tritemp.pipeline.sources.clouds import UNSEEN_GREY
from tritemp.pipeline.sources.dataset import open_dataset
from tritemp.pipeline.sources.missing import with_stand_ins
from tritemp.pipeline.train.loop import Trainer

LOST = {1: [0, 3], 6: [5, 6, 7, 8, 9], "cloud": [2, 12, 13, 14, 15, 16]}


@pytest.fixture(scope="module")
def damaged(tmp_path_factory, data):
    """The test take alone, with its scans as they were."""
    folder = keep_takes(shutil.copytree(data, tmp_path_factory.mktemp("damaged") / "data"), 2)
    for sensor, numbers in LOST.items():
        for scan in map(open_dataset(folder, Problems()).takes[2].__getitem__, numbers):
            (scan.cloud.path if sensor == "cloud" else scan.photos[sensor]).unlink()
    return folder, open_dataset(data, Problems()).takes[2]


@pytest.fixture(scope="module")
def patched(damaged):
    cache = damaged[0].parent / "cache"
    cli(*prepare(damaged[0], "--allow-missing", cache=cache))
    return cache


def test_a_reading_stands_in_for_three_scans_and_never_across_a_gap():
    readings = [None, "a", None, None, None, None, "b", None, None]
    starts = [place in (0, 8) for place in range(9)]
    assert list(bridged(readings, starts)) == [None, "a", "a", "a", "a", None, "b", "b", None]


def test_missing_files_are_refused_unless_they_are_allowed(damaged, patched, run, caplog):
    data = damaged[0]
    for command in prepare(data), ("predict", "--run", run, "--data", data):
        assert "--allow-missing keeps their scans" in refusal(*command)
    assert "is missing" in refusal("prepare", "--cache", shutil.copytree(patched, "again"), "--workers", 1)
    assert contents(Path("again")) == contents(patched) and "No problems" in cli("check", "--cache", "again")
    assert "13 of the predicted scans lacked" in cli("report", "--run", run, "--cache", patched, "--out", "report")
    assert "No problems" in cli("check", "--data", data, "--allow-missing")
    warnings = caplog.text
    assert "5 of 20 scans lack the photo of camera 6" in warnings and "4 repeat the last one, and 2 go" in warnings


def test_the_cache_repeats_the_last_reading_and_then_goes_without(patched, cache):
    ours, whole = (ScanReader(Cache(path), (1, 6)) for path in (patched, cache))
    for number, source in (4, 4), (5, 4), (7, 4), (10, 10):
        assert np.array_equal(ours[ScanId(2, number)].views[1], whole[ScanId(2, source)].views[1])
    assert np.ptp(ours[ScanId(2, 8)].views[1]) == np.ptp(ours[ScanId(2, 0)].views[0]) == 0
    assert np.array_equal(ours[ScanId(2, 14)].pixels, whole[ScanId(2, 11)].pixels)
    assert not ours[ScanId(2, 15)].pixels.any()
    assert [scan.number for scan in ours.cache.targets_in_frames("test", 1)] == list(range(1, 20))
    for scan, graph in whole.cache.graphs("test").items():
        own = ours.cache.graph(scan, 1)
        assert own.relations == graph.relations
        assert all(own.entities[name] == box for name, box in graph.entities.items() if name.startswith("human"))


def test_restored_files_give_the_clean_cache(own_data):
    data = keep_takes(own_data, 2)
    cli(*prepare(data, cache="clean"))
    cloud = take_folder(data, 2) / "pcds/000007.pcd"
    kept = cloud.rename("kept.pcd")
    cli(*prepare(data, "--allow-missing"))
    assert contents(Path("cache")) != contents(Path("clean"))
    kept.rename(cloud)
    cli(*prepare(data))
    assert contents(Path("cache")) == contents(Path("clean"))


def test_a_camera_that_gave_nothing_and_a_damaged_file_stay_faults(own_data):
    take = take_folder(keep_takes(own_data, 2), 2)
    (take / "pcds/000007.pcd").write_bytes(b"")
    for photo in take.glob("colorimage/camera06*"):
        photo.unlink()
    message = refusal("check", "--data", own_data, "--allow-missing")
    assert "000007.pcd: cannot read" in message and message.count("the photo is missing") == 20


def test_each_depth_map_is_bridged_alone(caplog):
    cli("simulate", "room", "--scans", 8, "--width", 192, "--take", 2, "--depth", "--workers", 1)
    scans = open_dataset(Path("room"), Problems()).takes[2]
    for scan in scans[2:7]:
        scan.cloud.views[0].depth.unlink()
    cli(*prepare("room", "--allow-missing"))
    assert "3 repeat the last one, and 2 go without" in caplog.text
    sizes = [len(Cache(Path("cache")).cloud(scan.id).points_m) for scan in scans]
    assert 0 < max(sizes[5:7]) < 0.8 * min(sizes[:5])


def test_a_depth_map_outlasts_its_photo_in_grey(run):
    cli("simulate", "room", "--scans", 6, "--width", 192, "--take", 2, "--depth", "--workers", 1)
    scans = open_dataset(Path("room"), Problems()).takes[2]
    whole = scans[-1].cloud.read()
    for scan in scans[1:]:
        scan.photos[6].unlink()
    problems = Problems()
    cloud = with_stand_ins(open_dataset(Path("room"), Problems()), (1, 6), problems).takes[2][-1].cloud.read()
    assert any(line.endswith("2 go without. Of those, 2 keep their depth map, in grey.") for line in problems.warnings)
    assert np.array_equal(cloud.points_m, whole.points_m) and 0.2 < (cloud.colours == UNSEEN_GREY).mean() < 0.8
    cli(*prepare("room", "--allow-missing"))
    predictor, fused = tritemp.Predictor(run, scans[0].cameras, allow_missing=True), []
    predictor.score = lambda arrays, score=predictor.score: fused.append(arrays.points.anchors_m) or score(arrays)
    depth = {number: view.depth for number, view in zip((1, 6), scans[0].cloud.views, strict=True)}
    for second in scans[0].photos[6], None:
        predictor.reset()
        predictor.push({1: scans[0].photos[1], 6: second}, depth=depth)
    assert np.array_equal(*fused)


def test_the_cache_raw_recordings_and_a_stream_agree(damaged, patched, run, tmp_path):
    data, scans = damaged
    cli("predict", "--run", run, "--cache", patched, "--split", "test", "--out", "cached")
    cli("predict", "--run", run, "--data", data, "--allow-missing", "--out", "raw")
    cached, raw = (read_dense(tmp_path / name / "predictions.h5").dense for name in ("cached", "raw"))
    details, _ = read_details(tmp_path / "raw/predictions.h5")
    predictor = tritemp.Predictor(run, scans[0].cameras, allow_missing=True)
    streamed, score = [], predictor.score
    predictor.score = lambda arrays: streamed.append(score(arrays)) or streamed[-1]
    for number, scan in enumerate(scans):
        photos = {view: None if number in LOST[view] else scan.photos[view] for view in (1, 6)}
        graph = predictor.push(photos, *(() if number in LOST["cloud"] else scan.cloud.read()))
        assert graph.entities.keys() == details[scan.id].boxes.keys()
        assert bool(graph.entities) == cached[scan.id].presence.any() == (number > 0)
        for other in cached, raw:
            assert streamed[-1].scores == pytest.approx(other[scan.id].scores, abs=2e-3)


def test_a_view_that_is_lost_in_training_is_as_a_missing_one(patched, cache, monkeypatch):
    trained = []
    monkeypatch.setattr(Trainer, "fit", lambda self, _: trained.append(self.batches))
    always = sets(*PLUS, "train.augment.lose_view=1", "train.augment.lose_cloud=0", "train.batch=8")
    cli("cache-features", "--cache", patched)
    for name, changes in ("features", []), ("pictures", ["model.backbone.frozen=false"]):
        cli("train", "--cache", cache, "--run", name, *always, *sets(*changes))
        batches = trained.pop()
        missing = ScanReader(Cache(patched), (1,), batches.reader.features)[ScanId(2, 0)].views[0]
        views = batches[0][0].clips.views.numpy()
        is_lost = np.isclose(views, missing if name == "features" else missing[0, 0]).all(axis=(1, 3, 4, 5))
        assert (is_lost.sum(axis=1) == 1).all() and is_lost.any(axis=0).all()


@pytest.mark.parametrize("has_heights", [True, False])
def test_a_model_that_was_taught_to_finds_entities_in_the_cloud_alone(damaged, patched, cache, has_heights):
    data, (scan, *_) = damaged
    heights = f"model.detector.sees_heights={str(has_heights).lower()}"
    cli("train", "--cache", cache, "--run", "plus", *sets(*PLUS, heights, "train.epochs=1"))
    for name, source in (
        ("cached", ["--cache", patched, "--split", "test"]),
        ("raw", ["--data", data, "--allow-missing"]),
    ):
        cli("predict", "--run", "plus", *source, "--out", name)
        assert read_dense(Path(name, "predictions.h5")).dense[scan.id].presence.any() == has_heights
    for cloud in scan.cloud.read(), ():
        predictor = tritemp.Predictor("plus", scan.cameras, allow_missing=True)
        predictor.score = lambda arrays, score=predictor.score: (own := score(arrays))._replace(
            presence=own.presence + 1
        )
        assert bool(predictor.push({1: None, 6: scan.photos[6]}, *cloud).entities) == (has_heights and bool(cloud))


def test_a_stream_still_refuses_a_mistaken_camera_number(damaged, run):
    scan = damaged[1][4]
    predictor = tritemp.Predictor(run, scan.cameras, allow_missing=True)
    with pytest.raises(InputError, match=r"no photo for \[6\]"):
        predictor.push({1: scan.photos[1], "6": scan.photos[6]}, *scan.cloud.read())
    with pytest.raises(InputError, match=r"no photo for \[6\]"):
        tritemp.Predictor(run, scan.cameras).push({1: scan.photos[1], 6: None}, *scan.cloud.read())
