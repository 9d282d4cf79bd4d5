"""Each of the paper's equations and operations against a slow, literal version of it."""

import math
from itertools import permutations, product

import pytest
import torch
import torchvision
from scipy.optimize import linear_sum_assignment

from tritemp.model.boxes import corners, giou, roi_align
from tritemp.model.knowledge_transfer import KnowledgeTransfer, standardise
from tritemp.model.losses import Criterion, count_targets
from tritemp.model.matcher import Matcher
from tritemp.model.point_temp import COLOUR_SCALE, OFFSET_SCALE, Point4DConvolution
from tritemp.model.resnet import FrozenNorm, ResNet
from tritemp.model.settings import LossSettings, ModelSettings, ViewTempSettings
from tritemp.model.tensors import Detections, Outputs, Shape, Targets
from tritemp.model.unification import pair_boxes, pool_in_boxes, sample_at
from tritemp.model.view_temp import ViewTemp


@pytest.fixture(autouse=True)
def _seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def same(a, b):
    torch.testing.assert_close(a, torch.as_tensor(b, dtype=a.dtype), atol=2e-5, rtol=1e-4)


def random_boxes(*shape):
    return corners(torch.cat([0.3 + 0.4 * torch.rand(*shape, 2), 0.05 + 0.5 * torch.rand(*shape, 2)], dim=-1))


def test_view_temp_is_equations_1_to_3():
    settings = ModelSettings(width=8, heads=2, view_temp=ViewTempSettings(width=8))
    module, f = ViewTemp(settings, (1, 3, 9)), torch.randn(1, 4, 3, 4, 8)
    fast = module(f)

    def s(conv, t, y, x):
        reach = conv.kernel_size[0] // 2
        near = [(i, j) for i, j in product(range(3), range(4)) if abs(i - y) <= reach and abs(j - x) <= reach]
        return conv.bias + sum(conv.weight[:, :, i - y + reach, j - x + reach] @ f[0, t, i, j] for i, j in near)

    for t, y, x in product((2, 3), range(3), range(4)):
        fused = []
        for conv, attention in zip(module.scales, module.attentions):
            u = torch.stack([s(conv, j, y, x) for j in range(t - 2, t + 1)])
            q, k, v = attention.w_q(u[-1]), attention.w_k(u), attention.w_v(u)
            d = torch.cat([(k[:, h] @ q[h] / math.sqrt(4)).softmax(0) @ v[:, h] for h in (slice(0, 4), slice(4, 8))])
            fused += [d, (d - v[-1]).abs()]
        same(fast[t - 2, y, x], f[0, t, y, x] + module.merge(torch.cat(fused)))


def sum_over_time(conv, m):
    return conv.norm(conv.lags[0](m[0]) + sum(conv.lags[g]((m[g] - m[0]).abs()) for g in range(1, len(m))))


def test_a_point_4d_convolution_is_a_maximum_over_space_and_a_sum_over_time():
    conv, features, at = Point4DConvolution(5, 6, span=3), torch.randn(2, 3, 8, 5), torch.randn(2, 3, 8, 3)
    links = torch.randint(8, (2, 3, 3, 4, 2))
    fast = conv(features, at, links)
    for n, t, p in product(range(2), range(3), range(4)):
        maxima = []
        for lag in range(t + 1):
            edges = [
                conv.displacement(at[n, t - lag, q] - at[n, t, p]) + conv.feature(features[n, t - lag, q])
                for q in links[n, t, lag, p]
            ]
            maxima.append(torch.stack(edges).relu().amax(0))
        same(fast[n, t, p], sum_over_time(conv, maxima))


@torch.enable_grad()
def test_the_first_4d_convolution_is_the_same_sum_over_cached_patches_with_the_same_gradient():
    conv, patches = Point4DConvolution(3, 6, span=3), 10 * torch.randn(1, 4, 3, 6, 5, 4)
    fast, literal = conv.from_maxima(conv.patch_maxima(patches), 3), torch.empty(2, 3, 5, 6)
    for window, t, p in product(range(2), range(3), range(5)):
        edges = patches[0, window + t, :, :, p].mT * torch.tensor([OFFSET_SCALE] * 3 + [COLOUR_SCALE] * 3)
        pooled = (conv.displacement(edges[..., :3]) + conv.feature(edges[..., 3:])).relu().amax(1)
        literal[window, t, p] = sum_over_time(conv, pooled[: t + 1])
    same(fast, literal)
    direction = torch.randn_like(fast)
    for found, expected in zip(*(torch.autograd.grad(y, list(conv.parameters()), direction) for y in (fast, literal))):
        same(found, expected)


def test_roi_align_is_torchvisions():
    maps, boxes = torch.randn(2, 6, 9, 3), torch.cat([random_boxes(2, 7), torch.tensor([[[0.0, 0, 1, 1]]] * 2)], dim=1)
    cells = list(boxes * torch.tensor([9, 6, 9, 6]))
    expected = torchvision.ops.roi_align(maps.permute(0, 3, 1, 2), cells, 5, sampling_ratio=2, aligned=True)
    same(roi_align(maps, boxes, 5).flatten(0, 1), expected.permute(0, 2, 3, 1))


def test_a_pair_pools_the_points_that_project_into_either_box():
    features, pixels, boxes = torch.rand(1, 40, 4), torch.rand(1, 40, 3), random_boxes(1, 3)
    pixels[..., 2], has_box = pixels[..., 2].round(), torch.tensor([[True, True, False]])
    pooled = pool_in_boxes(features, pixels, boxes, has_box)[0]
    for pair in product(range(3), repeat=2):
        regions = [boxes[0, entity] for entity in pair if has_box[0, entity]]
        inside = [
            feature
            for feature, (x, y, seen) in zip(features[0], pixels[0])
            if seen and any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in regions)
        ]
        same(torch.maximum(*pooled[list(pair)]), torch.stack([torch.zeros(4), *inside]).amax(0))


def test_an_entity_without_a_box_takes_its_partners_region():
    boxes = torch.tensor([[[0.1, 0.2, 0.3, 0.4], [0.5, 0.1, 0.7, 0.3], [0.0, 0.0, 0.9, 0.9]]])
    regions = pair_boxes(boxes, torch.tensor([[True, True, False]]))[0]
    same(regions[0, 1], [0.1, 0.1, 0.7, 0.4])
    same(regions[2, 1], boxes[0, 1])
    same(regions[2, 2], [0, 0, 1, 1])


def test_an_anchor_reads_the_cell_that_it_projects_into():
    maps = torch.randn(1, 4, 5, 3)
    sampled = sample_at(maps, torch.tensor([[[3.5 / 5, 1.5 / 4, 1], [0.5, 0.5, 0]]]))
    same(sampled[0], torch.stack([maps[0, 1, 3], torch.zeros(3)]))


def test_giou_is_torchvisions():
    a, b = random_boxes(9), random_boxes(7)
    same(giou(a[:, None], b[None]), torchvision.ops.generalized_box_iou(a, b))


@pytest.mark.parametrize("size", [1, 5, 8])
def test_the_matcher_finds_the_hungarian_assignment(size):
    costs = torch.rand(20, size, size)
    assert Matcher(size)(costs).tolist() == [linear_sum_assignment(cost)[1].tolist() for cost in costs]


def test_the_folded_resnet_is_torchvisions():
    ours, theirs = ResNet(4), torchvision.models.resnet50(norm_layer=torchvision.ops.FrozenBatchNorm2d)
    for norm in (module for module in ours.modules() if isinstance(module, FrozenNorm)):
        for buffer in norm.buffers():
            buffer += 0.1 * torch.rand_like(buffer)
    assert theirs.load_state_dict(ours.state_dict(), strict=False).missing_keys == ["fc.weight", "fc.bias"]
    x = torch.randn(1, 3, 64, 96)
    torch.testing.assert_close(ours(x), torch.nn.Sequential(*list(theirs.children())[:8])(x), atol=1e-3, rtol=1e-3)


def test_the_classifier_starts_from_the_centred_predicate_embeddings():
    module, embeddings = KnowledgeTransfer(ModelSettings(), Shape(6, 14, 3, 32)), 30 + torch.randn(14, 32)
    module.initialise_classifier(embeddings)
    same(torch.cosine_similarity(module.classifier.weight, embeddings - embeddings.mean(0)), torch.ones(14))
    same(standardise(embeddings).square().mean(-1), torch.ones(14))


def literal_focal(logit, y):
    p = torch.sigmoid(logit) if y else 1 - torch.sigmoid(logit)
    return -((1 - p) ** 2) * torch.log(p)


def loss_case():
    """Two scans with two classes that occur once, three staff queries and four predicates."""
    present = torch.tensor([[1, 1, 1, 1, 0], [0, 1, 1, 0, 0]]).bool()
    has_box = present & torch.tensor([1, 0, 1, 1, 1]).bool()
    related = present[:, :, None] & present[:, None] & ~torch.eye(5, dtype=torch.bool)
    predicates = torch.where(related, torch.randint(-1, 4, (2, 5, 5)), -1)
    targets = Targets(present, has_box, random_boxes(2, 5), predicates, present & False, torch.tensor([True, True]))
    found = Detections(torch.randn(2, 2, 5), torch.randn(2, 2, 5), random_boxes(2, 2, 5), None)
    return (
        Outputs(found, torch.randn(2, 5, 5, 4), torch.randn(2, 5, 5, 6), None, None),
        targets,
        torch.randn(3, 4, 3, 6),
    )


def test_the_losses_are_equations_4_and_5():
    (outputs, targets, triplets), w = loss_case(), LossSettings()
    found, as_centre = outputs.detections, lambda box: torchvision.ops.box_convert(box, "xyxy", "cxcywh")

    def terms(layer, n, query, target):
        score = literal_focal(found.presence[layer, n, query], targets.present[n, target])
        if targets.present[n, target]:
            score += literal_focal(found.has_box[layer, n, query], targets.has_box[n, target])
        a, b = found.boxes[layer, n, query], targets.boxes[n, target]
        box = w.l1 * (as_centre(a) - as_centre(b)).abs().sum() + w.giou * torchvision.ops.generalized_box_iou_loss(a, b)
        return w.score * score, box * targets.has_box[n, target]

    coord = relation = text = 0
    for layer, n in product(range(2), range(2)):
        costs = [[sum(terms(layer, n, query, target)) for target in (2, 3, 4)] for query in (2, 3, 4)]
        order = [0, 1, *(2 + linear_sum_assignment(costs)[1])]
        for score, box in (terms(layer, n, *pair) for pair in enumerate(order)):
            coord += score / targets.present.sum() + box / targets.has_box.sum()
        for i, j in product(range(5), repeat=2):
            if layer == 1 and i != j and targets.present[n, order[i]] and targets.present[n, order[j]]:
                true = targets.predicates[n, order[i], order[j]]
                relation += sum(literal_focal(outputs.predicates[n, i, j, z], z == true) for z in range(4))
                if true >= 0:
                    text += (outputs.aligned[n, i, j] - standardise(triplets)[min(i, 2), true, min(j, 2)]).abs().mean()
    relation, text = (term / (targets.predicates >= 0).sum() for term in (relation, text))
    losses = Criterion(w, 2, 3, triplets)(outputs, targets, count_targets(targets))
    same(torch.stack(losses), [coord + 1 * relation + 0.1 * text, coord, relation, text, 0])


@pytest.mark.parametrize("boxed", [[1, 0, 1, 1, 1], [1, 0, 1, 0, 0], [1, 0, 0, 0, 0]])
def test_renumbering_the_staff_does_not_change_the_loss(boxed):
    outputs, targets, triplets = loss_case()
    predicates = torch.randint(-1, 4, (2, 5, 5)).masked_fill(torch.eye(5, dtype=torch.bool), -1)
    has_box = torch.tensor([boxed, boxed]).bool()
    targets = targets._replace(present=has_box | True, has_box=has_box, predicates=predicates)
    criterion = Criterion(LossSettings(), 2, 3, triplets)
    for order in ([0, 1, *staff] for staff in permutations((2, 3, 4))):
        renumbered = Targets(*(x[:, order] for x in targets[:3]), predicates[:, order][:, :, order], *targets[4:])
        same(*(torch.stack(criterion(outputs, either, count_targets(either))) for either in (targets, renumbered)))


def test_people_without_boxes_are_told_apart_by_what_they_do_to_each_other():
    outputs, targets, _ = loss_case()
    predicates = torch.full((2, 5, 5), -1)
    predicates[:, 2, 3], predicates[:, 3, 4] = 1, 2
    targets = targets._replace(present=targets.present | True, has_box=targets.has_box & False, predicates=predicates)
    order = [0, 1, 4, 2, 3]
    perfect = 20.0 * (predicates[:, order][:, :, order, None] == torch.arange(4)) - 10
    assert (
        Criterion(LossSettings(), 2, 3, None)(outputs._replace(predicates=perfect), targets, count_targets(targets))[2]
        < 1e-6
    )


@torch.enable_grad()
def test_a_box_that_no_file_gave_is_not_learnt_as_being_out_of_view():
    outputs, targets, _ = loss_case()
    logits = outputs.detections.has_box.requires_grad_()
    for unknown in False, True:
        own = targets._replace(box_unknown=targets.present & ~targets.has_box & unknown)
        loss = Criterion(LossSettings(), 2, 3, None)(outputs, own, count_targets(own)).total
        assert torch.autograd.grad(loss, logits)[0][..., 1].any() != unknown


def test_a_batch_without_relations_has_a_finite_loss_and_one_without_labels_has_none():
    outputs, targets, triplets = loss_case()
    criterion, unrelated = (
        Criterion(LossSettings(), 2, 3, triplets),
        targets._replace(predicates=torch.full((2, 5, 5), -1)),
    )
    assert 0 < criterion(outputs, unrelated, count_targets(unrelated)).relation < 100
    unlabelled = unrelated._replace(present=targets.present & False, has_box=targets.has_box & False)
    assert criterion(outputs, unlabelled, count_targets(unlabelled)).total > 0, (
        "an empty room teaches that nobody is there"
    )
    assert criterion(outputs, unlabelled._replace(labelled=~targets.labelled), count_targets(unlabelled)).total == 0
