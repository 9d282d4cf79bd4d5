"""Files as other tools write them are read rightly, and those that do not belong together are refused."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support import RIG, cli, contents, edit_json, keep_takes, prepare, refusal, take_folder, write_manifest

from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.arrays import Cloud
from tritemp.pipeline.core.errors import Problems
from tritemp.pipeline.core.graphs import SceneGraph
from tritemp.pipeline.core.resources import allowed_workers
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.simulate.as_four_d_or import write_cloud
from tritemp.pipeline.sources.clouds import CloudFile
from tritemp.pipeline.sources.dataset import open_dataset
from tritemp.pipeline.sources.images import photo_from_bytes
from tritemp.pipeline.sources.layouts.four_d_or.identities import with_staff_names
from tritemp.pipeline.sources.layouts.four_d_or.instances import read_instance_file
from tritemp.pipeline.sources.layouts.four_d_or.poses import PoseFile
from tritemp.pipeline.transforms.boxes import poses_with_a_body

POINTS = np.array([[1, 2, 3], [-4, 5.5, 6]], "<f4")
COLOURS = np.array([[250, 10, 20], [100, 200, 3]], np.uint8)
PACKED = (COLOURS @ [1 << 16, 1 << 8, 1]).astype("<u4")


def targets_of(data, *options):
    cli("build-targets", *prepare(data, *options)[1:])
    return Cache(Path("cache")).graphs("train")


def read_pcd(fields, encoding, body):
    Path("a.pcd").write_bytes(f"VERSION 0.7\n{fields}\nWIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA {encoding}\n".encode() + body)
    return CloudFile(Path("a.pcd"), 1).read()


def test_a_binary_pcd_with_padding_as_pcl_and_ros_write_it():
    rows = b"".join(xyz.tobytes() + b"\xaa" * 4 + rgb.tobytes() + b"\xaa" * 12 for xyz, rgb in zip(POINTS, PACKED))
    cloud = read_pcd("FIELDS x y z _ rgb _\nSIZE 4 4 4 1 4 1\nTYPE F F F U F U\nCOUNT 1 1 1 4 1 12", "binary", rows)
    assert np.array_equal(cloud.points_m, POINTS) and np.array_equal(cloud.colours, COLOURS)


@pytest.mark.parametrize("written", [PACKED, PACKED | 0xFF000000, [f"{x:.9g}" for x in PACKED.view("<f4")]])
def test_an_ascii_colour_that_is_declared_float_keeps_its_red(written):
    rows = "".join(f"{x} {y} {z} {rgb}\r\n" for (x, y, z), rgb in zip(POINTS, written))
    cloud = read_pcd("FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F", "ascii", rows.encode())
    assert np.array_equal(cloud.points_m, POINTS) and np.array_equal(cloud.colours, COLOURS)


@pytest.fixture
def jpeg(data):
    return sorted(take_folder(data, 1).glob("colorimage/*"))[9].read_bytes()


@pytest.mark.parametrize(("marker", "spare"), [(b"\xff\xdb", 2), (b"\xff\xda", 2), (b"\xff\xd9", 2), (b"\xff\xd9", 20)])
def test_spare_bytes_in_a_jpeg_change_nothing_and_hide_no_damage(jpeg, marker, spare):
    padded = jpeg.replace(marker, b"\1" * spare + marker, 1)
    assert np.array_equal(photo_from_bytes(padded, RIG[1]), photo_from_bytes(jpeg, RIG[1]))
    with pytest.raises(ValueError, match="JPEG"):
        photo_from_bytes(padded[: len(jpeg) // 2] + padded[-30:], RIG[1])


@pytest.mark.parametrize(("turns", "orientation"), [(1, 6), (2, 3), (3, 8)])
def test_a_jpeg_is_turned_as_its_exif_tag_says(jpeg, turns, orientation):
    upright, exif, content = photo_from_bytes(jpeg, RIG[1]), Image.Exif(), BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(upright, turns)).save(content, "JPEG", exif=exif, quality=100, subsampling=0)
    assert np.abs(photo_from_bytes(content.getvalue(), RIG[1]) - upright.astype(int)).mean() < 1


def test_names_in_any_case_and_pngs_named_jpg_give_the_same_cache(own_data, cache):
    for photo in take_folder(keep_takes(own_data, 1), 1).glob("colorimage/*"):
        Image.fromarray(photo_from_bytes(photo.read_bytes(), RIG[1])).save(photo, "PNG")
    photo.rename(photo.with_suffix(".png"))
    write_manifest(own_data / "manifest.toml", "test = [1]")
    for path in sorted(own_data.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.upper() if path.name != "SIMULATED.txt" else path.name))
    output = cli(*prepare(own_data))
    assert "MANIFEST.TOML" in output and "RELATIONSHIPS_TRAIN.JSON" in output and "Splits: test 1." in output
    ours, clean = contents(Path("cache")), contents(cache)
    assert all(ours[name] == clean[name] for name in ours if not name.startswith("frames"))
    assert {own_data / "LABELS/RELATIONSHIPS_TRAIN.JSON", own_data / "MANIFEST.TOML"} <= {
        *Cache(Path("cache")).index.read_from
    }


def test_instance_labels_may_be_for_the_finite_points_alone(own_data, cache):
    path = take_folder(keep_takes(own_data, 1), 1) / "pcds/000009.pcd"
    points_m, colours = CloudFile(path, 500).read()
    write_cloud(path, Cloud(np.insert(points_m, [0, 5, 99], np.nan, 0), np.insert(colours, [0, 5, 99], 0, 0)), 500)
    cli("check", "--data", own_data)
    expected = Cache(cache).graphs("train")[ScanId(1, 9)].entities["operating_table"]
    assert targets_of(own_data)[ScanId(1, 9)].entities["operating_table"] == pytest.approx(expected, abs=1e-4)


def test_predicted_instance_labels_are_no_source_of_the_patients_box(own_data):
    (own_data / "instance_labels").rename(own_data / "instance_labels_pred")
    shutil.rmtree(take_folder(keep_takes(own_data, 1), 1) / "annotations")
    lines = cli("check", "--data", own_data).splitlines()
    assert "no source of boxes" in next(line for line in lines if "Patient:" in line)


@pytest.fixture(scope="module")
def rgbd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rgbd") / "room"
    cli("simulate", folder, "--take", 1, "--scans", 4, "--width", 256, "--depth", "--workers", 1)
    return folder


def with_depth(rgbd, change):
    for path in shutil.copytree(rgbd, Path("room")).glob("*/depthimage/*"):
        Image.fromarray(change(np.array(Image.open(path)))).save(path, compression="tiff_lzw")
    return "check", "--data", "room"


@pytest.mark.parametrize("junk_mm", [65535, 40_000])
def test_saturated_or_far_depth_is_no_reading(rgbd, junk_mm):
    speckles = np.random.default_rng(0).random((192, 256)) < 0.03
    assert "No problems" in cli(*with_depth(rgbd, lambda depth: np.where(speckles, np.uint16(junk_mm), depth)))


@pytest.mark.parametrize("warp", [[[1, 0, 5], [0, 1, 0]], [[1, 0, 0], [0, 1, -6]], [[0.9, 0, 13], [0, 0.9, 10]]])
def test_depth_that_does_not_lie_on_its_photo_is_refused(rgbd, warp):
    command = with_depth(
        rgbd, lambda depth: cv2.warpAffine(depth, np.float32(warp), (256, 192), flags=cv2.INTER_NEAREST)
    )
    assert "Register the depth" in refusal(*command)


def test_depth_in_another_unit_gets_advice_about_depth(rgbd):
    message = refusal(*with_depth(rgbd, lambda depth: depth * 5))
    assert "depth in millimetres" in message and "units_per_metre" not in message


def test_labels_from_elsewhere_are_not_adopted(data, tmp_path):
    room = shutil.copytree(data, tmp_path / "a/b/room")
    (room / "SIMULATED.txt").unlink()
    (room / "labels").rename("labels")
    assert "No labels for takes" in refusal(*prepare(room))
    Path("labels").rename("a/b/labels")
    assert "only one of the two is simulated" in refusal(*prepare(room))
    targets_of(room, "--labels", "a/b/labels")
    assert Cache(Path("cache")).manifest.simulated


def test_labels_that_do_not_fit_the_takes_are_refused(own_data):
    train = keep_takes(own_data, 1) / "labels/relationships_train.json"
    sound = train.read_text()
    edit_json(train, lambda file: file["scans"].append(file["scans"][0] | {"scan": "000025"}))
    assert "has 20 scans, but its labels" in refusal(*prepare(own_data))
    train.write_text(sound)
    edit_json(train, lambda file: [record["objects"].update({"99": "human_7"}) for record in file["scans"]])
    assert "more staff than the poses" in refusal(*prepare(own_data))
    train.with_name("relationships_test.json").write_text(sound)
    train.unlink()
    assert "relationships_test.json, but the manifest has it in the train split" in refusal(*prepare(own_data))


def test_labels_that_keep_each_persons_number_get_that_persons_box(own_data, cache):
    """human_0 leaves at scan 10, and the others keep their numbers."""
    labels = keep_takes(own_data, 1) / "labels/relationships_train.json"
    content = json.loads(labels.read_text())
    for scan, record in list(enumerate(content["scans"]))[10:]:
        gone = [int(key) for key, name in record["objects"].items() if name == "human_0"]
        record["objects"] = {key: name for key, name in record["objects"].items() if name != "human_0"}
        record["relationships"] = [row for row in record["relationships"] if not set(gone) & set(row[:2])]
        edit_json(
            take_folder(own_data, 1) / f"annotations/{scan:06d}.json",
            lambda pose: pose.update(labels=[joint for joint in pose["labels"] if joint["humanName"] != "Staff 0"]),
        )
    labels.write_text(json.dumps(content))
    ours, clean = targets_of(own_data), Cache(cache).graphs("train")
    assert ours[ScanId(1, 12)].entities["human_1"] and "human_0" not in ours[ScanId(1, 12)].entities
    assert all(graph.entities.items() <= clean[scan_id].entities.items() for scan_id, graph in ours.items())


def edit_poses(data, scans, change):
    for scan in scans:
        edit_json(
            take_folder(data, 1) / f"annotations/{scan:06d}.json",
            lambda pose: pose.update(labels=change(pose["labels"])),
        )


def test_a_missing_pose_does_not_shift_the_others_boxes(own_data, cache):
    edit_poses(keep_takes(own_data, 1), [9, 10], lambda joints: [j for j in joints if j["humanName"] != "Staff 0"])
    ours, clean = targets_of(own_data)[ScanId(1, 9)].entities, Cache(cache).graphs("train")[ScanId(1, 9)].entities
    assert ours["human_1"] == clean["human_1"] and ours["human_0"] == pytest.approx(clean["human_0"], abs=0.06)


def test_numbers_in_order_of_arrival_are_recognised_by_the_roles(data):
    """Anna comes last, and is first in the order of names."""
    staff = {"Bo": ("human_0", "surgeon"), "Cy": ("human_1", "assistant"), "Anna": ("human_2", "nurse")}
    scans, roles = [], {}
    for scan in open_dataset(data, Problems()).takes[1]:
        there = list(staff)[: 2 + (scan.id.number > 9)]
        poses = Path(f"{scan.id}.json")
        poses.write_text(json.dumps({"labels": [{"humanName": name} for name in there]}))
        roles[scan.id] = dict(staff[name] for name in there)
        scans.append(
            replace(scan, poses=PoseFile(poses, "Patient"), graph=SceneGraph(dict.fromkeys(roles[scan.id]), ()))
        )
    assert with_staff_names(scans, roles, "Patient")[12].poses.staff_names == {
        name: own[0] for name, own in staff.items()
    }
    assert with_staff_names(scans, {}, "Patient")[12].poses.staff_names is None, "without roles, it is 4D-OR's pattern"


def test_a_scan_that_is_labelled_as_empty_stays_labelled_in_the_cache(own_data):
    labels = keep_takes(own_data, 1) / "labels/relationships_train.json"
    edit_json(labels, lambda file: file["scans"][3].update(objects={}, relationships=[]))
    assert len(graphs := targets_of(own_data)) == 20 and not graphs[ScanId(1, 3)].entities


def test_a_pose_has_a_body_until_its_person_is_taken_out_of_the_cloud(data):
    present, ghosts = [], []
    for scan in open_dataset(data, Problems()).scans():
        poses, points_m = scan.poses.read(), scan.cloud.read().points_m
        instances = read_instance_file(scan.instances.path)
        for name in poses:
            own = instances == (9 if name == "Patient" else 10 + int(name[-1]))
            present.append(name in poses_with_a_body(poses, points_m))
            ghosts.append(name in poses_with_a_body(poses, points_m[~own]))
    assert np.mean(present) > 0.99 and np.mean(ghosts) < 0.03, (np.mean(present), np.mean(ghosts))


def test_a_missing_folder_is_one_line(own_data):
    shutil.rmtree(take_folder(keep_takes(own_data, 1), 1) / "colorimage")
    for command in ("check", "--data", own_data), prepare(own_data):
        assert refusal(*command).count("colorimage") == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_that_runs_out_of_memory_is_one_line(workers):
    script = (
        "import sys, numpy; from tritemp.pipeline.core import cluster, errors\n"
        f"try: list(cluster.run_tasks(numpy.ones, [5 * 10**15] * 40, [1] * 40, 'work', {workers}))\n"
        "except errors.InputError as error: sys.exit(str(error))"
    )
    [line] = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()
    assert "most likely out of memory" in line


def test_workers_are_counted_by_slurms_memory_for_each_core(monkeypatch):
    monkeypatch.setattr("tritemp.pipeline.core.resources.cpu_count", lambda: 64)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "400")
    assert allowed_workers() == 2
