"""Untrained networks with their batches."""

import torch
from support import load_config

from tritemp.model.losses import Criterion, count_targets
from tritemp.model.network import TriTempOR
from tritemp.model.tensors import Shape
from tritemp.pipeline.cache.clips import ScanReader
from tritemp.pipeline.cache.reader import Cache
from tritemp.pipeline.core.compute.hardware import Hardware
from tritemp.pipeline.train.batches import TrainingBatches
from tritemp.pipeline.train.step import Objective

CPU = torch.device("cpu")
SHAPE = Shape(unique=6, predicates=14, span=3, text_width=32)
SMALL_PAPER = ["train.augment.short_sides=[96]", "train.batch=2"]


def build(cache, preset, *overrides, bf16=False):
    config = load_config(preset, ["model.backbone.frozen=false", *overrides])
    torch.manual_seed(0)
    criterion = Criterion(config.loss, 6, config.model.detector.staff_queries, torch.randn(7, 14, 7, 32))
    batches = TrainingBatches(ScanReader(Cache(cache), config.model.views), config)
    return Objective(TriTempOR(config.model, SHAPE), criterion, Hardware(CPU, bf16)), batches


def loss_and_gradients(objective, batch, forward=None):
    objective.zero_grad()
    loss = (forward or objective)(batch.clips, batch.targets, count_targets(batch.targets))[0]
    loss.backward()
    return loss.item(), {name: p.grad for name, p in objective.named_parameters() if p.requires_grad}
