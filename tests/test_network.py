import pytest
import torch
import transformers
from networks import SHAPE, SMALL_PAPER, build, loss_and_gradients
from support import PLUS, TINY, load_config

from tritemp.model.boxes import centre_size
from tritemp.model.entity_decoder import EntityDecoder
from tritemp.model.network import TriTempOR
from tritemp.model.resnet import ResNet50
from tritemp.model.tensors import Clips
from tritemp.pipeline.runs.pretrained import load_pretrained


def test_the_paper_preset_has_the_papers_size_and_recipe():
    config = load_config("paper")
    with torch.device("meta"):
        model = TriTempOR(config.model, SHAPE._replace(text_width=4096))
    assert sum(p.numel() for p in model.parameters()) == pytest.approx(67.1e6, rel=0.05)
    train, loss = config.train, config.loss
    assert (train.epochs, train.batch, train.clip, train.learning_rate, train.weight_decay) == (60, 4, 1, 5e-5, 1e-4)
    assert (loss.relation, loss.text, config.model.window, config.model.views) == (1, 0.1, 3, (1, 6))
    assert config.model.view_temp.kernels == ((1, 3, 5, 7), (3, 5, 7, 9))


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("paper", SMALL_PAPER),
        (TINY, []),
        (TINY, ["model.view_temp.enabled=false", "model.point_temp.temporal=false"]),
        (TINY, ["model.point_temp.enabled=false", "model.views=[6]", "model.window=2"]),
        ("plus", SMALL_PAPER),
        (TINY, ["model.spots.enabled=true", "model.views=[6]", "model.detector.sees_rivals=true"]),
        (TINY, ["model.window=5", "train.clip=2"]),
    ],
)
def test_every_trainable_parameter_gets_a_gradient(cache, preset, overrides):
    objective, batches = build(cache, preset, *overrides)
    objective.model.detector.scores.bias.data += 2  # Untrained, it might find no box to pool points from.
    for view in objective.model.spots.views if objective.model.spots else ():
        view.judge.data += 0.01  # Motion counts for nothing until the first step.
    if objective.model.heights:
        objective.model.heights.widen.weight.data += 0.01  # Nor do these.
    gradients = loss_and_gradients(objective, batches[0][0])[1]
    assert [name for name, g in gradients.items() if g is None or not g.any() or not g.isfinite().all()] == []


@pytest.mark.parametrize("overrides", [[], PLUS])
def test_a_clip_gives_what_its_windows_give_alone_so_none_sees_the_future(cache, overrides):
    objective, batches = build(cache, TINY, "train.clip=4", *overrides)
    model, clips = objective.model.eval(), batches[1][0].clips
    together = model(clips)
    for first in range(4):
        alone = model(Clips(*(x[:, first : first + model.window] for x in clips)))
        torch.testing.assert_close(alone.predicates[0], together.predicates[first], atol=1e-4, rtol=1e-4)


def test_a_window_ignores_cached_neighbours_from_before_its_first_frame(cache):
    objective, batches = build(cache, TINY)
    point_temp, clips = objective.model.point_temp.eval(), batches[0][0].clips
    outside, inside = clips.patches.clone(), clips.patches.clone()
    outside[:, 0, 1:], outside[:, 1, 2:], inside[:, 2, 2] = 0, 0, 0
    assert torch.equal(point_temp(clips), point_temp(clips._replace(patches=outside)))
    assert not torch.equal(point_temp(clips), point_temp(clips._replace(patches=inside)))


@torch.no_grad()
def test_the_loaded_backbone_and_detector_are_transformers_detr(monkeypatch):
    """Before the gentle start, and with DETR's own empty queries. Its first 14 are kept, as here."""
    monkeypatch.setattr("tritemp.pipeline.runs.pretrained._start_gently", lambda *_: None)
    settings = load_config("paper").model
    backbone, detector = ResNet50(settings), EntityDecoder(settings, 6).eval()
    assert load_pretrained(settings, backbone, detector) == {}
    detector.queries.zero_()
    detr = transformers.DetrForObjectDetection.from_pretrained(settings.backbone.weights).eval()
    queries = detr.model.query_position_embeddings
    queries.weight.data = queries.weight[:14]
    pictures = torch.randint(256, (1, 6, 8, 3), generator=torch.manual_seed(0), dtype=torch.uint8)
    pictures = pictures.repeat_interleave(24, 1).repeat_interleave(24, 2)[:, :128]
    expected = detr(pixel_values=((pictures - backbone.mean) / backbone.std).permute(0, 3, 1, 2))
    embeddings, found = detector(backbone(pictures))
    torch.testing.assert_close(embeddings, expected.last_hidden_state, atol=2e-3, rtol=0)
    torch.testing.assert_close(centre_size(found.boxes[-1]), expected.pred_boxes, atol=1e-4, rtol=0)
