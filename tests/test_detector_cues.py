"""What `plus` and `demo` tell the detector besides the first view."""

import numpy as np
import torch
from networks import build
from support import PLUS, TINY, load_config

from tritemp.model.entity_decoder import standing
from tritemp.model.heights import LAYERS, Heights, anchors_by_height
from tritemp.pipeline.transforms.points import without_cloud


def test_an_anchor_is_counted_in_its_cell_and_at_its_height():
    anchors_m = torch.tensor([[[5.0, 1.0, -3.0], [0.0, 1.5, 0.0], [0.0, 1.0, 0.0], [0.0, 0.2, 0.0]]])
    pixels = torch.tensor([[[2.5 / 8, 1.5 / 4, 1], [6 / 8, 3.5 / 4, 1], [0.5, 0.5, 0], [0.5, 0.5, 1]]])
    expected = torch.zeros(1, 4, 8, LAYERS)
    expected[0, 1, 2, 2] = 1
    expected[0, 3, 5:7, 4:6] = 0.25  # Between two cells and two layers. The others are unseen, and too low.
    torch.testing.assert_close(anchors_by_height(anchors_m, pixels, 4, 8), expected)


def test_heights_at_first_leave_the_maps_as_they_are():
    maps = torch.randn(2, 4, 8, 16)
    assert torch.equal(Heights(16)(maps, torch.rand(2, 30, 3) + 0.6, torch.rand(2, 30, 3)), maps)


def test_only_the_cells_beside_a_hotter_one_are_behind():
    own, by, is_behind = standing(torch.tensor([[[1.0, 2.0, -4.0, -4.0, 0.0]]]))[0].T
    assert is_behind.tolist() == [1, 0, 1, 1, 0]
    assert by[2] > by[0] > by[1] == 0 and own.argmax() == 1


def test_a_cloud_that_is_lost_in_training_is_as_a_missing_one(cache):
    lost, kept = (
        build(cache, TINY, *PLUS, f"train.augment.lose_cloud={share}", f"train.augment.lose_view={share}")[1][0][
            0
        ].clips
        for share in (1, 0)
    )
    for name, missing in without_cloud(load_config(TINY).prepare.points)._asdict().items():
        assert np.array_equal(getattr(lost, name)[0, 0], missing) and getattr(kept, name).any()
    assert kept.pixels.any() and not lost.pixels.any() and torch.equal(lost.views, kept.views)


def test_the_cloud_reaches_the_boxes(cache):
    objective, batches = build(cache, TINY, *PLUS)
    model, clips = objective.model.eval(), batches[0][0].clips
    torch.nn.init.normal_(model.heights.widen.weight)
    assert not torch.equal(*(model(clips._replace(anchors_m=k * clips.anchors_m)).detections.boxes for k in (0, 1)))
