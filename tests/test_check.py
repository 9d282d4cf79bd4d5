import json

import numpy as np
from PIL import Image
from support import TINY, cli, edit_json, refusal, take_folder

from tritemp.pipeline.simulate.as_four_d_or import write_cloud
from tritemp.pipeline.sources.clouds import CloudFile


def rewrite_clouds(paths, change):
    for path in paths:
        cloud = CloudFile(path, 500).read()
        write_cloud(path, cloud._replace(points_m=change(cloud.points_m)), 500)


def test_sound_data_passes_with_its_boxes_and_a_fair_estimate_of_the_disk(data, cache, caplog):
    output = cli("check", "--data", data, "--config", TINY)
    assert "No problems" in output and "Warning" not in caplog.text
    assert "instrument_table: 60 entities; 60 from true instance labels; 15 of 15 got one" in output
    assert "instrument: 60 entities; no source of boxes" in output and "from joints" in output
    stages = [stage for stage in cache.iterdir() if stage.name.startswith(("frames", "points", "proj", "targets"))]
    actual = sum(path.stat().st_size for stage in stages for path in stage.rglob("*") if path.is_file())
    assert 0.6 < float(output.split("need about ")[1].split()[0]) * 1e9 / actual < 1.4


def test_clouds_in_the_wrong_unit_stop_prepare_unless_overruled(own_data):
    rewrite_clouds(take_folder(own_data, 4).glob("pcds/*"), lambda points_m: points_m / 500)
    options = "--data", own_data, "--config", TINY, "--workers", 1
    message = refusal("prepare", *options)
    assert "Take 4" in message and "units_per_metre" in message and "Take 1" not in message
    cli("prepare", *options, "--trust-geometry")


def test_a_cloud_with_z_up_is_caught(own_data):
    rewrite_clouds(take_folder(own_data, 4).glob("pcds/*"), lambda points_m: points_m[:, [0, 2, 1]])
    assert "the floor is at" in refusal("check", "--data", own_data)


def test_one_odd_scan_does_not_stop_the_work(own_data):
    rewrite_clouds([take_folder(own_data, 4) / "pcds/000010.pcd"], lambda points_m: points_m / 500)
    assert "No problems" in cli("check", "--data", own_data)


def test_swapped_cameras_are_caught(own_data):
    one, six = (take_folder(own_data, 1) / f"camera0{view}.json" for view in (1, 6))
    first, second = one.read_text(), six.read_text()
    one.write_text(second)
    six.write_text(first)
    assert "agree with camera 6's calibration" in refusal("check", "--data", own_data)


def test_people_in_mid_air_or_outside_the_room_are_caught(own_data):
    for take, axis, shift in (1, "z", 30), (4, "x", 400):
        for path in take_folder(own_data, take).glob("annotations/*"):
            pose = json.loads(path.read_text())
            for joint in pose["labels"]:
                joint["point3d"]["location"][axis] += shift
            path.write_text(json.dumps(pose))
    message = refusal("check", "--data", own_data)
    assert "not on the floor" in message and "outside the cloud" in message


def test_faults_in_lists_calibration_and_labels_are_listed_together(own_data):
    (take_folder(own_data, 1) / "camera06.json").write_text('{"value0": {}}')
    (take_folder(own_data, 2) / "timestamp_to_pcd_and_frames_list.json").unlink()
    edit_json(
        own_data / "labels/relationships_validation.json",
        lambda file: file["scans"][3]["objects"].update({"1": "patient"}),
    )
    message = refusal("check", "--data", own_data)
    assert "camera06.json" in message and "timestamp list is missing" in message and "Did you mean 'Patient'" in message


def test_show_draws_a_scene_and_describes_it_in_source_pixels(cache, data, tmp_path):
    cli("show", "--cache", cache, "--scene", "4_000009")
    picture = np.asarray(Image.open(tmp_path / "4_000009.png"))
    assert picture.shape == (960, 1280, 3) and (picture[:480, 640:] == (255, 228, 0)).all(axis=2).any()
    scan = json.loads(cli("show", "--cache", cache, "--scene", "4_000009", "--json"))
    assert scan["entities"]["instrument"] is None and 40 < scan["entities"]["Patient"][2] < 192
    assert ["Patient", "LyingOn", "operating_table"] in scan["relations"]
    assert "4_000000 to 4_000019" in refusal("show", "--cache", cache, "--scene", "4_000020")
