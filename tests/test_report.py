import itertools
import json
import random
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT, cli, refusal

from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.simulate.script import write_script
from tritemp.pipeline.sources.layouts.four_d_or.labels import label_record, require_labels

MANIFEST = load_manifest()


@pytest.fixture
def labels(data):
    return data / "labels" / "relationships_validation.json"


@pytest.fixture
def perfect(labels):
    return {
        f"{s}_1": [list(r) for r in graph.relations] for s, graph in require_labels(labels, MANIFEST).graphs.items()
    }


def scoring(predictions, labels, name="p.json", encoding="utf-8"):
    with open(name, "w", encoding=encoding, newline="\r\n") as file:  # noqa: PTH123
        json.dump(predictions, file, indent=1)
    return "report", "--predictions", name, "--labels", labels, "--out", "out"


def table():
    return pd.read_csv("out/per_predicate.csv", index_col=0)


def test_a_runs_report_has_the_fixed_table_and_a_page_that_needs_nothing_else(run, llava_med):
    output = cli("report", "--run", run)
    csv, page = pd.read_csv(run / "report" / "per_predicate.csv"), (run / "report" / "report.html").read_text()
    assert list(csv.columns[:5]) == ["predicate", "precision", "recall", "f1", "support"]
    assert csv.predicate.tolist() == [*MANIFEST.predicates, "none", "macro_14", "macro_15"]
    assert csv.f1[15] == pytest.approx(csv.f1[:14].mean()) and csv.f1[16] == pytest.approx(csv.f1[:15].mean())
    assert csv.set_index("predicate").f1["LyingOn"] > 0.8 and f"{csv.f1[15]:.3f}" in output
    for text in output, page:
        for fact in (
            "Simulated data",
            "matched by boxes",
            "Matched by best",
            "most frequent",
            str(llava_med),
            "Takes [2]",
        ):
            assert fact in text
        assert "Not held out" not in text and "too few events" in text
    for section in "Confusion", "Timelines", "Training", "Detector recall", "Worst scenes", "data:image/jpeg":
        assert section in page
    assert not re.search(r"""(src|href)="(?!data:)|<script|url\(""", page) and "LABRAD" not in page


@pytest.mark.parametrize(("split", "caution"), [("val", "the decoding fitted"), ("train", "was trained on")])
def test_a_figure_from_a_split_that_was_fitted_to_says_so(run, split, caution, data):
    assert caution in cli("report", "--run", run, "--split", split, "--out", "out")
    assert caution in cli(
        "report", "--predictions", run / "predictions" / split / "predictions.json", "--labels", data / "labels"
    )


def test_a_runs_prediction_file_scores_as_the_run_does(run, cache, tmp_path):
    cli("report", "--run", run, "--split", "val", "--out", "a")
    cli(
        "report",
        "--predictions",
        run / "predictions/val/predictions.json",
        "--cache",
        cache,
        "--match",
        "boxes",
        "--out",
        "b",
    )
    assert (tmp_path / "a/per_predicate.csv").read_text() == (tmp_path / "b/per_predicate.csv").read_text()


def test_a_file_cannot_choose_the_rule_that_passes_over_surplus_people(run, cache):
    cli("predict", "--run", run, "--out", "own")
    command = "report", "--predictions", "own/predictions.json", "--cache", cache
    assert "People matched by best" in (output := cli(*command)) and "by boxes" not in output
    assert "guessing can pay" in cli(*command, "--match", "boxes")
    assert "matched by best" in cli("compare", run, "own/predictions.json")


def test_a_scan_that_is_labelled_as_empty_is_scored(perfect, labels, tmp_path):
    records = json.loads(labels.read_text())
    records["scans"][9] |= {"objects": {}, "relationships": []}
    (tmp_path / "labels.json").write_text(json.dumps(records))
    assert "20 scans" in cli(*scoring(perfect, "labels.json")) and table().precision["CloseTo"] < 1


def test_scoring_a_file_and_the_help_import_nothing_heavy(perfect, labels):
    for words, banned in (scoring(perfect, labels), "torch open3d dask"), (["--help"], "torch numpy pandas pydantic"):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "tritemp", *words], capture_output=True, text=True
        )
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and "typer" in imported and not imported & set(banned.split())


def test_the_work_of_a_report_grows_no_faster_than_the_number_of_takes(labels, tmp_path):
    def lines_run(takes):
        record, lines = json.loads(labels.read_text())["scans"][0], itertools.count()
        scans = [record | {"take_idx": take, "scan": scan} for take in range(takes) for scan in range(2)]
        (tmp_path / "labels.json").write_text(json.dumps({"scans": scans}))
        command = scoring({f"{scan['take_idx']}_{scan['scan']}": [] for scan in scans}, "labels.json")

        def count_line(*_):
            next(lines)
            return count_line

        sys.settrace(lambda frame, *_: count_line if "tritemp" in frame.f_globals.get("__name__", "") else None)
        try:
            cli(*command)
        finally:
            sys.settrace(None)
        return next(lines)

    lines_run(1)  # Imports run once.
    assert lines_run(200) < 10 * lines_run(20)


def test_the_order_encoding_and_keys_of_a_file_do_not_matter(perfect, labels):
    rng = random.Random(0)
    noisy = {key: [row for row in rows if rng.random() < 0.7] for key, rows in perfect.items()}
    cli(*scoring(noisy, labels))
    expected = table()
    other = {key[:-2]: rng.sample(rows, len(rows)) + rows[:1] for key, rows in reversed(noisy.items())}
    cli(*scoring(other, labels, encoding="utf-8-sig"))
    assert table().equals(expected) and 0.5 < expected.f1["CloseTo"] < 1


def test_missing_scans_are_named_and_count_as_misses(perfect, labels):
    del perfect["4_000009_1"]
    assert "1 of 20 labelled scans are missing from the predictions (4_000009)" in cli(*scoring(perfect, labels))
    assert table().recall["CloseTo"] < 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["human_0", "Sawwing", "Patient"]], "scan 4_000003_1: unknown predicate 'Sawwing'. Did you mean 'Sawing'?"),
        ([["human_0", "Sawing", "patient"]], "unknown entity 'patient'"),
        ([["human_0", "Sawing", "Patient"], ["human_0", "Cutting", "Patient"]], "two predicates for the pair"),
        ([["human_0", "Sawing"]], "4_000003_1"),
        ([[f"human_{n}", "Sawing", "Patient"] for n in range(99)], "limit of 64"),
    ],
)
def test_a_fault_in_a_prediction_file_is_named(perfect, labels, rows, message):
    assert message in refusal(*scoring(perfect | {"4_000003_1": rows}, labels))


def test_files_that_cannot_be_scored_together_say_why(perfect, labels, data, tmp_path):
    (tmp_path / "dummy.json").write_text(json.dumps({"scans": [{"take_idx": 4, "scan": "000000"}]}))
    assert "holds no labels" in refusal(*scoring(perfect, "dummy.json"))
    assert "its takes are [4]" in refusal(*scoring(perfect, data / "labels/relationships_test.json"))
    assert "listed twice" in refusal(*scoring(perfect | {"4_000009": []}, labels))
    assert "swapped" in refusal("report", "--predictions", labels, "--labels", "p.json")


@pytest.mark.parametrize("simulated", [False, True])
def test_the_papers_table_stands_only_beside_the_whole_real_test_split(tmp_path, simulated):
    cues = {
        ScanId(t, i): cue
        for t in (2, 6)
        for i, cue in enumerate(write_script(MANIFEST.scans[t], np.random.default_rng(t)))
    }
    records = [label_record(scan, cue.graph, cue.roles, MANIFEST) for scan, cue in cues.items()]
    (tmp_path / "labels.json").write_text(json.dumps({"scans": records, "simulated": simulated}))
    cli(*scoring({str(scan): cue.graph.relations for scan, cue in cues.items()}, "labels.json"))
    assert ("LABRAD-OR" in (tmp_path / "out/report.html").read_text()) != simulated
    assert table().f1["macro_14"] == 1 and set(pd.read_csv("out/per_take.csv")["take"]) == {2, 6}


def test_the_published_means_are_those_of_the_published_predicates():
    published = pd.read_csv(ROOT / "data_manifests" / "published" / "4d-or.csv", index_col=0, comment="#")
    assert published[:14].mean().round(3).tolist() == published.loc["macro_14"].tolist() == [0.733, 0.871, 0.903]


def test_users_names_stay_text_in_html_csv_and_latex(perfect, labels, tmp_path):
    name = "=<b>x"
    manifest = (ROOT / "data_manifests" / "4d-or.toml").read_text().replace("CloseTo", f'"{name}"')
    (tmp_path / "manifest.toml").write_text(manifest)
    (tmp_path / "labels.json").write_text(labels.read_text().replace("CloseTo", name))
    predictions, file = json.loads(json.dumps(perfect).replace("CloseTo", name)), r"@<i>\input{x}_5%&.json"
    cli(*scoring(predictions, "labels.json", file), "--manifest", "manifest.toml")
    page = (tmp_path / "out/report.html").read_text()
    assert "<b>x" not in page and "<i>" not in page and "=&lt;b&gt;x" in page and f"'{name}" in table().index
    cli("compare", file, "--labels", "labels.json", "--manifest", "manifest.toml")
    assert pd.read_csv("comparison/compare.csv").method[0] == f"'{file}"
    assert r"\textbackslash{}input\{x\}\_5\%\&.json" in (tmp_path / "comparison/compare.tex").read_text()


def test_compare_gives_paired_intervals_for_differences(tmp_path):
    cues, rng = write_script(600, np.random.default_rng(0)), random.Random(0)
    records = [label_record(ScanId(4, scan), cue.graph, cue.roles, MANIFEST) for scan, cue in enumerate(cues)]
    (tmp_path / "labels.json").write_text(json.dumps({"scans": records}))
    good = {f"4_{scan}": cue.graph.relations * (scan // 60 % 3 > 0) for scan, cue in enumerate(cues)}
    worse = {key: [row for row in rows if rng.random() < 0.9] for key, rows in good.items()}
    for name, predictions in ("good.json", good), ("same.json", good), ("worse.json", worse):
        cli(*scoring(predictions, "labels.json", name))
    alone = table().loc["macro_14"]
    cli("compare", "good.json", "same.json", "worse.json", "--labels", "labels.json")
    _, same, less = pd.read_csv("comparison/compare.csv").itertuples()
    assert same.difference_low == same.difference_high == 0
    assert less.difference_low < less.difference < less.difference_high < 0
    assert less.difference_high - less.difference_low < (alone.f1_high - alone.f1_low) / 3
