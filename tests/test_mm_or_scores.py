"""MM-OR's official rule."""

import json
import random
from itertools import permutations
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import f1_score
from support import MM_OR_LABELS, cli, needs_real_files, refusal

import tritemp
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.sources.layouts.mm_or.labels import as_published

MANIFEST = load_manifest("mm-or")
LABELS = [*MANIFEST.predicates, "none"]


@pytest.fixture(scope="module")
def records():
    return json.loads(MM_OR_LABELS.read_text())


def save(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def key(record):
    return f"{record['take_name']}_{record['frame_id']}"


def triplets(record):
    return [[s, p, o] for s, o, p in record["relationships"]]


def record(frame, *relationships, take="002_PKA_MMOR"):
    return {"take_name": take, "frame_id": f"{frame:06d}", "relationships": [own.split() for own in relationships]}


@needs_real_files
def test_the_previous_row_scores_the_test_vector_and_4d_or_is_apart(records):
    pairs = zip([{"take_name": ""}, *records], records)
    previous = {key(now): triplets(then) if then["take_name"] == now["take_name"] else [] for then, now in pairs}
    said = cli("report", "--predictions", save("p.json", previous), "--labels", MM_OR_LABELS, "--manifest", "mm-or")
    ours, apart = (pd.read_csv(f"report/per_predicate{name}.csv", index_col=0) for name in ("", "_4DOR"))
    assert round(ours.f1["macro_official"], 4) == 0.7852
    assert (ours.support["macro_official"], apart.support["macro_official"]) == (177_078, 57_102)
    assert "rest on 45 pairs" in said and "Published" not in said
    true = save("true.json", {key(own): triplets(own) for own in records if "MMOR" in own["take_name"]})
    table = tritemp.compare(["p.json", true], labels=MM_OR_LABELS)
    assert table.difference[true] == pytest.approx(1 - 0.7852, abs=1e-4) and table.difference_low[true] > 0
    assert table.macro_official_4DOR["p.json"] == pytest.approx(apart.f1["macro_official"])


@needs_real_files
def test_the_scorer_agrees_with_scikit_learn_under_random_errors(records):
    rng, true, guessed, outside, predicted = random.Random(0), [], [], [], {}
    kept = [own for own in records[1332::2] if "cementing" not in str(own)]
    for own in kept:
        stated = {(s, o): p for s, o, p in own["relationships"]}
        entities = sorted({end for pair in stated for end in pair})
        rows = []
        for pair in permutations(entities, 2):
            true.append(stated.get(pair, "none"))
            guessed.append(rng.choice(LABELS) if rng.random() < 0.05 else true[-1])
            if guessed[-1] != "none":
                rows += [
                    [pair[0].upper().replace("_", " "), guessed[-1].lower(), pair[1]],
                    [pair[0], "sawing", pair[1]],
                ]
        outside.append(rng.choice(LABELS[:-1]))
        predicted[key(own)] = [*rows, ["student", outside[-1], "nurse"]]
    table = tritemp.score(save("p.json", predicted), save("labels.json", kept))
    occurring = sorted(set(true))
    assert "cementing" not in occurring and "cementing" in guessed
    assert table.f1["macro_official"] == pytest.approx(f1_score(true, guessed, labels=occurring, average="macro"))
    assert table.f1["macro_17"] == pytest.approx(f1_score(true, guessed, labels=LABELS, average="macro"))
    strict = f1_score(true + ["absent"] * len(outside), guessed + outside, labels=occurring, average="macro")
    assert table.f1_strict["macro_official"] == pytest.approx(strict)


@needs_real_files
def test_the_conversion_gives_back_the_real_published_labels(records):
    restored = 0
    for own in (own for own in records if "MMOR" in own["take_name"]):
        published = set(map(tuple, triplets(own)))
        near = {end for s, _, o in published if "patient" in (s, o) for end in (s, o)}
        raw = {(s, p, o) for s, p, o in published if not (s in near and (p, o) == ("closeTo", "operating_table"))}
        spelt = [
            (s.replace("_", "-").title(), p[0].upper() + p[1:], o.replace("operating_table", "ot")) for s, p, o in raw
        ]
        assert as_published(spelt) == published
        restored += len(published - raw)
    assert restored > 1000


def test_events_go_by_rows_and_not_by_frame_numbers():
    sawing = "nurse patient sawing"
    labels = [record(3 * row, sawing if row % 100 < 4 else "nurse patient closeTo") for row in range(600)]
    renumbered = [own | {"frame_id": f"{row:06d}"} for row, own in enumerate(labels)]
    tables = [
        tritemp.score(save("p.json", {key(own): triplets(own) for own in side[::2]}), save("labels.json", side))
        for side in (labels, renumbered)
    ]
    assert tables[0].events["sawing"] == 6 and tables[0].f1_low["sawing"] > 0 and tables[0].equals(tables[1])


def test_published_scores_stand_beside_the_whole_test_split_only():
    takes = MANIFEST.splits["test"]
    labels = [
        record(n, "nurse saw holding", take=f"{take}_MMOR") for take in takes for n in range(MANIFEST.scans[take])
    ]
    words = "--predictions", save("p.json", {key(own): triplets(own) for own in labels}), "--labels", "labels.json"
    save("labels.json", labels)
    assert "MM2SG 0.529" in cli("report", *words) and "<td>0.613" in Path("report/report.html").read_text()
    assert "MM2SG 0.529" in cli("compare", "p.json", "--labels", "labels.json")
    save("labels.json", labels[1:])
    assert "MM2SG" not in cli("report", *words)


def test_files_that_would_be_misread_say_why():
    labels = save("labels.json", [record(0, "nurse saw holding")])

    def words(*row):
        return "report", "--predictions", save("p.json", {"002_PKA_MMOR_000000": [row]}), "--labels", labels

    assert "The order is subject, predicate, object" in refusal(*words("nurse", "saw", "holding"))
    assert "Did you mean 'holding'" in refusal(*words("nurse", "holds", "saw"))
    assert "has no entity 'anest'" in cli(*words("anest", "holding", "saw"))
    assert "other rules" in refusal(*words("nurse", "holding", "saw"), "--manifest", "4d-or")
    assert "swapped" in refusal("report", "--predictions", labels, "--labels", "p.json")
