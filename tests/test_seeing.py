"""The video, the list of errors and the pictures."""

import json
from pathlib import Path

import av
import numpy as np
import pandas as pd
from support import cli, keep_takes, refusal

import tritemp
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.report.drawing import draw_view, tag
from tritemp.pipeline.report.footage import Excerpt, from_cache, from_recordings
from tritemp.pipeline.runs.saved import open_model


def frames(path):
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        return [frame.to_ndarray(format="rgb24").astype(int) for frame in container.decode(video=0)]


def test_a_video_has_a_frame_for_each_scan_and_never_replaces_another_file(run, cache):
    cli("show", "--run", run, "--take", 2, "--scans", "8-11", "--out", "a.mp4")
    content = Path("a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat") and len(frames("a.mp4")) == 4
    cli("show", "--cache", cache, "--take", 2, "--scans", "18-", "--out", "a.mp4")
    assert len(frames("a.mp4")) == 2
    Path("mine.mp4").write_bytes(content.replace(b"Drawn by", b"Shot by "))
    assert "would be lost" in refusal("show", "--cache", cache, "--take", 2, "--out", "mine.mp4")
    assert "has scans 0 to 19" in refusal("show", "--cache", cache, "--take", 2, "--scans", "30-40")
    assert "Its takes are 1, 2, 4" in refusal("show", "--cache", cache, "--take", 3)


def test_a_range_has_the_graphs_and_names_of_the_prediction_file(run, cache, own_data):
    cli("predict", "--run", run, "--data", keep_takes(own_data, 2))
    file, model, excerpt = Path("predictions/predictions.json"), open_model(run), Excerpt("2", "9-12")
    written = json.loads(file.read_text())
    raw = from_recordings(own_data, excerpt, model, None, None, False)
    for footage in raw, from_cache(Cache(cache), excerpt, None, file):
        shown = [list(map(list, footage.predicted[scan].relations)) for scan in footage.scans]
        assert shown == [written[f"2_{scan:06d}_2"] for scan in range(9, 13)] and any(shown)
    assert all(raw.frame(raw.scans[0], view).shape == (144, 192, 3) for view in raw.views)
    cli("show", "--take", 2, "--data", own_data, "--predictions", file, "--scans", "9-10")
    assert len(frames("take_2.mp4")) == 2


def test_errors_are_the_wrong_pairs_of_the_table_and_the_worst_predicate_has_its_scenes(run):
    table = tritemp.evaluate(run, out="report")
    errors, predicates = pd.read_csv("report/errors.csv"), table.index[:14]
    missed = (table.support * (1 - table.recall)).round()[predicates]
    assert errors.truth.value_counts().reindex(predicates, fill_value=0).tolist() == missed.tolist()
    assert (errors.score.isna() == (errors.prediction == "none")).all() and errors.score.notna().any()
    worst = table[table.support > 0].f1[:-3].sort_index().idxmin()
    page = Path("report/report.html").read_text()
    assert f"<h3>{worst}, F1" in page and "True: Patient → operating_table" in page and ">0:10</text>" in page


def test_the_tags_of_boxes_in_one_place_do_not_hide_each_other():
    boxes = {f"person {number}": (0.3, 0.0, 0.4, 0.5) for number in range(6)}
    picture = np.asarray(
        draw_view(np.zeros((48, 64, 3), np.uint8), boxes, None, "", colours=dict.fromkeys(boxes, "#000"))
    )
    ink = sum((np.asarray(tag(name, "white", "#000", 13))[..., 0] > 127).sum() for name in boxes)
    assert (picture[:400, :, 0] > 127).sum() == ink


def test_compare_names_its_rows_and_marks_the_best(run, data):
    cli("predict", "--run", run, "--split", "test", "--out", "ours")
    Path("none.json").write_text('{"2_000000": []}')
    words = "compare", "none.json", "ours/predictions.json", "--labels", data / "labels", "--name", "Nothing_1"
    assert "each of the 2 rows" in refusal(*words)
    said = cli(*words, "--name", "Ours", "--per-predicate")
    table, latex = pd.read_csv("comparison/compare.csv"), Path("comparison/compare.tex").read_text()
    assert table.method[table.best].tolist() == ["Ours"] and "f1_Sawing" in said and "without none" in said
    assert f"\\textbf{{{table.macro_14[1]:.3f}}}" in latex and r"Nothing\_1 &" in latex and "{Sawing}" in latex
