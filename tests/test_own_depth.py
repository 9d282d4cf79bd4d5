"""A lab's own room with depth and a calibration."""

import json
import shutil
import tomllib
from pathlib import Path

import av
import numpy as np
import pytest
import tomlkit
from own_room import edit_manifest, prepared, write_frames
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from support import cli, prepare, refusal

import tritemp
from tritemp.pipeline.core.errors import Problems
from tritemp.pipeline.core.room import Room
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.sources.dataset import open_dataset
from tritemp.pipeline.sources.layouts.plain.streams import open_streams
from tritemp.pipeline.sources.layouts.plain.takes import depth_files

SIMULATE = "--scans", 12, "--width", 256, "--take", 1, "--depth", "--workers", 1
SCAN = ScanId("take01", 7)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "room"
    cli("simulate", folder, "--layout", "plain", *SIMULATE)
    return folder


@pytest.fixture
def room(simulated):
    return shutil.copytree(simulated, Path("room").absolute())


def scan_of(room):
    problems = Problems()
    dataset = open_dataset(room, problems)
    problems.raise_errors()
    return dataset.takes[SCAN.take][SCAN.number]


def edit_calibration(room, change):
    tables = tomllib.loads((room / "calibration.toml").read_text())
    change(tables)
    (room / "calibration.toml").write_text(tomlkit.dumps(tables))


def edit_depths(room, change):
    for path in room.glob("*/cam*_depth/*.png"):
        Image.fromarray(change(np.array(Image.open(path)))).save(path)


def move_world(room, degrees, origin_m, unit):
    """The same cameras in a world that is turned, shifted and in another unit."""
    turn = Rotation.from_rotvec(degrees, degrees=True)

    def change(tables):
        for table in tables.values():
            rotation = Rotation.from_rotvec(table["rotation"])
            table["translation"] = ((table["translation"] + rotation.apply(origin_m)) * unit).tolist()
            table["rotation"] = (rotation * turn).as_rotvec().tolist()
        tables["metadata"] = {"adjusted": False, "error": 0.0}

    edit_calibration(room, change)


def distance_m(ours, theirs):
    return np.percentile(KDTree(theirs).query(ours)[0], 95)


def test_both_layouts_give_the_same_cloud_and_targets(simulated):
    cli("simulate", "published", *SIMULATE)
    plain, published = prepared(simulated), prepared("published", cache="other")
    for ours, theirs in zip(plain.scans("train"), published.scans("train"), strict=True):
        assert len(plain.cloud(ours).points_m) == pytest.approx(len(published.cloud(theirs).points_m), abs=5)
        assert distance_m(plain.cloud(ours).points_m, published.cloud(theirs).points_m) <= 0.002
        by_role, by_number = plain.graph(ours, 1), published.graph(theirs, 1)
        names = {name: name for name in by_number.entities}
        for name, box in by_number.entities.items():
            if name.startswith("human") or name == "Patient":
                (names[name],) = [role for role, own in by_role.entities.items() if own == pytest.approx(box, abs=1e-3)]
        assert set(names.values()) == by_role.entities.keys()
        assert {(names[s], p, names[o]) for s, p, o in by_number.relations} == set(by_role.relations)


@pytest.mark.parametrize(
    ("degrees", "origin_m", "unit", "steps_per_mm"),
    [((0, 0, 0), (0, 0, 0), 1, 1), ((180, 0, 0), (1, 2, 0.9), 1000, 1), ((50, -20, 70), (-2, 1, 2.4), 100, 4)],
)
def test_init_finds_the_unit_the_step_and_the_floor(room, degrees, origin_m, unit, steps_per_mm):
    wanted = scan_of(room).cloud.read().points_m
    move_world(room, degrees, origin_m, unit)
    edit_depths(room, lambda depth: depth * steps_per_mm)
    (room / "manifest.toml").unlink()
    cli("init", room)
    found = scan_of(room).cloud.read().points_m
    assert np.abs(found[:, 1] - wanted[:, 1]).max() < 0.03
    spans = [np.linalg.norm(points - points[0], axis=1) for points in (found, wanted)]
    assert np.abs(spans[0] - spans[1]).max() < 0.005
    prepared(room)


def test_depth_with_a_lens_and_a_place_of_its_own_is_used_as_it_is(room):
    wanted = scan_of(room).cloud.read()

    def turn_the_sensors_over(tables):
        flip = Rotation.from_euler("z", 180, degrees=True)
        for name, table in list(tables.items()):
            (fx, _, cx), (_, fy, cy), last = table["matrix"]
            (width, height), (k1, k2, p1, p2, *rest) = table["size"], table["distortions"]
            tables[f"{name}_depth"] = {
                "size": [width - 10, height],
                "matrix": [[fx, 0, width - 1 - cx - 10], [0, fy, height - 1 - cy], last],
                "distortions": [k1, k2, -p1, -p2, *rest],
                "rotation": (flip * Rotation.from_rotvec(table["rotation"])).as_rotvec().tolist(),
                "translation": flip.apply(table["translation"]).tolist(),
            }

    edit_depths(room, lambda depth: depth[::-1, ::-1][:, 10:])
    assert "cam1_depth" in refusal(*prepare(room))
    edit_calibration(room, turn_the_sensors_over)
    found = scan_of(room).cloud.read()
    gaps_m, nearest = KDTree(wanted.points_m).query(found.points_m)
    assert np.percentile(gaps_m, 95) < 0.005
    assert np.median(np.abs(found.colours.astype(int) - wanted.colours[nearest])) <= 2


def test_cameras_that_are_mixed_up_are_not_taken_for_another_unit(room):
    def swap(tables):
        tables["cam1"]["name"], tables["cam6"]["name"] = "cam6", "cam1"

    edit_calibration(room, swap)
    (room / "manifest.toml").unlink()
    said = cli("init", room)
    assert "in metres, and a step of depth is 1 mm" in said and "its own camera's name?" in said


def test_a_wrong_unit_is_refused(room):
    move_world(room, (0, 0, 0), (0, 0, 0), 1000)
    assert "units_per_metre" in refusal(*prepare(room))


def test_one_test_can_be_overruled_without_the_others(room):
    edit_manifest(room, "floor = 0", "floor = 1")
    assert "floor" in refusal(*prepare(room))
    prepared(room, "--skip-test", "floor")
    edit_calibration(room, lambda tables: tables["cam6"].update(translation=[1.0, 1.5, 5.5]))
    assert "overlap" in refusal(*prepare(room, "--skip-test", "floor"))


def test_live_depth_from_other_camera_numbers_gives_what_predict_does(room, run):
    for path in list(room.glob("*/cam*.mp4")):
        path.with_suffix("").mkdir()
        with av.open(path) as container:
            for number, frame in enumerate(container.decode(video=0)):
                frame.to_image().save(path.with_suffix("") / f"{number}.png")
        path.unlink()
    for path in list(room.glob("*/cam6*")):
        path.rename(path.with_name(path.name.replace("cam6", "cam3")))
    edit_calibration(room, lambda tables: tables["cam6"].update(name="cam3"))
    move_world(room, (90, 0, 0), (0, 0, 0.5), 1000)
    (room / "manifest.toml").unlink()
    cli("init", room)
    cli("predict", "--run", run, "--data", room, "--out", "found")
    wanted = json.loads(Path("found/predictions.json").read_text())
    predictor = tritemp.Predictor(run, cameras=room / "calibration.toml")
    found = []
    for scan in open_dataset(room, Problems()).scans():
        photos = scan.photos
        depth = {view: room / f"take01/cam{view}_depth/{scan.id.number:06d}.png" for view in photos}
        found.append(set(predictor.push(photos, depth=depth).relations))
    assert any(found) and found == [set(map(tuple, relations)) for relations in wanted.values()]


def test_depth_follows_the_numbers_where_each_stream_has_dropped_another_frame():
    for name, dropped in ("cam1", 2), ("cam1_depth", 9):
        write_frames(Path(name), [f"{number}.png" for number in range(12) if number != dropped])
    streams = {rate: open_streams({1: Path("cam1")}, "a", Room(frames_per_second=rate))[1] for rate in (1, 30)}
    assert [path.stem for path in depth_files(Path("cam1_depth"), streams[30], [2, 7, 8, 9])] == ["3", "8", "8", "10"]
    with pytest.raises(tritemp.InputError, match="frames at 9"):
        depth_files(Path("cam1_depth"), streams[1], range(11))
