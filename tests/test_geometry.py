import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED, needs_real_files

from tritemp.pipeline.core.arrays import Cloud
from tritemp.pipeline.core.config import PointSettings
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.sources.layouts.four_d_or.calibration import read_camera
from tritemp.pipeline.sources.layouts.four_d_or.poses import read_poses
from tritemp.pipeline.transforms.boxes import bounds, poses_with_a_body, without_strays
from tritemp.pipeline.transforms.points import AnchorTracker, farthest_points, project_anchors, voxelise

RIG = load_manifest().rig
seeds, views = st.integers(0, 2**31), st.sampled_from(list(RIG))
VECTORS = [
    ((0, 0, 0), 1, (996.806, 657.948), (996.756, 657.736)),
    ((0, 0, 0), 6, (1407.956, 1088.400), (1416.140, 1095.360)),
    ((250, 450, -100), 1, (921.937, 515.778), (921.060, 513.551)),
    ((250, 450, -100), 6, (1280.756, 1071.486), (1284.630, 1076.164)),
]


def real_camera(view):
    return read_camera(SHARED / "cameras" / f"camera0{view}.json")


def pinhole(camera):
    return camera.model_copy(update={"distortion": (0,) * 8})


def random_cloud(seed, count=600):
    rng = np.random.default_rng(seed)
    points_m = rng.uniform((-1, 0.2, -1), (1, 1, 1), (count, 3)).astype(np.float32)
    return Cloud(points_m, rng.integers(256, size=(count, 3), dtype=np.uint8))


@pytest.mark.parametrize("source", [RIG.get, pytest.param(real_camera, marks=needs_real_files)])
@pytest.mark.parametrize(("point", "view", "plain", "distorted"), VECTORS)
def test_known_points_land_on_their_known_pixels(source, point, view, plain, distorted):
    point_m = np.array([point]) / 500
    assert pinhole(source(view)).project(point_m)[0][0] == pytest.approx(plain, abs=2e-3)
    assert source(view).project(point_m)[0][0] == pytest.approx(distorted, abs=2e-3)


@needs_real_files
def test_a_real_pose_gives_its_known_box():
    joints_m, camera = read_poses(SHARED / "poses" / "000032.json", "Patient")["human_1"], real_camera(1)
    size = camera.size_px * 2
    assert np.multiply(bounds(pinhole(camera), joints_m), size) == pytest.approx((745.7, 211, 883.1, 558.4), abs=0.06)
    assert np.multiply(bounds(camera, joints_m), size) == pytest.approx((739.9, 194.7, 882, 556.3), abs=0.06)


@given(views, seeds)
def test_a_pixel_survives_the_trip_into_the_room_and_back(view, seed):
    camera, rng = RIG[view].resized(128), np.random.default_rng(seed)
    rows, columns = rng.integers(96, size=50), rng.integers(128, size=50)
    points_m = camera.position_m + camera.rays()[rows, columns] * rng.uniform(0.3, 6, (50, 1))
    assert camera.project(points_m)[0] == pytest.approx(np.column_stack([columns, rows]), abs=0.01)


@given(views, seeds)
def test_the_lens_model_is_opencvs(view, seed):
    camera = RIG[view].model_copy(update={"position_m": (0, 0, 0), "rotation": (1, 0, 0, 0)})
    points_m = np.random.default_rng(seed).uniform((-1.2, -1, 1), (1.2, 1, 3), (20, 3))
    matrix = np.diag([*camera.focal_px, 1])
    matrix[:2, 2] = camera.centre_px
    expected = cv2.projectPoints(points_m, np.zeros(3), np.zeros(3), matrix, np.array(camera.distortion))[0][:, 0]
    assert camera.project(points_m)[0] == pytest.approx(expected, abs=1e-6)


@given(views, seeds)
def test_nothing_behind_or_far_beside_a_camera_is_visible(view, seed):
    camera = RIG[view]
    offsets = np.random.default_rng(seed).normal(0, 3, (2000, 3))
    axis = camera.resized(64).rays()[24, 32]
    cosine = offsets @ axis / np.linalg.norm(offsets, axis=1) / np.linalg.norm(axis)
    pixels = project_anchors(camera.position_m + offsets, camera)
    assert not pixels[cosine < 0.5].any()
    assert pixels[(cosine > 0.85) & (offsets @ axis > 0.1), 2].all()


@given(seeds)
def test_outliers_nan_and_order_do_not_move_the_voxels(seed):
    cloud = random_cloud(seed)
    clean = voxelise(cloud, 0.2)
    junk = np.array([[np.nan, 0, 0], [0, np.inf, 0], [-1e6, 0, 0], [-7.77, -3.33, 0]], np.float32)
    dirty = voxelise(
        Cloud(np.vstack([junk, cloud.points_m[::-1]]), np.vstack([cloud.colours[:4], cloud.colours[::-1]])), 0.2
    )
    assert 50 < len(clean.points_m) < 600
    assert dirty.points_m[1:] == pytest.approx(clean.points_m, abs=1e-6)
    assert np.array_equal(dirty.colours[1:], clean.colours)


@given(seeds, st.integers(1, 600))
def test_anchors_are_distinct_while_points_last_and_their_first_half_covers_the_cloud(seed, count):
    points_m = random_cloud(seed, count).points_m
    chosen = farthest_points(points_m, 64)
    assert len(chosen) == 64 and len(set(chosen)) == min(count, 64)
    assert np.linalg.norm(points_m[:, None] - points_m[chosen[:32]], axis=2).min(axis=1).max() < 0.65


def test_anchors_are_those_that_the_first_releases_caches_hold():
    points_m = np.random.default_rng(0).random((5000, 3), np.float32)
    assert farthest_points(points_m, 512)[::64].tolist() == [3672, 977, 2530, 3022, 1447, 4908, 3989, 4950]


@given(seeds)
def test_neighbourhoods_are_the_nearest_points_of_the_present_and_past_clouds(seed):
    settings, clouds = PointSettings(anchors=32, neighbours=3), [random_cloud(seed + i) for i in range(4)]
    tracker = AnchorTracker(settings)
    found = [tracker.push(cloud) for cloud in clouds]
    for now in 0, 1, 3:
        for lag in range(3):
            then, anchors_m = max(0, now - lag), found[now].anchors_m
            offsets_m = clouds[then].points_m - anchors_m[:, None]
            nearest = np.linalg.norm(offsets_m, axis=2).argsort(axis=1)[:, :3]
            patches = found[now].patches[lag].transpose(1, 2, 0)
            assert patches[..., :3] * 0.01 == pytest.approx(
                np.take_along_axis(offsets_m, nearest[..., None], 1), abs=0.0051
            )
            assert np.array_equal(patches[..., 3:], clouds[then].colours[nearest] // 4)
            second_level = np.linalg.norm(found[then].anchors_m[:16] - anchors_m[:8, None], axis=2).argsort(axis=1)
            assert np.array_equal(found[now].links[lag, 16:24], second_level[:, :3])


@given(seeds)
def test_stray_labels_do_not_stretch_a_box(seed):
    rng = np.random.default_rng(seed)
    table = rng.uniform((0, 0.7, 0), (1, 0.9, 0.5), (1000, 3))
    strays = np.vstack([rng.uniform((-3, 0, -3), (-0.5, 2, 3), (60, 3)), rng.normal((2, 1, 2), 0.03, (80, 3))])
    assert bounds(RIG[1], without_strays(np.vstack([strays, table]))) == bounds(RIG[1], table)


def test_a_pose_left_behind_on_an_empty_floor_is_not_a_person():
    rng = np.random.default_rng(0)
    joints_m, floor = np.linspace((0, 0, 0), (0, 1.7, 0), 14), rng.uniform((-1, 0, -1), (1, 0.02, 1), (5000, 3))
    assert not poses_with_a_body({"Anna": joints_m}, floor)
    upper_body = rng.choice(joints_m[7:], 100) + rng.normal(0, 0.1, (100, 3))
    assert poses_with_a_body({"Anna": joints_m}, np.vstack([floor, upper_body])) == ["Anna"]


def test_someone_out_of_view_has_no_box():
    assert bounds(RIG[6], np.array([[-2.5, 0, -2.5], [-2.5, 1.7, -2.4]])) is None
