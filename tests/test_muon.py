import pytest
import torch
from networks import SHAPE
from support import load_config

from tritemp.model.network import TriTempOR
from tritemp.pipeline.train.muon import Muon
from tritemp.pipeline.train.optimiser import build_optimiser


def test_the_steps_are_torchs_but_for_its_rounding():
    torch.manual_seed(0)
    shapes = (16, 40), (40, 16), (16, 40), (16, 4, 3, 3)
    ours = [torch.randn(shape) for shape in shapes]
    ours[3] = ours[3].contiguous(memory_format=torch.channels_last)
    start, theirs = ([weight.flatten(1).clone() for weight in ours] for _ in range(2))
    optimisers = Muon([{"params": ours}], 0.1, 0.2), torch.optim.Muon(theirs, 0.1, 0.2, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for own, other in zip(ours, theirs):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.flatten(1).clone()
        for optimiser in optimisers:
            optimiser.step()
    for own, other, before in zip(ours, theirs, start):
        assert (own.flatten(1) - other).norm() < 0.02 * (other - before).norm()


def test_a_layer_without_a_gradient_only_decays():
    weight = torch.ones(16, 16)
    weight.grad = torch.zeros(16, 16)
    Muon([{"params": [weight]}], 0.1, 0.5).step()
    assert weight.unique().tolist() == pytest.approx([0.95])


def test_muon_takes_only_new_hidden_layers_and_adamw_all_the_others():
    config = load_config("plus")
    network = TriTempOR(config.model, SHAPE)
    names = {weight: name for name, weight in network.named_parameters() if weight.requires_grad}
    adamw, muon = (
        [names[weight] for group in part.param_groups for weight in group["params"]]
        for part in build_optimiser(network, config.train).parts
    )
    assert sorted(adamw + muon) == sorted(names.values())
    assert {"spots.views.0.narrow.0.weight", "unification.region.weight"} <= set(muon)
    assert not [name for name in muon if name.startswith(("backbone", "detector.encoder", "detector.decoder"))]
    assert {"spots.views.0.evidence.weight", "knowledge_transfer.classifier.weight"} <= set(adamw)
