"""The MM-OR download, from `check` to `export`."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from real_mm_or import PATIENT_PX, write_download
from support import ROOT, TINY, cli, contents, edit_json, needs_real_files, prepare, refusal, sets, take_folder

import tritemp
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.errors import Problems
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.sources.dataset import open_dataset, with_labels

LIST = "timestamp_to_pcd_and_frames_list.json"


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """010_PKA loses its Kinects at second 18, 012_1_PKA shares its folder, and 007_TKA has a row for each second."""
    folder = tmp_path_factory.mktemp("mm-or") / "data"
    takes = [word for take in (7, 8, 10) for word in ("--take", take)]
    cli("simulate", folder, "--layout", "mm-or", "--scans", 24, "--width", 128, *takes, "--workers", 1)
    return folder


@pytest.fixture(scope="module")
def prepared(download):
    cli(*prepare(download, cache=download.with_name("cache")))
    return download.with_name("cache")


@pytest.fixture
def own(download, tmp_path):
    return shutil.copytree(download, tmp_path / "data")


def opened(data):
    problems = Problems()
    dataset = with_labels(open_dataset(data, problems), None, problems)
    assert not problems.errors
    return dataset


def test_a_window_holds_the_seconds_just_before_its_scan(prepared):
    cache = Cache(prepared)

    def seconds(*scan):
        return [cache.timeline.start_s(own) for own in cache.timeline.leading_to(ScanId(*scan), 3)]

    assert [scan.number for scan in cache.scans("val")] == list(range(0, 24, 3))
    assert seconds("007_TKA", 6) == [4, 5, 6] and seconds("012_1_PKA", 14) == [17, 18, 19]
    assert seconds("010_PKA", 14) == [18, 18, 19], "a window does not mix Kinects and the simstation"
    assert cache.timeline.end_s(ScanId("012_1_PKA", 13)) == 19
    assert "prepare.past_scans=3" in refusal("train", "--cache", prepared, *sets("model.window=4"))


def test_frames_boxes_and_clouds_are_those_of_their_second(download, prepared):
    cache, scan = Cache(prepared), ScanId("012_1_PKA", 14)
    frame = json.loads((download / "take_jsons/012_1_PKA.json").read_text())["timestamps"]["19"]["azure"]
    mask = np.asarray(Image.open(download / f"012_PKA/segmentation_export_1/camera01_colorimage-{frame}.png"))
    rows, columns = np.nonzero(mask == 10)
    found = json.loads(cli("show", "--cache", prepared, "--scene", "012_1_PKA_MMOR_000014", "--json"))
    assert found["entities"]["head_surgeon"] == pytest.approx(
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    )
    assert found["bounds_m"][0][1] == pytest.approx(0, abs=0.03)
    photos = sorted(download.glob("012_PKA/colorimage/camera04*"))
    misfits = [
        np.abs(np.asarray(Image.open(path), int) - cache.frame(scan._replace(offset=-2), 4)).mean() for path in photos
    ]
    assert np.argmin(misfits) == 17
    assert cache.frame(ScanId("010_PKA", 15), 1).shape == (72, 128, 3) and not len(
        cache.cloud(ScanId("010_PKA", 15))[0]
    )


def test_raw_labels_give_the_graphs_of_the_published_ones(download, own):
    shutil.rmtree(own / "labels")
    raw, published = opened(own), opened(download)
    assert [scan.graph for scan in raw.scans()] == [scan.graph for scan in published.scans()]
    assert raw.label_files[-1].name == "relation_labels_012_1_PKA"


def test_recordings_are_predicted_as_their_cache_is_and_takes_without_kinects_are_scored(download, prepared):
    cli("train", "--cache", prepared, "--run", "run", *sets("model.text=none", "train.epochs=2"))
    cli("predict", "--run", "run", "--split", "train", "--out", "cached")
    cli("export", "--run", "run", "--out", "model")
    cli("predict", "--run", "model", "--data", download, "--out", "raw")
    with h5py.File("cached/predictions.h5") as cached, h5py.File("raw/predictions.h5") as raw:
        is_training = raw["takes"][:] != b"007_TKA"
        assert np.allclose(cached["scores"][:], raw["scores"][:][is_training], atol=1e-3)
    assert "007_TKA_MMOR_000003" in json.loads(Path("raw/predictions.json").read_text())
    assert "Takes ['007_TKA']" in cli("compare", "run", "raw/predictions.json", "--split", "val")
    assert "38 scans" in cli("report", "--run", "run", "--split", "train")
    ours = pd.read_csv("run/report/per_predicate.csv", index_col=0)
    assert tritemp.score("cached/predictions.json", download / "labels").f1.tolist() == pytest.approx(ours.f1.tolist())


def test_a_changed_mask_rebuilds_its_targets_alone(own):
    cli(*prepare(own))
    before = contents(Path("cache"))
    Image.new("L", (128, 96)).save(sorted(own.glob("007_TKA/segmentation_export_4/*"))[12])
    cli(*prepare(own))
    assert [name for name, now in contents(Path("cache")).items() if before[name] != now] == [
        "targets_4/007_TKA_000008"
    ]


def shift_seconds(content):
    content["timestamps"] = {str(int(second) + 1): record for second, record in content["timestamps"].items()}


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda data: shutil.rmtree(data / "007_TKA/colorimage"), "colorimage: the folder is missing"),
        (lambda data: shutil.rmtree(data / "take_jsons"), "take_jsons: the folder is missing"),
        (lambda data: edit_json(data / "take_jsons/007_TKA.json", shift_seconds), "name other frames"),
        (lambda data: edit_json(data / "010_PKA" / LIST, list.pop), "Labels go by position"),
        (lambda data: edit_json(data / "010_PKA" / LIST, list.reverse), "runs backwards"),
        (lambda data: min(data.glob("007_TKA/segmentation_export_1/*")).write_bytes(b"x"), "cannot read the mask"),
    ],
)
def test_a_download_that_would_be_misread_is_refused(own, harm, cause):
    harm(own)
    assert cause in refusal("check", "--data", own, "--config", TINY)


def test_check_says_which_assumptions_do_not_hold(own, caplog):
    edit_json(own / "007_TKA/relation_labels/000009.json", lambda raw: raw["rel_annotations"].clear())
    edit_json(own / "010_PKA" / LIST, lambda rows: rows[3][1].update(original_timestamp=0))
    shutil.rmtree(own / "007_TKA/segmentation_export_4")
    rows = json.loads((own / "010_PKA" / LIST).read_text())
    (own / "010_PKA" / LIST.replace(".json", "_azure.json")).write_text(json.dumps(rows[:5] + rows[6:]))
    shutil.copytree(own / "010_PKA", own / "013_PKA")
    for path in own.glob("012_PKA/camera*.json"):
        path.unlink()
    (own / "manifest.toml").write_text((ROOT / "data_manifests/mm-or.toml").read_text().replace("= 500", "= 250"))
    said = cli("check", "--data", own, "--config", TINY)
    assert "Differs in 007_TKA (007_TKA_000009): the raw labels" in said
    assert "Differs in 010_PKA (2 steps): timepoints" in said and "Holds (3 tested): take_jsons names" in said
    assert "Rows without calibration or depth: 19 in 012_1_PKA" in said
    assert "lies on the one fused from the depth maps, but not so in 007_TKA" in caplog.text
    assert all(words in caplog.text for words in ("clips 013_PKA", "007_TKA (none for [4])", "010_PKA (rows 5, 6 and"))


def test_4d_or_takes_boxes_from_its_masks_after_joints(own_data):
    folder = take_folder(own_data, 1)
    shutil.rmtree(own_data / "instance_labels")
    (folder / "annotations/000009.json").unlink()
    (folder / "segmentation_export_1").mkdir()
    mask = Image.new("L", (192, 144))
    mask.paste(3, (0, 0, 96, 72))
    mask.paste(10, (96, 72, 192, 144))
    for photo in sorted(folder.glob("colorimage/camera01*"))[9:11]:
        mask.save(folder / f"segmentation_export_1/{photo.stem}.png")
    cli(*prepare(own_data))
    records = json.loads((own_data / "labels/relationships_train.json").read_text())["scans"]
    graphs = Cache(Path("cache")).graphs("train")
    for scan, is_masked in (9, True), (10, False):
        surgeon = next(name for name, role in records[scan]["human_idx_to_name"].items() if role == "head-surgeon")
        boxes = graphs[ScanId(1, scan)].entities
        assert boxes["operating_table"] == (0, 0, 0.5, 0.5) and boxes["instrument_table"] is None
        assert (boxes[surgeon] == (0.5, 0.5, 1, 1)) == is_masked


@needs_real_files
def test_a_download_of_real_labels_calibration_and_photos_goes_through_every_command(tmp_path):
    write_download(tmp_path, scans=2)
    options = "--labels", "code", "--skip-test", "depth"  # The depth maps show only the floor of these photos.
    assert "Holds (1 tested): simstation" in cli("check", "--data", "MM-OR", *options, "--config", TINY)
    assert "8 scans" in cli(*prepare("MM-OR", *options))
    cli("train", "--run", "run", "--max-steps", 1, *sets("model.text=none"))
    assert "Takes [002_PKA, 007_TKA, 009_TKA]: 6 scans" in cli("report", "--run", "run")
    cli("show", "--run", "run", "--scene", "009_TKA_000001")
    found = json.loads(cli("show", "--scene", "002_PKA_000001", "--json"))
    assert found["entities"]["patient"] == list(PATIENT_PX)
