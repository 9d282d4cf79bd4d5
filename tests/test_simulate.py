import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support import REAL_LABELS, cli, needs_real_files, refusal

from tritemp.pipeline.core.graphs import Relation, SceneGraph
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.simulate.acting import Actor
from tritemp.pipeline.simulate.performance import perform
from tritemp.pipeline.simulate.rendering import Shot
from tritemp.pipeline.simulate.room import Theatre, knee
from tritemp.pipeline.simulate.script import Cue, write_script
from tritemp.pipeline.sources.layouts.four_d_or.labels import require_labels

MANIFEST = load_manifest()
SCRIPT = write_script(160, np.random.default_rng(0))


def cue_with(predicate, target):
    return next(cue for cue in SCRIPT if any(r[1:] == (predicate, target) for r in cue.graph.relations))


def recast(cue, old, target, new):
    relations = tuple(r._replace(predicate=new) if r[1:] == (old, target) else r for r in cue.graph.relations)
    return Cue(SceneGraph(cue.graph.entities, relations), cue.roles)


def changed_pixels(a, b, seed):
    """Between two cues, played with the same random numbers: in views 1 and 6, and in all depth maps."""
    shots = [Shot(next(perform([cue], MANIFEST, np.random.default_rng(seed))).solids, 1, None) for cue in (a, b)]

    def changes(mesh, view, channel, tolerance):
        first, second = (getattr(shot, mesh).look(MANIFEST.rig[view].resized(384))[channel] for shot in shots)
        return (abs(first.astype(float) - second).reshape(len(first), -1).max(axis=1) > tolerance).sum()

    return (
        changes("seen", 1, 0, 30),
        changes("seen", 6, 0, 30),
        sum(changes("sensed", v, 1, 0.03) for v in MANIFEST.rig),
    )


def test_every_take_has_all_predicates_with_a_realistic_imbalance_and_a_course_of_its_own():
    scripts = [write_script(160, np.random.default_rng(seed)) for seed in range(5)]
    for script in scripts:
        counts = Counter(relation.predicate for cue in script for relation in cue.graph.relations)
        assert counts.keys() == MANIFEST.predicates.keys() and counts["CloseTo"] > 150 * min(counts.values())
    onsets = {next(i for i, c in enumerate(s) if "Sawing" in {r.predicate for r in c.graph.relations}) for s in scripts}
    assert len(onsets) >= 4


def test_graphs_keep_the_conventions_of_the_real_labels():
    for pairs in (cue.graph.by_pair() for cue in SCRIPT):
        assert all("CloseTo" in (predicate, pairs[o, s]) for (s, o), predicate in pairs.items())
    assert len({entry for cue in SCRIPT for entry in cue.roles.items()}) > 4  # Four people, under changing numbers.


@pytest.mark.parametrize(("moving", "still"), [("Sawing", "Drilling"), ("Preparing", "Touching")])
def test_some_predicates_differ_only_in_motion(moving, still):
    cue = cue_with(moving, "Patient")
    assert changed_pixels(cue, recast(cue, moving, "Patient", still), 0) == (0, 0, 0)
    things = Theatre.arrange(np.zeros(3), np.random.default_rng(0)).plan
    at, travel = knee(things["operating_table"]) * [1, 0, 1] + [0, 0, 0.5], {}
    for predicate in moving, still:
        actor = Actor(np.random.default_rng(0))
        travel[predicate] = np.std([actor.play(at, {"Patient": predicate}, things, {})[0][9, 0] for _ in range(30)])
    assert travel[moving] > 3 * travel[still]


@pytest.mark.parametrize("seed", range(3))
def test_cutting_and_suturing_differ_only_in_view_6(seed):
    cue = cue_with("Cutting", "Patient")
    view_1, view_6, depth = changed_pixels(cue, recast(cue, "Cutting", "Patient", "Suturing"), seed)
    assert (view_1, depth) == (0, 0) and view_6 > 30


def test_touching_the_secondary_table_shows_in_3d_and_hardly_in_the_views():
    entities = dict.fromkeys(["human_0", "secondary_table"])
    near = Cue(SceneGraph(entities, (Relation("human_0", "CloseTo", "secondary_table"),)), {})
    touching = recast(near, "CloseTo", "secondary_table", "Touching")
    view_1, view_6, depth = np.median([changed_pixels(near, touching, seed) for seed in range(5)], axis=0)
    assert view_6 == 0 and view_1 < 25 and depth > 5 * max(view_1, 20)


@needs_real_files
def test_a_real_label_file_is_acted_out_as_it_stands(tmp_path):
    records = json.loads(REAL_LABELS.read_text())["scans"][:682:40]
    (tmp_path / "real.json").write_text(json.dumps({"scans": records}))
    cli("simulate", "room", "--labels", "real.json", "--take", 4, "--width", 64, "--workers", 1)
    acted, real = (require_labels(path, MANIFEST) for path in (tmp_path / "room" / "labels", tmp_path / "real.json"))
    assert list(acted.graphs.values()) == list(real.graphs.values()) and acted.simulated


def test_people_stand_close_to_what_the_graph_says_and_clear_of_the_rest():
    room = Theatre.arrange(np.array(MANIFEST.rig[1].position_m), np.random.default_rng(1))
    gaps = {True: [], False: []}
    for cue, scene in islice(zip(SCRIPT, perform(SCRIPT, MANIFEST, np.random.default_rng(1))), 0, None, 2):
        for name in cue.roles:
            at = scene.joints_m[name][12:].mean(axis=0) * [1, 0, 1]
            for thing in "instrument_table", "secondary_table", "anesthesia_equipment":
                gaps[(name, thing) in cue.graph.by_pair()].append(np.linalg.norm(at - room.plan[thing].nearest(at)))
    assert max(gaps[True]) < 0.6 < min(gaps[False])


def test_a_simulation_is_not_overwritten_by_another(data):
    assert "other settings" in refusal("simulate", data, "--scans", 5)
