"""Roles, phases, actions and their files."""

import json
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import f1_score
from support import REAL_LABELS, SHARED, cli, edit_json, keep_takes, needs_real_files, prepare, refusal, take_folder

import tritemp
from tritemp.pipeline.answers.learnt import Learnt, learn
from tritemp.pipeline.answers.looks import looks_of
from tritemp.pipeline.answers.roles import learn_roles
from tritemp.pipeline.answers.story import Story
from tritemp.pipeline.answers.takes import by_take
from tritemp.pipeline.answers.tracking import follow, without_doubles
from tritemp.pipeline.core.graphs import Annotations, Relation, SceneGraph
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.core.timing import Timeline
from tritemp.pipeline.sources.layouts.four_d_or.labels import require_labels

STAFF = ["head_surgeon", "assistant_surgeon", "circulating_nurse", "anaesthetist"]


def save_take(labels, take, keep=lambda scan, relation: True, scans=1000):
    graphs = require_labels(labels, load_manifest()).graphs
    own = {scan: graph for scan, graph in graphs.items() if scan.take == take and scan.number < scans}
    Path("p.json").write_text(
        json.dumps({str(s): [r for r in g.relations if keep(s.number, r)] for s, g in own.items()})
    )
    return "p.json"


def by_scan(path):
    return [name for name, (first, last) in json.loads(Path(path).read_text()).items() for _ in range(first, last + 1)]


@needs_real_files
@pytest.mark.parametrize("take", [4, 8])
def test_one_real_take_teaches_the_roles_and_phases_of_the_other(take):
    rng = random.Random(7)
    file = save_take(REAL_LABELS, take, lambda *_: rng.random() > 0.1)
    result = tritemp.summary("out", predictions=file, labels=REAL_LABELS.parent, match="names")
    roles = json.loads(Path("out/roles.json").read_text())
    samples = [
        (role.replace("-", "_"), roles[f"{take}_{record['scan']}"].get(name, "none"))
        for record in json.loads(REAL_LABELS.read_text())["scans"]
        for name, role in record["human_idx_to_name"].items()
        if record["take_idx"] == take and name in record["objects"].values()
    ]
    phases = [by_scan(f"{folder}/phase_to_frames_{take}.json") for folder in (SHARED / "labels", "out")]
    scores = result.scores.set_index(["task", "label"])
    assert scores.f1["roles", "macro_staff"] == pytest.approx(f1_score(*zip(*samples), labels=STAFF, average="macro"))
    assert scores.f1["phases", "macro"] == pytest.approx(f1_score(*phases, average="macro"))
    assert (
        scores.f1["roles", "macro_staff"] > 0.85
        and scores.f1["phases", "macro"] > 0.93 > scores.clock_f1["phases", "macro"]
    )
    assert f"learnt from takes {12 - take}." in result.text


@needs_real_files
def test_a_missed_event_or_an_early_end_does_not_lose_the_other_phases():
    true = by_scan(SHARED / "labels/phase_to_frames_8.json")
    for file in (
        (lambda: save_take(REAL_LABELS, 8, lambda _, r: r.predicate != "Cutting")),
        (lambda: save_take(REAL_LABELS, 8, scans=350)),
    ):
        cli("summary", "--predictions", file(), "--labels", REAL_LABELS)
        found = by_scan("summary/phase_to_frames_8.json")
        assert found[-1] == true[len(found) - 1] and sum(map(str.__eq__, found, true)) > 0.93 * len(found)


@needs_real_files
def test_a_patient_who_is_numbered_among_the_staff_is_found():
    file = Path(save_take(REAL_LABELS, 4))
    named = tritemp.summary("named", predictions=file, labels=REAL_LABELS)
    file.write_text(file.read_text().replace("Patient", "human_7"))
    assert tritemp.summary("numbered", predictions=file, labels=REAL_LABELS).actions.equals(named.actions)
    assert "never names Patient" in tritemp.summary("untaught", predictions=file).text


def test_fragments_are_joined_and_no_second_counts_twice():
    doing = dict(enumerate("SS.SSDSS..SS.....DDD.S")) | {40: "."}
    names = {"S": "Sawing", "D": "Drilling"}
    rows = {
        f"4_{at:06d}": [[f"human_{at % 3}", names[own], "Patient"]] if own in names else [] for at, own in doing.items()
    }
    Path("p.json").write_text(json.dumps(rows))
    result = tritemp.summary("out", predictions="p.json")
    assert result.actions[["subject", "predicate", "start_s", "end_s", "total_s"]].values.tolist() == [
        ["person 1", "Sawing", 0, 12, 13],
        ["person 1", "Drilling", 17, 20, 3],
        ["person 1", "Sawing", 21, 22, 13],
    ]
    assert "18 scans of take 4 have no prediction" in result.text
    assert "No phases have been learnt" in result.text and not Path("out/roles.json").exists()


def test_a_false_start_goes_to_the_action_that_follows_unless_the_labels_show_it_as_brief():
    def take(doing):
        names = {"S": "Sawing", "D": "Drilling", "T": "Touching"}
        relations = [(Relation("human_0", names[own], "Patient"),) if own in names else () for own in doing]
        graphs = {
            ScanId(1, at): SceneGraph({"human_0": None, "Patient": None}, own) for at, own in enumerate(relations)
        }
        return by_take(graphs, Timeline(1.0), Annotations(phases=dict.fromkeys(graphs, "work")))[0]

    def told(doing, learnt):
        story = Story.of(take(doing), learnt, load_manifest(), Timeline(1.0), None)
        return [(action.predicate[0], action.start_s, action.end_s) for action in story.actions]

    learnt = learn([take("TSSSS.DDDD.TTTT")])
    assert told("DDSSSS...TDDD", learnt) == [("S", 0, 6), ("T", 9, 10), ("D", 10, 13)]
    assert [len(told(doing, learnt)) for doing in ("DDDSSSS", "DDSS", "D.SSSS", "SSSSD")] == [2] * 4
    assert told("DSDSSSS", learnt) == told("SDDSSSS", learnt) == [("S", 0, 7)]
    assert len(told("DDSSSS", Learnt())) == 2


def test_people_are_followed_through_a_loss_and_a_double_is_left_out():
    left, right = (0.1, 0.1, 0.2, 0.5), (0.6, 0.1, 0.7, 0.5)
    both = [{"human_0": left, "human_1": right}] * 6
    scans = [*both, *[{"human_0": right}] * 5, {"human_0": right, "human_1": left, "human_2": right}, *both]
    graphs = [SceneGraph(boxes, (Relation("human_2", "Holding", "instrument"),) * (len(boxes) == 3)) for boxes in scans]
    cleaned = without_doubles(graphs, range(len(graphs)))
    tracks = follow(cleaned, range(len(graphs)))
    assert {(graph.entities[name], track) for graph, own in zip(cleaned, tracks) for name, track in own.items()} == {
        (left, 0),
        (right, 1),
    }


@pytest.mark.parametrize("nurse_is_in_front", [False, True])
def test_people_who_do_the_same_are_told_apart_by_their_colours_also_one_behind_the_other(nurse_is_in_front):
    clothes = {"nurse": (40, 90, 150), "surgeon": (40, 130, 90)}
    apart = [(0.1, 0.1, 0.3, 0.6), (0.7, 0.1, 0.9, 0.6)]
    together = [(0.4, 0.3, 0.6, 0.9), (0.45, 0.35, 0.65, 0.95)][:: -1 if nurse_is_in_front else 1]
    graphs, photos = {}, {}
    for at in range(26):
        boxes, actions = (apart, ["Holding", "Sawing"]) if at < 20 else (together, ["Touching"] * 2)
        relations = tuple(Relation(f"human_{who}", action, "Patient") for who, action in enumerate(actions))
        graphs[ScanId(1, at)] = SceneGraph({"Patient": None, "human_0": boxes[0], "human_1": boxes[1]}, relations)
        photo = Image.new("RGB", (200, 200), "grey")
        for box, colour in sorted(zip(boxes, clothes.values()), key=lambda own: own[0][3]):
            photo.paste(colour, [round(200 * side) for side in box])
        photos[ScanId(1, at)] = np.asarray(photo)
    roles = {"human_0": "nurse", "human_1": "surgeon"}
    (take,) = by_take(graphs, Timeline(1.0), Annotations(dict.fromkeys(graphs, roles)))
    casts = learn_roles([take]).assign(take, looks_of(take, lambda scans: map(photos.get, scans)))
    assert {(name, person.role) for cast in casts for name, person in cast.items()} == {*roles.items()}
    assert not looks_of(take, lambda scans: [np.full((9, 9, 3), 114, np.uint8)] * len(scans))


def test_an_export_tells_of_new_recordings_what_its_run_tells_of_their_cache(run, cache, own_data, caplog):
    cli("export", "--run", run, "--out", "model")
    said = cli("summary", "--run", "model", "--cache", cache, "--split", "test", "--out", "cached")
    assert "learnt from takes 1, 4." in said and "clock_f1" in said and "Simulated" in said
    shutil.rmtree(own_data / "labels")
    cli("summary", "--run", "model", "--data", own_data, "--out", "raw")
    of_file = "summary", "--run", "model", "--predictions", "raw/predictions/predictions.json", "--out", "file"
    assert "Without photos" in cli(*of_file) and "Without photos" not in said + cli(*of_file, "--data", own_data)
    assert "such as raw/predictions/predictions.json" in refusal("summary", "--predictions", "raw/predictions")
    cli("simulate", "other", "--take", 2, "--scans", 2, "--width", 64, "--seed", 5, "--workers", 1)
    assert "takes [2] were made from other files than other has" in cli(*of_file[:-1], "wrong", "--data", "other")
    assert "other files" not in cli(*of_file[:-1], "of-cache", "--cache", cache)
    video = "show", "--predictions", "raw/predictions/predictions.json", "--take", 2, "--out", "take.mp4", "--scans"
    for cloud in sorted(take_folder(own_data, 2).glob("pcds/*"))[5:]:
        cloud.unlink()
    assert "other files" not in cli(*of_file, "--data", own_data)
    for data in own_data, "other":
        cli(*video, "0-1", "--data", data)
        assert ("other files" in caplog.text) == (data == "other")
    for photo in sorted(take_folder(own_data, 2).glob("colorimage/camera01*"))[5:13]:
        photo.unlink()
    assert "--allow-missing" in refusal(*video, "-15", "--data", own_data)
    assert "--allow-missing" in refusal(*of_file, "--data", own_data)
    assert "Without photos" not in cli(*of_file[:-1], "gaps", "--data", own_data, "--allow-missing")
    said = cli("summary", "--run", "model", "--data", keep_takes(own_data, 2), "--allow-missing", "--out", "blind")
    assert "In 5 scans of take 2 nothing was found" in said
    with h5py.File(shutil.copytree("raw/predictions", "odd") + "/predictions.h5", "r+") as file:
        file["boxes"][3] = np.inf
    assert "not fractions of the photo" in cli("summary", "--predictions", "odd/predictions.json", "--out", "odd-out")
    cli("summary", "--run", run, "--out", "own")
    assert len({Path(f"{name}/phase_to_frames_2.json").read_text() for name in ("cached", "raw", "file", "own")}) == 1
    assert Path("raw/actions.csv").read_text() == Path("file/actions.csv").read_text()
    assert "Not held out" in Path("raw/summary_1.html").read_text()
    assert "learnt from takes 1." in cli("summary", "--run", run, "--split", "val", "--out", "own")
    again = "summary", "--run", "model", "--out", "raw"
    assert "is older" not in cli(*again, "--predictions", "raw/predictions/predictions.json")
    assert "is older" in cli(*again, "--cache", cache) and Path("raw/predictions/predictions.json").exists()


def test_a_file_is_scored_on_a_cache_without_frames_and_cautions_on_one_of_other_recordings(run, own_cache, caplog):
    cli("predict", "--run", run, "--split", "test", "--out", "ours")
    report = "report", "--predictions", "ours/predictions.json", "--cache"
    cli("simulate", "other", "--take", 2, "--scans", 2, "--width", 64, "--seed", 5, "--workers", 1)
    cli(*prepare("other", cache="others"))
    assert "takes [2] were made from other files" in cli(*report, "others", "--out", "wrong")
    assert "other files" in cli("summary", *report[1:], "others", "--out", "told")
    cli("show", *report[1:], "others", "--take", 2, "--out", "take.mp4")
    assert "other files" in caplog.text
    shutil.rmtree(own_cache / "frames_1")
    assert "other files" not in cli("compare", "ours/predictions.json", "--cache", own_cache)
    assert "its frames are missing" in refusal("summary", *report[1:], own_cache)


def test_phases_that_overlap_are_refused(own_data):
    edit_json(own_data / "labels/phase_to_frames_1.json", lambda phases: phases.update(extra=[3, 4]))
    assert "scan 3 is in both" in refusal(*prepare(own_data))


def test_a_room_of_ones_own_has_phases_as_intervals_and_names_that_stay_text():
    cli("simulate", "room", "--layout", "plain", "--scans", 16, "--width", 64, "--take", 1, "--take", 2, "--workers", 1)
    typed = "Rest;0;0:04\n<b>Work;4;12\nrest ;12;16\nTotal;16;32", "REST;0;4\n<b>work;4;12\nRest;12;16"
    for take, phases in enumerate(typed, start=1):
        Path(f"room/take0{take}/phases.csv").write_text(f"Phase;Start;End\n{phases}\n")
    cli(*prepare("room"))
    rows = pd.read_csv("room/take02/labels.csv").dropna()
    found = {
        f"take02_{at:06d}": rows[(rows.start_s <= at) & (at < rows.end_s)].iloc[:, :3].values.tolist()
        for at in range(16)
    }
    Path("p.json").write_text(json.dumps(found))
    result = tritemp.summary("out", predictions="p.json", cache="cache")
    phases = json.loads(Path("out/phase_to_frames_take02.json").read_text())
    assert list(phases) == ["Rest", "<b>Work"] and len(phases["Rest"]) == 2 and result.scores.f1.min() > 0.7
    assert "<b>" not in Path("out/summary_take02.html").read_text() and "head-surgeon" in {*result.actions.subject}
    Path("room/take01/phases.csv").write_text("phase,start,end\nRest,0,5\nWork,4,12\n")
    assert "rows 2 and 3: two phases overlap at 4 s" in refusal(*prepare("room"))
