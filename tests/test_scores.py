import json
import random
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support
from support import REAL_LABELS, needs_real_files

from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.core.graphs import Relation, SceneGraph
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.scoring.assignment import _by_programme
from tritemp.pipeline.scoring.matching import by_boxes
from tritemp.pipeline.scoring.scores import most_frequent, score
from tritemp.pipeline.simulate.script import WITH_TOOL
from tritemp.pipeline.sources.layouts.four_d_or.labels import require_labels

MANIFEST = load_manifest()
PREDICATES = list(MANIFEST.predicates)
SCENE = ScanId(4, 0)


@pytest.fixture(scope="module")
def real():
    return require_labels(REAL_LABELS, MANIFEST).graphs


def graph(*triplets, **boxes):
    relations = tuple(sorted(Relation(*(t.split() if isinstance(t, str) else t)) for t in triplets))
    return SceneGraph(dict.fromkeys(sorted({end for s, _, o in relations for end in (s, o)})) | boxes, relations)


def renamed(original, names):
    return graph(*((names.get(s, s), p, names.get(o, o)) for s, p, o in original.relations))


@needs_real_files
def test_supports_and_events_of_the_real_labels_are_the_known_ones(real):
    table = score(real, real, MANIFEST, "names").table()
    assert table.support.tolist() == [
        212,
        20,
        99,
        17118,
        46,
        25,
        54,
        901,
        1161,
        104,
        379,
        40,
        20,
        577,
        59202,
        20756,
        79958,
    ]
    assert table.events[:14].tolist() == [88, 2, 8, 10, 2, 2, 6, 37, 3, 4, 21, 6, 2, 70]


@needs_real_files
@pytest.mark.parametrize("seed", range(2))
def test_the_scorer_agrees_with_scikit_learn_under_random_errors(real, seed):
    rng, labels, true, guessed, predicted = random.Random(seed), [*PREDICATES, "none"], [], [], {}
    for record in json.loads(REAL_LABELS.read_text())["scans"]:
        stated, triplets = {(str(s), str(o)): name for s, o, _, name in record["relationships"]}, []
        for s, o in permutations(record["objects"], 2):
            true.append(stated.get((s, o), "none"))
            guessed.append(rng.choice(labels) if rng.random() < 0.05 else true[-1])
            triplets += [(record["objects"][s], guessed[-1], record["objects"][o])] * (guessed[-1] != "none")
        predicted[ScanId(record["take_idx"], int(record["scan"]))] = graph(*triplets)
    ours = score(predicted, real, MANIFEST, "names").table()[["precision", "recall", "f1"]].to_numpy()
    expected = np.transpose(precision_recall_fscore_support(true, guessed, labels=labels, average=None)[:3])
    means = [
        precision_recall_fscore_support(true, guessed, labels=own, average="macro")[:3] for own in (PREDICATES, labels)
    ]
    assert len(true) == 79958 and ours == pytest.approx(np.vstack([expected, means]), abs=1e-14)


@needs_real_files
@pytest.mark.parametrize("also", [[], ["Patient"]])
def test_true_labels_with_the_people_shuffled_score_one(real, also):
    rng = random.Random(0)
    people = [f"human_{number}" for number in range(6)] + also
    shuffled = {
        s: renamed(g, dict(zip(people, (f"human_{n}" for n in rng.sample(range(30), 7))))) for s, g in real.items()
    }
    assert score(shuffled, real, MANIFEST).table().f1.tolist() == [1.0] * 17
    assert score(shuffled, real, MANIFEST, "names").macro_f1 < 0.3


@needs_real_files
def test_a_constant_graph_of_twenty_people_does_not_pay(real):
    """It holds the 20 most useful kinds of person, and would score well if the surplus ones cost nothing."""
    bedside, people = ["Patient", "operating_table"], []
    for act in *WITH_TOOL, "Preparing", "Touching", "CloseTo":
        people.append(
            {"Patient": act, "operating_table": "CloseTo"} | ({"instrument": "Holding"} if act[-1] == "g" else {})
        )
    for act in "CloseTo", "Touching":
        people += [{"secondary_table": act}, {"secondary_table": act, "instrument": "Holding"}]
        people += [
            dict.fromkeys(bedside, "CloseTo") | {"instrument_table": act} | tool
            for tool in ({}, {"instrument": "Holding"})
        ]
    people += [
        {"Patient": "CloseTo", "operating_table": "Operating"},
        {"Patient": "Preparing", "operating_table": "CloseTo"},
    ]
    triplets = [
        t
        for n, links in enumerate(people)
        for o, p in links.items()
        for t in ((f"human_{n}", p, o), (o, "CloseTo", f"human_{n}"))
    ]
    scores = score(dict.fromkeys(real, graph(*triplets, "Patient LyingOn operating_table")), real, MANIFEST)
    free_surplus = replace(scores, confusion=scores.confusion * (np.arange(16) < 15)[:, None])
    assert len(people) == 20 and scores.macro_f1 < 0.25 and free_surplus.macro_f1 > 0.6


def graphs_of(people):
    pairs = list(permutations([*(f"human_{n}" for n in range(people)), "Patient", "instrument"], 2))
    labels = st.dictionaries(st.sampled_from(pairs), st.sampled_from(PREDICATES[:3]), max_size=14)
    return labels.map(lambda chosen: graph(*((s, p, o) for (s, o), p in chosen.items()), Patient=None))


@given(graphs_of(5), graphs_of(4))
def test_best_finds_as_many_right_relations_as_trying_every_renumbering(predicted, true):
    people = [f"human_{number}" for number in range(5)]
    renumberings = (renamed(predicted, dict(zip(people, order))) for order in permutations(people))
    most = max(len({*option.relations} & {*true.relations}) for option in renumberings)
    scores = score({SCENE: predicted}, {SCENE: true}, MANIFEST, "best")
    assert scores.confusion[0].diagonal()[:14].sum() == most
    assert scores.confusion[0, :, :14].sum() + scores.unscored == len(predicted.relations)
    assert scores.confusion[0, :15].sum() == len(true.entities) * (len(true.entities) - 1)


def test_surplus_people_are_false_positives_under_best_and_unscored_otherwise():
    true = {SCENE: graph("human_0 Sawing Patient")}
    predicted = {SCENE: graph("human_0 Sawing Patient", "human_1 Sawing Patient", "Patient CloseTo instrument_table")}
    best, names = (score(predicted, true, MANIFEST, rule) for rule in ("best", "names"))
    assert (best.table().precision[11], best.unscored, names.table().precision[11], names.unscored) == (0.5, 1, 1, 2)


def test_boxes_decide_who_is_who_whatever_the_relations_say():
    left, right, far = (0, 0, 0.2, 0.5), (0.5, 0, 0.7, 0.5), (0.8, 0.8, 0.9, 0.9)
    true = graph("human_0 Sawing Patient", human_0=left, human_1=right, human_2=None, human_3=(0.3, 0.6, 0.4, 0.9))
    predicted = graph("human_0 Sawing Patient", human_0=right, human_1=left, human_2=far, human_3=None)
    assert by_boxes(predicted, true).items() >= {"human_0": "human_1", "human_1": "human_0"}.items()
    default, best = (score({SCENE: predicted}, {SCENE: true}, MANIFEST, rule) for rule in (None, "best"))
    assert (default.rule, default.f1().predicates[11], best.f1().predicates[11]) == ("boxes", 0, 1)
    with pytest.raises(InputError, match="both sides"):
        score({SCENE: renamed(predicted, {})}, {SCENE: true}, MANIFEST, "boxes")


def test_an_interval_is_wide_when_the_errors_come_in_one_stretch():
    true = {
        ScanId(4, scan): graph(f"human_0 {'Sawing' if scan % 30 < 25 else 'CloseTo'} Patient") for scan in range(300)
    }
    widths = []
    for wrong in range(0, 300, 5), range(60):
        row = score({s: g for s, g in true.items() if s.number not in wrong}, true, MANIFEST).table().iloc[11]
        assert row.f1_low <= row.f1 + 1e-12 and row.f1 <= row.f1_high + 1e-12 and row.recall == 0.8
        widths.append(row.f1_high - row.f1_low)
    assert widths[0] < 0.01 and widths[1] > 0.2


@pytest.mark.parametrize(("events", "shown"), [(2, False), (4, False), (12, True)])
def test_too_few_events_get_no_interval(events, shown):
    sawing, close = graph("human_0 Sawing Patient"), graph("human_0 CloseTo Patient")
    true = {ScanId(4, scan): sawing if scan % 30 < 10 else close for scan in range(30 * events)}
    table = score({s: g for s, g in true.items() if s.number % 30 > 1}, true, MANIFEST).table().set_index("predicate")
    assert table.events["Sawing"] == events
    assert table.loc[["Sawing", "macro_14"], ["f1_low", "f1_high"]].notna().to_numpy().tolist() == [[shown] * 2] * 2


@given(graphs_of(4), st.sets(st.integers(0, 3)), st.permutations(range(4)))
def test_a_perfect_prediction_is_perfect_whoever_lacks_a_true_box(true, boxed, order):
    boxes = {f"human_{n}": (n / 5, 0, n / 5 + 0.1, 0.5) for n in range(4)}
    names = {f"human_{n}": f"human_{m}" for n, m in enumerate(order)}
    predicted = graph(*renamed(true, names).relations, Patient=None, **{names[n]: box for n, box in boxes.items()})
    true = graph(*true.relations, Patient=None, **{n: box if int(n[-1]) in boxed else None for n, box in boxes.items()})
    confusion = score({SCENE: predicted}, {SCENE: true}, MANIFEST).confusion[0]
    assert confusion.sum() == confusion.trace() and confusion[:14].sum() == len(true.relations)


def test_a_scan_without_labels_does_not_end_an_event():
    true = {ScanId(4, scan): graph("human_0 Sawing Patient") for scan in range(0, 600, 2)}
    assert score(true, true, MANIFEST).events()[11] == 1


def test_spare_people_are_no_free_guesses_for_someone_without_a_true_box():
    box = 0, 0, 0.2, 0.5
    true = graph("human_1 Sawing Patient", human_0=box)
    predicted = graph("human_1 Sawing Patient", "human_2 Drilling Patient", human_0=box)
    scores = score({SCENE: predicted}, {SCENE: true}, MANIFEST, "boxes")
    assert scores.f1().predicates[11] == 1 and scores.confusion[0, -1, PREDICATES.index("Drilling")] == 1


@given(st.integers(0, 2**32 - 1))
def test_the_integer_programme_finds_what_trying_everything_does(seed):
    rng = np.random.default_rng(seed)
    alone, one_way = rng.integers(0, 5, (4, 5)), rng.integers(0, 9, (4, 4, 5, 5)) * (rng.random((4, 4, 5, 5)) < 0.2)
    together = (one_way + one_way.transpose(1, 0, 3, 2)) * (1 - np.eye(4, dtype=int))[:, :, None, None]

    def gain(partners):
        chosen = list(enumerate(partners))
        return sum(alone[c] for c in chosen) + sum(together[a, b, i, j] for (a, i), (b, j) in combinations(chosen, 2))

    assert gain(_by_programme(alone, together)) == max(map(gain, permutations(range(5), 4)))


@pytest.mark.parametrize("people", [17, 64])
def test_a_crowd_is_matched_against_eight_people_in_pairs(people):
    true = graph(*(f"human_{2 * n} Assisting human_{2 * n + 1}" for n in range(4)))
    predicted = graph(*(f"human_{n} Assisting human_{n + 1}" for n in range(people - 1)))
    row = score({SCENE: predicted}, {SCENE: true}, MANIFEST, "best").table().iloc[0]
    assert (row.recall, row.precision) == (1, 4 / (people - 1))


def test_the_baseline_gives_each_pair_its_most_frequent_label():
    sawing, close = graph("human_0 Sawing Patient"), graph("human_0 CloseTo Patient", "Patient CloseTo human_0")
    training = {ScanId(1, scan): g for scan, g in enumerate([sawing, sawing, close])}
    assert most_frequent(training, {SCENE: close})[SCENE].relations == sawing.relations
