"""`--init-from` across vocabularies and views, and any number of views."""

import json
from pathlib import Path

import pytest
import torch
from support import ROOT, TINY, cli, prepare

import tritemp
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.cache.text import read_embeddings
from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.runs.record import read_run
from tritemp.pipeline.train.inheritance import view_sources

FAINT_STEP = ["train.learning_rate=1e-12", "train.weight_decay=0"]


def child_of(run, cache, *overrides):
    tritemp.train(cache, "child", overrides=[*FAINT_STEP, *overrides], max_steps=1, init_from=run)
    return tritemp.load_network(run), tritemp.load_network("child")


def test_names_in_common_keep_their_rows_and_a_new_predicate_starts_from_its_text(run, own_data, llava_med, capsys):
    text = (ROOT / "data_manifests/4d-or.toml").read_text().replace('Assisting = "assisting"\n', "")
    text = text.replace("[entities]\n", '[entities]\nrobot = { phrase = "robot" }\n')
    text = text.replace(
        'Touching = "touching"', 'Touching = "touching"\nScanning = "scanning"\nassisting = "assisting"'
    )
    (own_data / "manifest.toml").write_text(text)
    for path in (own_data / "labels").iterdir():
        path.write_text(path.read_text().replace("Assisting", "assisting"))
    cli(*prepare(own_data))
    cli("embed-text", "--model", llava_med)
    parent, child = child_of(run, "cache")
    assert "Fresh: the entities robot; the predicates Scanning, from their text embeddings." in capsys.readouterr().err
    ours, theirs = child.knowledge_transfer.classifier, parent.knowledge_transfer.classifier
    order = [14, *range(13)]
    torch.testing.assert_close((ours.weight[order], ours.bias[order]), (theirs.weight, theirs.bias))
    embeddings = torch.from_numpy(read_embeddings(Cache(Path("cache")), "latest").predicates)
    assert torch.cosine_similarity(ours.weight[13], embeddings[13] - embeddings.mean(0), dim=0).item() == pytest.approx(
        1
    )
    _, clips, _ = torch.utils.data.default_collate([tritemp.SceneDataset("cache", "val")[9]])
    torch.testing.assert_close(child(clips).detections.heat[..., 1:], parent(clips).detections.heat)
    torch.testing.assert_close(child.detector.queries[1:], parent.detector.queries)


@pytest.mark.parametrize(
    ("parent", "child", "sources"),
    [
        ((1, 6), (1, 2, 6), [0, None, 1]),
        ((1, 6), (3, 4), [0, 1]),
        ((1, 6), (6,), [0]),
        ((1, 6, 2), (1, 2, 5), [0, 2, 1]),
    ],
)
def test_each_view_follows_its_own_camera_or_one_that_is_left(parent, child, sources):
    assert view_sources(parent, child) == sources


@pytest.fixture(scope="module")
def three_views(tmp_path_factory, llava_med):
    folder = tmp_path_factory.mktemp("three")
    views = "--view", 1, "--view", 2, "--view", 6
    cli("simulate", folder / "data", "--take", 1, "--scans", 4, "--width", 128, *views, "--workers", 1)
    tritemp.prepare(
        folder / "data", folder / "cache", TINY, ["prepare.views=[1, 2, 6]", "model.views=[1, 2, 6]"], workers=1
    )
    tritemp.embed_text(folder / "cache", llava_med)
    return folder / "cache"


def test_a_new_view_starts_fresh_and_the_others_carry_over(run, three_views, capsys):
    parent, child = child_of(run, three_views)
    assert "Fresh: the inputs from views [2]; ViewTemp of view 2." in capsys.readouterr().err
    torch.testing.assert_close(child.view_temp[2].state_dict(), parent.view_temp[1].state_dict())
    torch.testing.assert_close(child.knowledge_transfer.views[[0, 2]], parent.knowledge_transfer.views)
    points, first, second, sixth = torch.randn(4, 5, 16)
    torch.testing.assert_close(
        child.unification.anchor(torch.cat([points, first, second, sixth], -1)),
        parent.unification.anchor(torch.cat([points, first, sixth], -1)),
    )


def test_parts_can_be_left_out_and_added_again(run, cache, capsys):
    child_of(run, cache, "model.text=none", "model.view_temp.enabled=false", "model.point_temp.enabled=false")
    assert "Fresh: the text layers and the classifier." in capsys.readouterr().err
    tritemp.train(cache, "grandchild", max_steps=1, init_from="child")
    assert "ViewTemp of view 1; ViewTemp of view 6; the point branch; the text layers" in capsys.readouterr().err


@pytest.mark.parametrize(("views", "runs"), [("[1, 2, 6]", 6), ("[1]", 4)])
def test_the_kernel_study_takes_any_number_of_views(three_views, views, runs):
    recipe = [f"model.views={views}", "train.epochs=1", "model.view_temp.kernels=[[1, 3, 5, 7], [3, 5, 7, 9]]"]
    assert len(tritemp.ablate("kernels", three_views, "out", overrides=recipe, seeds=1)) == 6
    kernels = {tuple(read_run(run).config.model.kernels_by_view()) for run in Path("out").glob("*/seed-0")}
    assert len(kernels) == runs and {len(sets) for sets in kernels} == {len(json.loads(views))}


def test_another_window_starts_the_point_branch_afresh_and_other_heads_are_refused(run, cache, capsys):
    child_of(run, cache, "model.window=2")
    assert "Fresh: the point branch." in capsys.readouterr().err
    with pytest.raises(InputError, match=r"model\.heads = 2"):
        tritemp.train(cache, "other", overrides=["model.heads=4"], init_from=run)
