from collections import Counter

import numpy as np
import pytest
import torch
from support import TINY, load_config

from tritemp.pipeline.cache.clips import ScanReader, to_targets
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.cache.targets import to_arrays
from tritemp.pipeline.core.graphs import Relation, SceneGraph
from tritemp.pipeline.core.manifest import load_manifest
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.core.timing import EVEN
from tritemp.pipeline.train.augment import Augmentation
from tritemp.pipeline.train.batches import TrainingBatches, repeats
from tritemp.pipeline.train.shift import Shift

MANIFEST = load_manifest()


@pytest.fixture
def reader(cache):
    return ScanReader(Cache(cache), (1, 6))


def test_a_window_holds_the_present_and_the_past_of_one_take():
    assert EVEN.leading_to(ScanId(4, 7), 3) == [ScanId(4, 5), ScanId(4, 6), ScanId(4, 7)]
    assert EVEN.leading_to(ScanId(4, 1), 3) == [ScanId(4, 0), ScanId(4, 0), ScanId(4, 1)]


def test_a_batch_holds_its_scans_own_windows_and_labels(reader):
    batches = TrainingBatches(reader, load_config(TINY, ["train.clip=2", "train.augment.flip=0"]))
    for step in range(8):
        (batch,) = batches[step]
        for sample, scan in enumerate(batches.scans(step)):
            window = batch.clips.anchors_m[sample // 2, sample % 2 :][:3]
            assert np.array_equal(window, [reader[earlier].points.anchors_m for earlier in EVEN.leading_to(scan, 3)])
            assert batch.targets.present[sample].sum() == len(reader.cache.graphs("train")[scan].entities)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("side", [64, 96])
def test_boxes_projections_and_pixels_stay_aligned(reader, flip, side):
    """A white patch is painted at an off-centre box, around an anchor's projection."""
    picture, scan = np.zeros((96, 128, 3), np.uint8), reader[ScanId(1, 9)]
    picture[24:48, 16:40] = 255
    pixels = np.zeros_like(scan.pixels)
    pixels[:, 0] = 28 / 128, 36 / 96, 1
    scan = scan._replace(views=[picture] * 2, pixels=pixels)
    graph = to_arrays(SceneGraph({"Patient": (16 / 128, 24 / 96, 40 / 128, 48 / 96), "instrument": None}, ()), MANIFEST)
    augmentation = Augmentation((side, side * 4 // 3), flip, 1.1, 0.9, 1.3)
    boxes = augmentation.graph(graph).boxes
    assert np.isnan(boxes[5]).all() and (boxes[0, 0] > 0.5) == flip
    for changed in augmentation.clip([scan] * 3):
        for view, projected in zip(changed.views, changed.pixels):
            rows, columns = np.nonzero(view[..., 0] > 128)
            height, width = view.shape[:2]
            patch = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / ([width, height] * 2)
            assert height == side and boxes[0] == pytest.approx(patch, abs=0.012)
            assert projected[0] == pytest.approx([*(patch[:2] + patch[2:]) / 2, 1], abs=0.012)
            assert not projected[1:].any()


@pytest.mark.parametrize("shares", [(0.125, -0.125), (-0.125, 0.25), (-0.25, 0)])
def test_a_shift_keeps_boxes_projections_and_cells_aligned(reader, shares):
    """The last would take the box's centre out of the frame, so the first view stops short."""
    cells, scan = np.zeros((16, 32, 2), np.float16), reader[ScanId(1, 9)]
    cells[6:8, 4:10] = 1
    pixels = np.zeros_like(scan.pixels)
    pixels[:, :2] = (7.5 / 32, 7 / 16, 1), (0.95, 0.95, 1)
    graph = to_arrays(SceneGraph({"Patient": (4 / 32, 6 / 16, 10 / 32, 8 / 16), "instrument": None}, ()), MANIFEST)
    shift = Shift(np.array([shares, shares]), np.array([0.5, 0, -0.25], np.float32))
    (changed,), (moved,) = shift.apply([scan._replace(views=[cells] * 2, pixels=pixels)], [graph])
    rows, columns = np.nonzero(changed.views[0][..., 0])
    patch = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / ([32, 16] * 2)
    assert moved.boxes[0] == pytest.approx(patch) and np.isnan(moved.boxes[5]).all()
    expected = max(7.5 / 32 + shares[0], 0.5 / 32), 7 / 16 + shares[1], 1
    assert changed.pixels[0, 0] == pytest.approx(expected) and not changed.pixels[:, 2:].any()
    assert changed.pixels[1, 1].any() == (max(shares) == 0)
    assert np.array_equal(changed.points.anchors_m, scan.points.anchors_m + shift.cloud_m)
    assert cells[6:8, 4:10].all() and pixels[0, 0, 0] == 7.5 / 32


def test_a_still_scene_stays_still_under_augmentation(reader):
    scan = reader[ScanId(1, 9)]
    first, _, last = Augmentation((64, 96), True, 1.3, 0.7, 0.6).clip([scan, reader[ScanId(1, 0)], scan])
    assert np.array_equal(first.views, last.views)
    assert not np.array_equal(first.views, Augmentation((64, 96), True).clip([scan])[0].views)


def test_an_epoch_draws_every_training_scan_once_in_an_order_of_its_own(reader):
    batches = TrainingBatches(reader, load_config(TINY, ["train.rare_share=0"]))
    epochs = [[scan_id for step in range(5 * e, 5 * e + 5) for scan_id, _ in batches.draw(step)] for e in range(2)]
    assert epochs[0] != epochs[1]
    assert Counter(epochs[0]) == Counter(epochs[1]) == Counter(ScanId(1, scan) for scan in range(20))


def test_scans_with_a_rare_predicate_are_repeated():
    def scan(predicate):
        return to_arrays(
            SceneGraph({"human_0": None, "Patient": None}, (Relation("human_0", predicate, "Patient"),)), MANIFEST
        )

    assert repeats([scan("Sawing")] + [scan("CloseTo")] * 799, 14, 0.2)[:2].tolist() == [13, 1]


def test_gaps_in_the_staffs_numbers_do_not_lose_anyone():
    graph = SceneGraph({"human_2": (0, 0, 1, 1), "human_7": None}, (Relation("human_7", "Assisting", "human_2"),))
    targets = to_targets([to_arrays(graph, MANIFEST)], 6, 2)
    assert targets.present[0, 6:].all() and targets.has_box[0, 6:].tolist() == [True, False]
    assert torch.nonzero(targets.predicates[0] >= 0).tolist() == [[7, 6]]
