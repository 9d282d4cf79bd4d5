"""A new layout goes through every command. Its room has one cue in motion, and one in view 6 alone."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from support import ROOT, TINY, cli, prepare, refusal, sets

import tritemp
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.sources import layouts

SIZE = (128, 64)
MANIFEST = """
name = "Tabletop"
splits = { train = ["monday", "day_2", 7], val = ["Tür 1"], test = ["friday_1", 12] }
entities = { arm.phrase = "robot arm", lamp.phrase = "lamp" }
predicates = { Shaking = "shaking", Holding = "holding", Heating = "heating", Facing = "facing" }
"""
ROOM = [
    "prepare.frames.short_side=64",
    "prepare.frames.aspect=2",
    "prepare.block_scans=64",
    "model.point_temp.enabled=false",
]


def write_take(root, name, scans, rng):
    """The arm is anywhere along its rail, moving or not. Only camera 6 sees whether the lamp is on."""
    rows, places = [], [rng.integers(8, 80)] * 2
    for number in range(scans):
        is_moving, is_on = number % 10 in (2, 3, 4), rng.random() < 0.5
        places.append((places[-1] + rng.integers(20, 52)) % 72 + 8 if is_moving else places[-1])
        arm, lamp = (places[-1], 16, places[-1] + 20, 48), (108, 8, 124, 40)
        photos = {1: Image.new("RGB", SIZE, "grey"), 6: Image.new("RGB", SIZE, "grey")}
        ImageDraw.Draw(photos[1]).rectangle(arm, "blue")
        ImageDraw.Draw(photos[1]).rectangle(lamp, "black")
        ImageDraw.Draw(photos[6]).ellipse((40, 8, 88, 56), "yellow" if is_on else "black")
        for view, photo in photos.items():
            photo.save(root / f"{name}-{view}-{number}.png")
        grip = "Shaking" if len(set(places[-3:])) > 1 else "Holding"
        boxes = {1: {"arm": np.divide(arm, SIZE * 2).tolist(), "lamp": np.divide(lamp, SIZE * 2).tolist()}}
        rows.append(
            {
                "time_s": number,
                "photos": {view: f"{name}-{view}-{number}.png" for view in photos},
                "relations": [["arm", grip, "lamp"], ["lamp", "Heating" if is_on else "Facing", "arm"]],
                "boxes": boxes | {6: {"lamp": [0.3125, 0.125, 0.6875, 0.875]}},
            }
        )
    (root / f"{name}.tabletop").write_text(json.dumps(rows))


@pytest.fixture(scope="module")
def room(tmp_path_factory, llava_med):
    folder, rng = tmp_path_factory.mktemp("tabletop"), np.random.default_rng(0)
    (folder / "data").mkdir()
    (folder / "data/manifest.toml").write_text(MANIFEST)
    for name, scans in {"monday": 50, "day_2": 50, "7": 50, "Tür 1": 20, "friday_1": 40, "12": 10}.items():
        write_take(folder / "data", name, scans, rng)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layouts, "__path__", [*layouts.__path__, str(ROOT / "tests/layouts")])
        tritemp.prepare(folder / "data", folder / "cache", TINY, ROOM, workers=1)
        tritemp.embed_text(folder / "cache", llava_med)
        tritemp.cache_features(folder / "cache")
        recipe = ["train.epochs=20", "train.batch=8", "train.validate_every=20", "model.dropout=0"]
        tritemp.train(folder / "cache", folder / "run", overrides=recipe)
        yield folder


def test_a_trained_model_reads_the_motion_cue_and_the_view_6_cue(room):
    assert tritemp.evaluate(room / "run").f1[["Shaking", "Holding", "Heating", "Facing"]].min() > 0.9
    network = tritemp.load_network(room / "run")
    _, clips, targets = torch.utils.data.default_collate(list(tritemp.SceneDataset(room / "cache", "test")))

    def accuracies(views):
        with torch.no_grad():
            right = network(clips._replace(views=views)).predicates.argmax(dim=-1) == targets.predicates
        return right[:, 0, 1].float().mean(), right[:, 1, 0].float().mean()

    motion, light = accuracies(clips.views[:, [2, 2, 2]])
    assert motion < 0.7 and light > 0.9, "without the past"
    motion, light = accuracies(torch.stack([clips.views[:, :, 0], clips.views[:1, :, 1].expand(50, -1, -1, -1, -1)], 2))
    assert motion > 0.9 and light < 0.7, "with one picture for all of view 6"


def test_named_takes_without_clouds_calibration_or_staff_go_through_every_command(room):
    data, cache, run = room / "data", room / "cache", room / "run"
    assert "No problems" in cli("check", "--data", data, "--cache", cache, "--config", TINY, *sets(*ROOM))
    assert Cache(cache).frame(ScanId("monday", 3), 1).shape == (64, 128, 3)
    assert "Takes [12, friday_1]" in cli("report", "--run", run)
    assert "takes [7, 'day_2', 'monday']" in cli("report", "--run", run, "--split", "train", "--out", "seen")
    cli("export", "--run", run, "--out", "model")
    cli("predict", "--run", "model", "--data", data)
    raw, cached = (
        json.loads(path.read_text())
        for path in (Path("predictions/predictions.json"), run / "predictions/test/predictions.json")
    )
    assert cached.items() <= raw.items() and len(cached["friday_1_000039_2"]) == 2
    assert Path("predictions/events_of_Tür 1.csv").exists()
    cli("report", "--predictions", run / "predictions/test/predictions.json", "--cache", cache, "--match", "boxes")
    assert Path("report/per_predicate.csv").read_text() == (run / "report/per_predicate.csv").read_text()
    cli("show", "--run", run, "--scene", "Tür 1_000004")
    scan = json.loads(cli("show", "--cache", cache, "--scene", "friday_1_000004", "--json"))
    assert scan["entities"]["lamp"] == [108, 8, 124, 40] and scan["bounds_m"] is None


def test_a_box_that_is_not_drawn_in_a_view_is_unknown_there(room):
    _, arrays = next(Cache(room / "cache").targets("train", 6))
    assert arrays.box_unknown.tolist() == [True, False] and arrays.boxes[1].tolist() == [0.3125, 0.125, 0.6875, 0.875]


def test_a_stream_without_a_cloud_needs_no_calibration_but_the_right_shape(room):
    predictor = tritemp.Predictor(room / "run")
    photos = {view: room / f"data/friday_1-{view}-0.png" for view in (1, 6)}
    assert ("arm", "Holding", "lamp") in predictor.push(photos).relations
    with pytest.raises(InputError, match="aspect"):
        predictor.push(photos | {6: np.zeros((128, 64, 3), np.uint8)})


def test_what_the_room_lacks_is_named(room, run):
    assert "model.point_temp.enabled=false" in refusal(
        "train", "--cache", room / "cache", "--config", TINY, *sets(*ROOM[:-1])
    )
    assert "reads point clouds" in refusal("predict", "--run", run, "--data", room / "data")
    assert "its width is 2 times its height" in refusal(*prepare(room / "data"))
    assert "Leave --labels out" in refusal(*prepare(room / "data", "--labels", room))


def test_a_model_of_the_simulated_room_can_be_fine_tuned_here(room, run, capsys):
    tritemp.train(room / "cache", "tuned", max_steps=1, init_from=run)
    assert "the entities arm, lamp; the predicates Shaking, Heating, Facing, from their text" in capsys.readouterr().err


@pytest.mark.parametrize("take", [4, "001_PKA", "day_2", "rec_20240101", "a b_000001"])
def test_a_scans_name_reads_back_with_or_without_its_split(take):
    scan = ScanId(take, 31)
    assert ScanId.parse(str(scan)) == ScanId.parse(f"{scan}_2") == scan
