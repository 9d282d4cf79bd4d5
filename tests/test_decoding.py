import numpy as np

from tritemp.pipeline.core.graphs import Relation, SceneGraph
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.predict.decoding import Decoding, decode
from tritemp.pipeline.predict.dense import DenseScan
from tritemp.pipeline.predict.events import event_log
from tritemp.pipeline.predict.fitting import fit_decoding

MANIFEST = load_manifest()
PREDICATES = list(MANIFEST.predicates)
LEFT, RIGHT = (0.0, 0.0, 0.25, 0.5), (0.5, 0.0, 0.75, 0.5)
SAWING = Relation("human_0", "Sawing", "Patient")


def dense_scan(query=6, reverse=0.0, **scores):
    """The patient and two people. The left one is held by `query`, and has these `scores` towards the patient."""
    dense = DenseScan(np.isin(range(8), (0, 6, 7)).astype(float), np.full((8, 4), np.nan), np.zeros((8, 8, 14)))
    dense.boxes[query], dense.boxes[13 - query] = LEFT, RIGHT
    dense.scores[query, 0, [PREDICATES.index(name) for name in scores]] = list(scores.values())
    dense.scores[0, query, PREDICATES.index("Sawing")] = reverse
    return dense


def takes(make):
    return {ScanId(take, scan): make(scan) for take in (4, 8) for scan in range(60)}


def is_sawing(scan):
    return 20 <= scan < 40


TRUTH = takes(
    lambda scan: SceneGraph({"Patient": None, "human_0": LEFT, "human_1": RIGHT}, (SAWING,) * is_sawing(scan))
)


def switched_on(dense):
    decoding = fit_decoding(dense, TRUTH, TRUTH, MANIFEST)
    return {name for name in ("possible", "memory", "smoothing", "thresholds") if getattr(decoding, name)}


def test_a_pair_is_none_unless_a_predicate_passes_its_threshold():
    dense = {ScanId(4, 0): dense_scan(Sawing=0.4, Cutting=0.3), ScanId(4, 1): dense_scan(Sawing=0.7, Cutting=0.6)}
    assert [graph.relations for graph in decode(dense, Decoding(), MANIFEST).values()] == [(), (SAWING,)]


def test_each_part_of_the_decoding_is_on_only_where_it_helps():
    assert switched_on(takes(lambda scan: dense_scan(Sawing=0.9 * is_sawing(scan)))) == set()
    assert switched_on(takes(lambda scan: dense_scan(Sawing=0.9 * is_sawing(scan), reverse=0.95))) == {"possible"}
    assert switched_on(takes(lambda scan: dense_scan(Sawing=0.42 * is_sawing(scan)))) == {"thresholds"}
    assert "smoothing" in switched_on(takes(lambda scan: dense_scan(Sawing=is_sawing(scan) * (scan % 4 != 3))))


def test_a_person_who_is_found_twice_is_kept_once_unless_the_labels_show_people_so_close():
    scan, beside = dense_scan(query=7, Sawing=0.9), (0.02, 0.0, 0.27, 0.5)
    scan.boxes[6], scan.presence[6] = beside, 0.8
    dense = takes(lambda _: scan)
    crowded = {ScanId(1, 0): SceneGraph({"human_0": LEFT, "human_1": beside}, (SAWING,))}
    boxless = {ScanId(1, 0): SceneGraph({"human_0": None, "human_1": None}, (SAWING,))}
    for training, limit, boxes in (TRUTH, 0.75, {LEFT}), (crowded, 0.86, {LEFT, beside}), (boxless, 1, {LEFT, beside}):
        decoding = fit_decoding(dense, TRUTH, training, MANIFEST)
        graph = decode(dense, decoding, MANIFEST)[ScanId(4, 0)]
        assert decoding.max_overlap == limit and set(graph.entities.values()) == {None, *boxes}
    assert len({Decoding(**{name: 0.75}).hash() for name in ("memory", "max_overlap")} | {Decoding().hash()}) == 3


def test_a_double_that_is_removed_removes_nobody():
    boxes = [(left, 0.0, left + 0.25, 0.5) for left in (0.0, 0.0625, 0.125)]
    scan = DenseScan(np.array([0] * 6 + [0.9, 0.8, 0.7]), np.array([RIGHT] * 6 + boxes), np.zeros((9, 9, 14)))
    graph = decode({ScanId(4, 0): scan}, Decoding(max_overlap=0.5), MANIFEST)[ScanId(4, 0)]
    assert sorted(graph.entities.values()) == boxes[::2]


def test_memory_holds_through_doubt_and_gives_way_to_clear_evidence_at_once():
    sawing = [0.45, 0.9, *[0.42] * 5, 0.05, 0.55, 0.9]
    dense = {ScanId(4, scan): dense_scan(6 + scan % 2, Sawing=score) for scan, score in enumerate(sawing)}
    found = [bool(graph.relations) for graph in decode(dense, Decoding(memory=0.9), MANIFEST).values()]
    assert found[:4] == [False, True, True, True] and found[-3:] == [False, False, True]
    doubtful = takes(lambda scan: dense_scan(Sawing=(0.1, 0.9, 0.55, 0.45)[is_sawing(scan) + 2 * (scan % 4 == 3)]))
    assert switched_on(doubtful) == {"memory"}


def test_smoothing_and_numbers_follow_a_person_from_query_to_query_but_not_into_another_take():
    dense = {
        ScanId(4, 0): dense_scan(6, Sawing=1.0),
        ScanId(4, 1): dense_scan(7, Sawing=0.2),
        ScanId(8, 0): dense_scan(6, Sawing=0.45),
    }
    graphs = list(decode(dense, Decoding(smoothing=0.5), MANIFEST).values())
    assert [graph.relations for graph in graphs] == [(SAWING,), (SAWING,), ()]
    assert graphs[1].entities["human_0"] == LEFT


def test_decoding_never_looks_ahead():
    rng = np.random.default_rng(0)
    dense, decoding = takes(lambda _: dense_scan(Sawing=rng.random())), Decoding(memory=0.9, smoothing=0.6)
    early = decode({s: d for s, d in dense.items() if s.number < 30}, decoding, MANIFEST)
    assert early.items() <= decode(dense, decoding, MANIFEST).items()


def test_the_event_log_has_a_row_for_each_unbroken_run():
    graphs = decode(
        takes(lambda scan: dense_scan(6 + scan % 2, Sawing=0.75 * (is_sawing(scan) or scan == 59))),
        Decoding(),
        MANIFEST,
    )
    assert event_log({s: g for s, g in graphs.items() if s.take == 8}).to_numpy().tolist() == [
        [*SAWING, 20, 40, 0.75],
        [*SAWING, 59, 60, 0.75],
    ]


def test_a_refinement_that_renumbers_people_is_not_marked_down_for_it():
    """Two people without boxes are followed by their relations. One impossible triplet swaps their numbers."""

    def scan(number):
        dense = dense_scan(Sawing=0.9 * (number > 0))
        dense.boxes[:] = np.nan
        dense.scores[7, 0, PREDICATES.index("Cutting")] = 0.9 * (number == 0)
        dense.scores[6, 0, PREDICATES.index("Cutting")] = 0.95 * (number == 1)
        return dense

    dense = takes(scan)
    truth = takes(lambda number: SceneGraph(dict.fromkeys(["Patient", "human_0", "human_1"]), (SAWING,) * (number > 0)))
    fitted = fit_decoding(dense, truth, truth, MANIFEST)
    plain, refined = (
        decode(dense, own, MANIFEST)[ScanId(4, 9)]
        for own in (Decoding(), Decoding(possible=[("human", "Sawing", "Patient")]))
    )
    assert plain.relations != refined.relations and fitted.gains["possible"] > 0
