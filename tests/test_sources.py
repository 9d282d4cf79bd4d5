"""Inputs as users have them give the cache that the clean download gives."""

import json
import re
import shutil

import numpy as np
import open3d
import pytest
from PIL import Image
from support import ROOT, TINY, cli, contents, edit_json, load_config, prepare, refusal, take_folder

from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.simulate.as_four_d_or import write_cloud
from tritemp.pipeline.sources.clouds import CloudFile
from tritemp.pipeline.sources.images import inspect_photo
from tritemp.pipeline.sources.layouts.four_d_or.instances import read_instance_file
from tritemp.pipeline.sources.layouts.four_d_or.poses import read_poses
from tritemp.pipeline.sources.layouts.processed import _labelled_takes

MANIFEST_TEXT = (ROOT / "data_manifests" / "4d-or.toml").read_text()


def test_an_awkward_download_gives_the_same_cache(tmp_path, data, cache):
    """One folder too deep, read-only, behind a link, with accents, stray files and JSON saved on Windows."""
    real = shutil.copytree(data, tmp_path / "Blöc opératoire" / "4D-OR" / "4D-OR")
    shutil.move(real / "labels", tmp_path / "my labels")
    edit_json(
        take_folder(real, 1) / "timestamp_to_pcd_and_frames_list.json",
        lambda rows: [r.insert(0, str(r.pop(0))) for r in rows],
    )
    for number, path in enumerate(sorted(tmp_path.rglob("*.json"))):
        text = json.dumps(json.loads(path.read_text()), indent=2)
        path.write_text(text, encoding=("utf-8-sig", "utf-16")[number % 2], newline="\r\n")
    for path in list(real.parent.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        path.with_name(".DS_Store").write_bytes(b"\0")
    for path in real.parent.rglob("*"):
        path.chmod(0o555)
    (tmp_path / "link").symlink_to(real.parent)
    before = {path: path.stat().st_mtime_ns for path in real.parent.rglob("*")}
    cli(*prepare("link", "--labels", "my labels"))
    assert contents(tmp_path / "cache") == contents(cache)
    assert before == {path: path.stat().st_mtime_ns for path in real.parent.rglob("*")}


def test_labels_are_found_in_a_clone_around_the_download(tmp_path, data, cache):
    download = shutil.copytree(data, tmp_path / "clone" / "datasets" / "4D-OR")
    shutil.move(download / "labels", tmp_path / "clone" / "data")
    cli("build-targets", *prepare(download)[1:])
    assert Cache(tmp_path / "cache").graphs(None) == Cache(cache).graphs(None)


def test_a_training_take_without_labels_stops_at_once_and_says_where_they_are(own_data, tmp_path):
    (own_data / "labels" / "relationships_train.json").unlink()
    message = refusal(*prepare(own_data))
    assert "relationships_train.json" in message and "github.com/egeozsoy/4D-OR" in message
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("encoding", [{"write_ascii": True}, {}, {"compressed": True}])
def test_every_pcd_encoding_reads_alike_and_is_refused_when_cut(tmp_path, encoding):
    rng = np.random.default_rng(0)
    points, colours = rng.uniform(-900, 900, (500, 3)).astype(np.float32), rng.integers(256, size=(500, 3))
    points[7] = np.nan
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    cloud.colors = open3d.utility.Vector3dVector(colours / 255)
    open3d.io.write_point_cloud(str(path := tmp_path / "é 1.pcd"), cloud, **encoding)
    read = CloudFile(path, 500).read()
    assert np.allclose(read.points_m, points / 500, equal_nan=True) and np.array_equal(read.colours, colours)
    whole = path.read_bytes()
    for length in 0, 30, 200, len(whole) // 2, len(whole) - 20:
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"é 1\.pcd"):
            CloudFile(path, 500).read()


def test_nan_points_are_dropped_together_with_their_instance_labels(own_data, cache, tmp_path):
    path, labels = take_folder(own_data, 1) / "pcds" / "000009.pcd", own_data / "instance_labels" / "1_000009.npz"
    points_m, colours = cloud = CloudFile(path, 500).read()
    padded = type(cloud)(np.vstack([points_m[:999] * np.nan, points_m]), np.vstack([colours[:999], colours]))
    write_cloud(path, padded, 500)
    np.savez(labels, np.concatenate([np.full(999, 1, np.int8), np.load(labels)["arr_0"]]))
    cli(*prepare(own_data))
    ours, clean = (Cache(folder).graphs("train")[ScanId(1, 9)].entities for folder in (tmp_path / "cache", cache))
    for name in "operating_table", "instrument_table", "human_0":
        assert ours[name] == pytest.approx(clean[name], abs=0.01)


def test_boxes_fall_back_from_true_to_predicted_labels_to_none(own_data, cache, tmp_path, caplog):
    (own_data / "instance_labels_pred").mkdir()
    (own_data / "instance_labels" / "1_000009.npz").rename(own_data / "instance_labels_pred" / "1_000009.npz")
    (own_data / "instance_labels" / "1_000010.npz").unlink()
    for scan in 8, 9:
        (take_folder(own_data, 1) / "annotations" / f"{scan:06d}.json").unlink()
    cli("build-targets", *prepare(own_data)[1:])
    ours, clean = (Cache(folder).graphs("train") for folder in (tmp_path / "cache", cache))
    assert "lacks 1_000010.npz, so" in caplog.text and "lacks 000008.json, 000009.json" in caplog.text
    assert ours[ScanId(1, 8)].entities["human_0"] == pytest.approx(clean[ScanId(1, 8)].entities["human_0"], abs=0.05)
    assert ours[ScanId(1, 9)].entities["operating_table"] == clean[ScanId(1, 9)].entities["operating_table"] is not None
    assert ours[ScanId(1, 9)].entities["human_0"] is None and ours[ScanId(1, 10)].entities["operating_table"] is None
    assert [graph.relations for graph in ours.values()] == [graph.relations for graph in clean.values()]


def test_a_trimmed_timestamp_list_is_refused_since_labels_would_shift(own_data):
    edit_json(take_folder(own_data, 1) / "timestamp_to_pcd_and_frames_list.json", lambda rows: rows.pop(5))
    assert "row 5 names cloud 6, so rows are missing" in refusal(*prepare(own_data))


def test_a_slip_in_a_persons_name_does_not_renumber_the_staff(own_data):
    path = take_folder(own_data, 1) / "annotations/000009.json"
    names = read_poses(path, "Patient").keys()
    edit_json(
        path, lambda pose: pose["labels"][-1].update(humanName=pose["labels"][-1]["humanName"].replace(" ", "\xa0"))
    )
    assert read_poses(path, "Patient").keys() == names
    edit_json(path, lambda pose: pose["labels"][-1].update(humanName="Staf 1"))
    with pytest.raises(InputError, match="'Staf 1' has only 1 of 14 joints"):
        read_poses(path, "Patient")


def test_a_pickle_in_an_npz_is_never_loaded(tmp_path):
    class Bomb:
        def __reduce__(self):
            return open, (str(tmp_path / "exploded"), "w")

    np.savez(tmp_path / "labels.npz", np.array([Bomb()], object))
    with pytest.raises(InputError, match="numbers"):
        read_instance_file(tmp_path / "labels.npz")
    assert not (tmp_path / "exploded").exists()


def test_files_past_the_limits_are_refused_from_their_headers(tmp_path):
    (tmp_path / "a.pcd").write_text("FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 9000000000\nDATA binary\n")
    with pytest.raises(InputError, match="limits"):
        CloudFile(tmp_path / "a.pcd", 500).read()
    Image.new("RGB", (16, 12)).save(photo := tmp_path / "a.jpg")
    photo.write_bytes(photo.read_bytes().replace(b"\x08\x00\x0c\x00\x10", b"\x08\x75\x30\x9c\x40"))
    with pytest.raises(InputError, match="limit"):
        inspect_photo(photo, load_manifest().rig[1])
    with (tmp_path / "big.toml").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(InputError, match="limit"):
        load_manifest(tmp_path / "big.toml")


def test_own_rgbd_recordings_with_their_own_cameras_splits_and_words(tmp_path, caplog):
    cli(
        "simulate",
        "own",
        "--take",
        2,
        "--scans",
        10,
        "--width",
        128,
        "--depth",
        "--view",
        2,
        "--view",
        5,
        "--workers",
        1,
    )
    for calibration in tmp_path.glob("own/*/camera0*.json"):
        calibration.unlink()
    text = re.sub(r"(?s)\[splits\].*?\n\n", "[splits]\ntrain = [2]\n\n", MANIFEST_TEXT).replace('"4D-OR"', '"Our room"')
    (tmp_path / "own" / "manifest.toml").write_text(text.replace("Holding", "Gripping"), "utf-8-sig", newline="\r\n")
    labels = tmp_path / "own" / "labels" / "relationships_test.json"
    labels.write_text(labels.read_text().replace("Holding", "Gripping"))
    views = "--set", "prepare.views=[5, 2]"
    cli(*prepare("own", *views, "--set", "model.views=[5, 2]"))
    assert "Warning" not in caplog.text
    scan = json.loads(cli("show", "--scene", "2_000005", "--json"))
    assert abs(scan["bounds_m"][0][1]) < 0.05 and 1.5 < scan["bounds_m"][1][1] < 2.6
    assert scan["entities"]["Patient"] and "Gripping" in str(Cache(tmp_path / "cache").graphs("train"))
    options = "--set", "model.text=none", "--set", "model.backbone.frozen=false"
    assert "step 1 of" in cli("train", "--max-steps", 1, *options)
    depth = sorted(tmp_path.glob("own/*/depthimage/*.tiff"))[3]
    depth.write_bytes(depth.read_bytes()[:-400])
    assert depth.name in refusal("check", "--data", "own", *views) and depth.name in refusal(*prepare("own", *views))


@pytest.fixture
def processed(tmp_path, data, cache):
    """The simulated takes, laid out as the TriTemp-OR authors' set. Takes 10 and 1 are the same recording."""
    root, graphs, manifest = tmp_path / "processed", Cache(cache).graphs(None), load_manifest()
    for folder in "images", "points", "infer/images_infer", "infer/points_infer":
        (root / folder).mkdir(parents=True)
    names, predicates = manifest.slot_names(5), list(manifest.predicates)
    relations, image = {"rel_categories": predicates}, 0
    for split, takes in ("train", (1, 1)), ("val", (4,)), ("test", (2,)):
        coco = {"images": [], "annotations": [], "categories": [{"id": i, "name": n} for i, n in enumerate(names)]}
        for scan_id in (ScanId(take, scan) for take in takes for scan in range(20)):
            image, folder = image + 1, take_folder(data, scan_id.take)
            for view, suffix in (1, ""), (6, "_view6"):
                to = (
                    f"infer/images_infer/{scan_id}_cam_{view}.jpg" if split == "test" else f"images/{image}{suffix}.jpg"
                )
                shutil.copy(sorted(folder.glob(f"colorimage/camera0{view}*"))[scan_id.number], root / to)
            to = f"infer/points_infer/{scan_id}.pcd" if split == "test" else f"points/{image}.pcd"
            shutil.copy(folder / "pcds" / f"{scan_id.number:06d}.pcd", root / to)
            graph = graphs[scan_id]
            listed = [n for n in graph.entities if n != "instrument" or n in {r.object for r in graph.relations}]
            coco["images"].append({"id": image})
            for name in listed:
                x0, y0, x1, y1 = np.multiply(graph.entities[name] or 0, (2048, 1536, 2048, 1536)).tolist()
                coco["annotations"].append(
                    {"image_id": image, "category_id": names.index(name), "bbox": [x0, y0, x1 - x0, y1 - y0]}
                )
            triplets = [[listed.index(s), listed.index(o), predicates.index(p)] for s, p, o in graph.relations]
            relations.setdefault(split, {})[image] = triplets
        (root / f"{split}.json").write_text(json.dumps(coco))
    (root / "rel.json").write_text(json.dumps(relations))
    own = "[splits]\ntrain = [1, 10]\nval = [4]\ntest = [2]\n\n[scans]\n1 = 20\n10 = 20\n4 = 20\n\n# Staff"
    (root / "manifest.toml").write_text(re.sub(r"(?s)\[splits\].*?# Staff", own, MANIFEST_TEXT))
    return root


def test_the_authors_processed_set_gives_the_same_takes_with_its_own_boxes(processed, cache, tmp_path):
    cli(*prepare(processed))
    ours, clean = Cache(tmp_path / "cache"), Cache(cache)
    assert ours.index.takes == {1: 20, 2: 20, 4: 20, 10: 20} and not ours.graphs("test")
    assert ours.graphs("val") == clean.graphs("val")
    assert np.array_equal(ours.frame(ScanId(2, 13), 6), clean.frame(ScanId(2, 13), 6))
    assert np.array_equal(ours.cloud(ScanId(10, 3))[0], clean.cloud(ScanId(1, 3))[0])


def test_wrong_take_boundaries_in_the_processed_set_are_caught(processed):
    manifest = processed / "manifest.toml"
    manifest.write_text(manifest.read_text().replace("\n1 = 20\n10 = 20", "\n1 = 30\n10 = 10"))
    assert "take 1 should start at id 11, but that is in the middle" in refusal(*prepare(processed))
    manifest.unlink()
    assert "should fill 4024 consecutive ids" in refusal(*prepare(processed))


def test_id_716_of_the_full_processed_set_is_scan_32_of_take_1(tmp_path):
    (tmp_path / "rel.json").write_text('{"rel_categories": []}')
    coco = {"images": [{"id": image} for image in range(1, 4025)], "annotations": [], "categories": []}
    (tmp_path / "train.json").write_text(json.dumps(coco))
    assert _labelled_takes(tmp_path, "train", load_manifest())[1][32].photos[1].name == "716.jpg"


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "tiny.toml").write_text(TINY.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_config(tmp_path / "tiny.toml") == load_config(TINY)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epocs=3", "Did you mean 'train.epochs'"),
        ("epochs=3", "train.epochs"),
        ("train.epochs=many", "train.epochs = 'many'"),
        ("train.learning_rate=nan", "finite"),
        ("model.view_temp.kernels=[[2], [3]]", "odd"),
        ("train.epochs", "section.name=value"),
    ],
)
def test_a_bad_setting_is_refused_by_name(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config("paper", [override])
