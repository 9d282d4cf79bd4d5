"""A lab's own room, in colour: from videos and a spreadsheet to predictions."""

import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from own_room import HEADER, SHEET, edit_manifest, grey, prepared, shown, small_room, write_frames, write_video
from support import SHARED, cli, edit_json, needs_real_files, prepare, refusal, sets

import tritemp
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.sources import video
from tritemp.pipeline.sources.layouts.plain.coco import read_drawn_frames
from tritemp.pipeline.sources.layouts.plain.numbered_files import number_in
from tritemp.pipeline.sources.layouts.plain.spreadsheet import read_label_rows


def relations(cache):
    return [sorted(" ".join(relation) for relation in graph.relations) for graph in cache.graphs("train").values()]


def write_coco(path, boxes, size_px=(64, 48)):
    """`boxes` are (frame, category, box)."""
    names = sorted({name for _, name, _ in boxes})
    size = dict(zip(("width", "height"), size_px))
    content = {
        "images": [{"id": frame + 1, "file_name": f"images/frame_{frame:06d}.PNG"} | size for frame in range(60)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "annotations": [{"image_id": f + 1, "category_id": names.index(name), "bbox": box} for f, name, box in boxes],
    }
    path.write_text(json.dumps(content))


def test_init_drafts_what_it_finds_and_keeps_an_earlier_manifest():
    room = small_room(SHEET + " nurse ,HOLDING,Patient.,0,4\n", ["a", "b", "take 10", "take 9"])
    write_video(room / "new" / "cam1.mp4", 20)
    assert "Splits" in cli("init", room, "--every", 0.5)
    manifest = load_manifest(room / "manifest.toml")
    assert list(manifest.entities) == ["Nurse", "Saw", "Surgeon", "Patient"]
    assert manifest.predicates == {"Sawing": "sawing", "Holding": "holding"} and manifest.interval_s == 0.5
    assert [len(manifest.splits[split]) for split in ("train", "val", "test")] == [2, 1, 2]
    before = (room / "manifest.toml").read_bytes()
    assert "manifest-draft-1.toml" in cli("init", room)
    assert (room / "manifest.toml").read_bytes() == before


def test_without_a_manifest_prepare_names_init():
    assert "tritemp init" in refusal(*prepare(small_room()))


def test_scans_go_by_time_whatever_the_rate_and_offset():
    room = small_room()
    write_video(room / "day 1/Camera 02.mkv", 31, rate=5)
    write_video(room / "day 1/cam3.mp4", [0, 1, 2, 9, 21, 22, 23, 24, 30, 41, 42, 50, 59])
    write_video(room / "day 1/cam4.mp4", 64)
    write_frames(room / "day 1/cam5", [f"img{number}.jpg" for number in range(1, 13)])
    write_frames(room / "day 1/cam6", [f"{1_700_000_000_000 + 250 * number}.png" for number in range(24)])
    cli("init", room)
    edit_manifest(room, "[room]", "[room]\noffsets_s = { 4 = -0.7 }")
    cache = prepared(room)
    assert {view: shown(cache, view) for view in range(1, 7)} == {
        1: [0, 10, 20, 30, 40, 50],
        2: [0, 5, 10, 15, 20, 25],
        3: [0, 9, 21, 30, 41, 50],
        4: [7, 17, 27, 37, 47, 57],
        5: [0, 2, 4, 6, 8, 10],
        6: [0, 4, 8, 12, 16, 20],
    }


@pytest.mark.parametrize("form", ["%Y-%m-%d_%H-%M-%S.%f", "%Y%m%d_%H%M%S_cam1", "shot %Y%m%d%H%M%S", "%H-%M-%S.%f"])
def test_frames_that_are_named_by_the_clock_keep_their_order_or_are_refused(form):
    room = small_room()
    (room / "day 1/cam1.mp4").unlink()
    times = [datetime(2024, 3, 1, 12, 59, 57) + timedelta(seconds=second) for second in range(6)]
    write_frames(room / "day 1/cam1", [f"{time:{form}}.png" for time in times])
    if "%Y" not in form:
        assert "do not tell when" in refusal("init", room)
        return
    cli("init", room)
    assert shown(prepared(room), 1) == list(range(6))


@pytest.mark.parametrize(
    "name", ["frame_000010_cam1.PNG", "3fa9-frame_000010_aB7xQzk.jpg", "cam2_10.jpg", "10_cam2.png"]
)
def test_other_digits_in_a_name_are_not_its_frame(name):
    assert int(number_in(name)) == 10


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("day 2/videos/cam1.mp4", "lie deeper, in videos"),
        ("day 2/labels.csv", "labels and no camera"),
        ("day 1/instances_default.json", "cam1_boxes.json"),
    ],
)
def test_a_misplaced_file_is_not_passed_over(path, cause):
    file = small_room() / path
    file.parent.mkdir(parents=True, exist_ok=True)
    write_coco(file, [(0, "Nurse", [1, 1, 9, 9])])
    assert cause in refusal("init", "room")


def test_a_turned_box_is_read_as_the_one_around_it():
    write_coco(Path("boxes.json"), [(0, "Nurse", [10, 20, 30, 10])])
    edit_json(Path("boxes.json"), lambda content: content["annotations"][0].update(attributes={"rotation": 90}))
    assert read_drawn_frames(Path("boxes.json"))[0].boxes_xywh_px["Nurse"] == pytest.approx((20, 10, 10, 30))


def test_a_camera_that_starts_late_moves_no_label():
    room = small_room()
    cli("init", room)
    edit_manifest(room, "[room]", "[room]\noffsets_s = { 1 = 2 }")
    cache = prepared(room)
    assert shown(cache, 1)[:2] == [0, 10]
    assert relations(cache)[:2] == [["Nurse Holding Saw", "Surgeon Sawing Patient"], ["Surgeon Sawing Patient"]]


def test_frames_of_different_shapes_are_not_stretched():
    room = small_room()
    write_video(room / "day 1/cam2.mp4", 60, size_px=(36, 64))
    cli("init", room)
    cache = prepared(room)
    for view, aspect in (1, 64 / 48), (2, 36 / 64):
        height, width, _ = cache.frame(ScanId("day 1", 3), view).shape
        assert width / height == pytest.approx(aspect, rel=0.03) and shown(cache, view)[3] == 30


def test_a_video_is_decoded_once_however_it_is_cut_into_blocks(monkeypatch):
    room = small_room()
    cli("init", room, "--every", 0.1)
    decoded, original = [], video._Reader._decoded

    def counting(reader, wanted):
        for frame in original(reader, wanted):
            decoded.append(frame.pts)
            yield frame

    monkeypatch.setattr(video._Reader, "_decoded", counting)
    assert shown(prepared(room, *sets("prepare.block_scans=2")), 1) == list(range(60))
    assert 60 <= len(decoded) < 90


def test_rows_hold_from_their_start_until_before_their_end_and_the_manifest_settles_overlaps(caplog):
    room = small_room(HEADER + "Nurse,Near,Saw,0,5\nnurse,Holding,saw,1,3\nNurse,,,0,5\n")
    cli("init", room)
    near, holding = ["Nurse Near Saw"], ["Nurse Holding Saw"]
    cache = prepared(room)
    assert relations(cache) == [near, holding, holding, near, near, []]
    assert list(cache.graph(ScanId("day 1", 5), 1).entities) == ["Saw"]
    assert "Holding and Near overlap" in caplog.text
    edit_manifest(room, 'Holding = "holding"\nNear = "near"', 'Near = "near"\nHolding = "holding"')
    assert relations(prepared(room)) == [near] * 5 + [[]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Nurse,Holding,Sow,1,2", "row 4: the manifest has no entity 'Sow'"),
        ("Nurse,,,4,5", "row 2: at 1 s, Nurse is not in the room"),
        ("Nurse,Holding,Saw,1,90", "take ends at 6"),
    ],
)
def test_labels_that_do_not_fit_are_refused(row, cause):
    room = small_room()
    cli("init", room)
    (room / "day 1/labels.csv").write_text(SHEET + row)
    assert cause in refusal(*prepare(room))


def test_boxes_may_cover_any_camera_and_any_share_of_the_frames():
    room = small_room()
    write_video(room / "day 1/cam2.mp4", 60)
    boxes = [(10, "nurse", [16, 12, 32, 24]), (10, "Table", [0, 0, 64, 48]), (31, "Table", [64, 48, 64, 48])]
    write_coco(room / "day 1/cam2_boxes.json", boxes, (128, 96))
    cli("init", room)
    cache = prepared(room)
    assert cache.index.prepare.views == (2, 1)
    assert cache.graph(ScanId("day 1", 1), 2).entities["Nurse"] == pytest.approx((0.125, 0.125, 0.375, 0.375))
    assert cache.graph(ScanId("day 1", 3), 2).entities["Table"] == pytest.approx((0.5, 0.5, 1, 1))
    nurse = cache.manifest.slot_names().index("Nurse")
    assert [bool(row.box_unknown[nurse]) for _, row in cache.targets("train")] == [True, False, True, False, True, True]


@pytest.fixture
def trained(llava_med):
    room = small_room(takes=["day 1"])
    write_video(room / "day 1/cam2.mp4", 60, size_px=(48, 64))
    cli("init", room)
    prepared(room)
    cli("embed-text", "--model", llava_med)
    cli("train", "--run", "run", *sets("train.epochs=60", "train.validate_every=60"))
    return room


def test_a_model_predicts_videos_and_live_frames_alike_and_its_events_are_labels(trained):
    fresh = Path("fresh/monday")
    fresh.mkdir(parents=True)
    for view in 1, 2:
        shutil.copy(trained / f"day 1/cam{view}.mp4", fresh / f"cam{view + 6}.mp4")
    cli("predict", "--run", "run", "--data", "fresh", "--out", "found")
    wanted = [sorted(map(" ".join, rows)) for rows in json.loads(Path("found/predictions.json").read_text()).values()]
    assert any(wanted)
    shutil.copy(next(Path("found").glob("*.csv")), trained / "day 1/labels.csv")
    assert relations(prepared(trained, cache="again")) == wanted

    predictor = tritemp.Predictor("run")
    graphs = [predictor.push({7: grey(10 * second), 8: grey(10 * second, (48, 64))}) for second in range(6)]
    assert [sorted(" ".join(relation) for relation in graph.relations) for graph in graphs] == wanted
    assert not any(box for graph in graphs for box in graph.entities.values())
    as_json = [json.loads(graph.to_json())["relations"] for graph in graphs]
    assert [sorted("{subject} {predicate} {object}".format(**row) for row in rows) for rows in as_json] == wanted


def test_events_are_on_the_clock_of_the_labels(trained):
    cli("predict", "--run", "run", "--data", trained, "--out", "prompt")
    edit_manifest(trained, "[room]", "[room]\noffsets_s = { 1 = 20, 2 = 20 }")
    cli("predict", "--run", "run", "--data", trained, "--out", "late")
    prompt, late = (read_label_rows(next(Path(out).glob("*.csv"))) for out in ("prompt", "late"))
    assert prompt and late == [row._replace(start_s=row.start_s + 20, end_s=row.end_s + 20) for row in prompt]


@needs_real_files
def test_real_videos_give_the_frames_of_their_times():
    import av

    take = shutil.copytree(SHARED / "videos", "room/walk", copy_function=shutil.copyfile)
    Path(take).chmod(0o755)
    Path(take, "labels.csv").write_text(HEADER + "Helper,Watching,Athlete,0,1.6\n")
    cli("init", "room", "--every", 0.5)
    cache = prepared("room", *sets("prepare.views=[3]", "model.views=[3]"))
    frames = [cache.frame(scan, 3).astype(int) for scan in cache.scans("train")]
    height, width, _ = frames[0].shape
    with av.open(f"{take}/cam03.mp4") as container:
        options = {"width": width, "height": height, "format": "rgb24", "interpolation": "AREA"}
        every = np.array([frame.to_ndarray(**options) for frame in container.decode(video=0)])
    # The first two frames of this video are the same.
    assert [np.abs(every - frame).mean(axis=(1, 2, 3)).argmin() for frame in frames[1:]] == [30, 60, 90]
