import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import TINY, cli, edit_json, refusal, take_folder

import tritemp
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.compute.transfer import tensors_in
from tritemp.pipeline.core.errors import InputError, Problems
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.predict.inference import Inference
from tritemp.pipeline.predict.runner import Runner
from tritemp.pipeline.report.evaluate import evaluate_run
from tritemp.pipeline.runs.saved import open_cache, open_model
from tritemp.pipeline.sources.dataset import open_dataset


def read(folder):
    with h5py.File(folder / "predictions.h5") as file:
        return json.loads((folder / "predictions.json").read_text()), file["scores"][:], file["boxes"][:]


@pytest.fixture
def expected(run, tmp_path):
    cli("predict", "--run", run, "--split", "test", "--out", "expected")
    assert sum(map(len, read(tmp_path / "expected")[0].values())) > 100
    return read(tmp_path / "expected")


@pytest.fixture
def unlabelled(own_data):
    """The test take as it is handed out: no poses, no instance labels, and only the dummy label file."""
    for folder in take_folder(own_data, 1), take_folder(own_data, 4), take_folder(own_data, 2) / "annotations":
        shutil.rmtree(folder)
    shutil.rmtree(own_data / "instance_labels")
    (own_data / "labels/relationships_test.json").unlink()
    dummy = {"scans": [{"take_idx": 2, "scan": f"{scan:06d}"} for scan in range(20)]}
    (own_data / "labels/relationships_test_dummy.json").write_text(json.dumps(dummy))
    return own_data


@pytest.fixture
def scans(data):
    return open_dataset(data, Problems()).takes[2]


def push(predictor, scan, **options):
    return predictor.push(
        {view: path.read_bytes() for view, path in scan.photos.items()}, *scan.cloud.read(), **options
    )


def test_predictions_are_identical_when_the_labels_are_taken_away(run, expected, unlabelled, tmp_path):
    cli("prepare", "--data", unlabelled, "--config", TINY, "--workers", 1)
    cli("predict", "--run", run, "--cache", "cache", "--out", "blind")
    graphs, scores, boxes = read(tmp_path / "blind")
    assert list(graphs) == [f"2_{scan:06d}_2" for scan in range(20)] and graphs == expected[0]
    assert np.array_equal(scores, expected[1]) and np.array_equal(boxes, expected[2], equal_nan=True)
    assert "no labels for the test split" in refusal("report", "--run", run, "--cache", "cache")


def test_an_export_predicts_raw_recordings_as_the_run_predicts_its_cache(run, cache, expected, unlabelled, tmp_path):
    cli("export", "--run", run, "--out", "model")
    assert all(str(cache.parents[1]).encode() not in path.read_bytes() for path in (tmp_path / "model").iterdir())
    card = (tmp_path / "model/README.md").read_text()
    assert "simulated room" in card and "research use only" in card and "| test | 20 | boxes |" in card
    cli("predict", "--run", "model", "--data", unlabelled)
    graphs, scores, _ = read(tmp_path / "predictions")
    assert graphs == expected[0] and np.allclose(scores, expected[1], atol=1e-3)
    assert pd.read_csv("predictions/events_take2.csv").eval("end_s - start_s").sum() == sum(map(len, graphs.values()))
    assert "exported model" in refusal("predict", "--run", "model", "--split", "test")


def test_a_stream_equals_batch_prediction_and_encodes_each_frame_once(run, scans):
    predictor, frames = tritemp.Predictor(run, scans[0].cameras), []
    predictor.inference.backbone.register_forward_hook(lambda _, inputs, __: frames.append(len(inputs[0])))
    streamed = [push(predictor, scan, time_s=scan.id.number) for scan in scans]
    model = open_model(run)
    for ours, batch in zip(streamed, evaluate_run(model, open_cache(model)).predicted.values(), strict=True):
        assert ours.relations == batch.relations and ours.scores == pytest.approx(batch.scores, abs=1e-3)
        assert ours.entities["instrument_table"] == pytest.approx(batch.entities["instrument_table"], abs=1e-4)
    assert sum(frames) == 2 * len(scans) and len(predictor._tracker.recent) == 3
    assert {tensor.shape[1] for tensor in tensors_in(predictor._window.past)} == {2}


def test_a_gap_in_time_starts_afresh_and_a_refused_scan_changes_nothing(run, scans):
    def after(*times):
        predictor = tritemp.Predictor(run, scans[0].cameras)
        for index, time_s in times:
            with pytest.raises(InputError, match="uint8 colours"):
                predictor.push(scans[0].photos, np.zeros((5, 3)), np.zeros((5, 3)), time_s=99)
            graph = push(predictor, scans[index], time_s=time_s)
        return graph

    assert after((2, 2), (9, 9)) == after((2, 20), (9, 9)) == after((9, 9)) != after((2, 8), (9, 9))


def test_bad_recordings_are_all_named_before_predicting(run, unlabelled):
    bad = sorted(unlabelled.glob("*/colorimage/*"))[-2:]
    for path in bad:
        path.write_bytes(b"")
    message = refusal("predict", "--run", run, "--data", unlabelled)
    assert all(path.name in message for path in bad)


def test_stored_predictions_are_not_served_for_newer_weights(cache, tmp_path):
    scores = []
    for step in 1, 2:
        cli("train", "--cache", cache, "--run", "run", "--max-steps", step)
        cli("predict", "--run", "run", "--split", "val")
        scores.append(read(tmp_path / "run/predictions/val")[1])
    assert not np.array_equal(*scores)


def test_an_edited_decoding_is_obeyed_and_a_misspelt_one_refused(run, expected, tmp_path):
    path = shutil.copytree(run, tmp_path / "run") / "decoding.json"
    edit_json(path, lambda decoding: decoding.update(possible=[["Patient", "LyingOn", "operating_table"]]))
    cli("predict", "--run", "run", "--out", "out")
    assert {row[1] for rows in read(tmp_path / "out")[0].values() for row in rows} == {"LyingOn"}
    edit_json(path, lambda decoding: decoding.update(thresholds={"Sawwing": 0.3}))
    assert "does not know 'Sawwing'" in refusal("predict", "--run", "run")


def test_show_draws_a_runs_errors_in_red(run):
    cli("show", "--run", run, "--scene", "2_000009", "--out", "scene.png")
    picture = np.asarray(Image.open("scene.png"))
    true, predicted = ((picture[480:, left : left + 640] == (214, 39, 40)).all(axis=2).any() for left in (640, 1280))
    assert predicted and not true


def test_scores_do_not_depend_on_where_a_chunk_ends(run, cache, monkeypatch):
    runner, opened = Runner(open_model(run)), Cache(cache)
    whole = runner.predict_scans(opened, opened.scans("val"))
    monkeypatch.setattr("tritemp.pipeline.predict.chunks.CHUNK_SCANS", 3)
    cut = runner.predict_scans(opened, opened.scans("val"))
    assert list(cut) == list(whole) and not np.allclose(
        whole[ScanId(4, 9)].scores, whole[ScanId(4, 10)].scores, atol=1e-2
    )
    assert all(np.allclose(cut[scan].scores, whole[scan].scores, atol=1e-3) for scan in whole)


def test_show_predicts_its_own_scan_and_no_more_and_later_agrees_with_the_stored_predictions(run, monkeypatch):
    shutil.copytree(run, "run", ignore=shutil.ignore_patterns("predictions", "report", "decoding*"))
    before, windows, score_frames = sorted(Path("run").rglob("*")), [], Inference.score_frames

    def counted(*arguments):
        scores = score_frames(*arguments)
        windows.append(len(scores.presence))
        return scores

    monkeypatch.setattr(Inference, "score_frames", counted)
    command = "show", "--run", "run", "--scene", "2_000009", "--json"
    assert json.loads(cli(*command))["predicted"]["relations"]
    assert windows == [1] and sorted(Path("run").rglob("*")) == before
    Path("run/decoding.json").write_text('{"smoothing": 0.6}')
    cli("predict", "--run", "run")
    assert json.loads(cli(*command))["predicted"]["relations"] == read(Path("run/predictions/test"))[0]["2_000009_2"]
    assert windows == [1, 20]
