"""A run's record, network and losses, at its start or where it left off."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...model.losses import Criterion
from ...model.network import TriTempOR
from ...model.resnet import ResNet50
from ...model.settings import BackboneSettings
from ...model.tensors import Outputs, Targets
from ..cache.text import Embeddings, read_embeddings
from ..core.compute.hardware import Hardware
from ..core.errors import InputError
from ..runs.anatomy import Architecture
from ..runs.checkpoints import load_weights
from ..runs.code_hash import code_hash
from ..runs.encoding import weights_hash
from ..runs.hub import find_architecture, library_config
from ..runs.lineage import anatomy_of, history_of, learnt_from
from ..runs.network import build_network, own_module
from ..runs.parts import class_name, require_named
from ..runs.pretrained import load_pretrained
from ..runs.record import CHECKPOINT, FORMAT, RunRecord, weights_of
from ..runs.weights import Weights
from .inheritance import inherit
from .plan import RunPlan
from .step import Objective


class Setup(NamedTuple):
    record: RunRecord
    objective: Objective
    remarks: list[str]
    """What the user should know about the start."""


class _ExtraLoss(nn.Module):
    """Holds the user's loss to what makes an update the same however it is split."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss
        if any(parameter.requires_grad for parameter in loss.parameters()):
            raise InputError(
                f"The loss {type(loss).__name__} has parameters, which would not learn. Move them to a head."
            )

    def forward(self, outputs: Outputs, targets: Targets) -> Tensor:
        values: Tensor = self.loss(outputs, targets)
        if values.shape != targets.labelled.shape:
            raise InputError(
                f"The loss {type(self.loss).__name__} must return one value for each window, of shape "
                f"{list(targets.labelled.shape)}, not {list(values.shape)}."
            )
        return values


def _open_parent(path: Path) -> Weights:
    if not path.exists():
        raise InputError(f"--init-from {path} does not exist. Name a run, an exported model or a weights file.")
    return Weights(weights_of(path) if path.is_dir() else path)


def _architecture(plan: RunPlan, parent: Weights | None) -> Architecture | None:
    """A parent's backbone comes with its weights. Its files are then not needed, but must not be another's."""
    settings = plan.config.model.backbone
    if plan.resumed:
        return plan.resumed.backbone
    if "backbone" in plan.parts:
        return None
    anatomy = parent and anatomy_of(parent)
    if not parent or not anatomy:
        return find_architecture(settings)
    require_named(anatomy.substitutes, plan.parts, f"{parent.path} was trained with", only=["backbone"])
    source = anatomy.backbone.source if anatomy.backbone else "the built-in ResNet-50"
    is_another = False
    if Path(settings.weights).name != Path(source).name:
        with suppress(InputError):
            is_another = bool(library_config(settings.weights))
    if is_another:
        raise InputError(
            f"The backbone of {parent.path} is {source}, so model.backbone.weights cannot be {settings.weights}."
        )
    return anatomy.backbone


def _record(plan: RunPlan, text: Embeddings | None, parent: Weights | None) -> RunRecord:
    return RunRecord(
        first_format=plan.resumed.first_format if plan.resumed else FORMAT,
        config=plan.config,
        manifest=plan.cache.manifest,
        text_model=text.model if text else None,
        text_width=text.predicates.shape[1] if text else 0,
        substitutes={part: class_name(own) for part, own in plan.parts.items()},
        code_hashes={part: code_hash(own) for part, own in plan.parts.items()},
        backbone=_architecture(plan, parent),
        source_px={
            view: sorted({own[view] for own in plan.cache.index.source_px.values()}) for view in plan.config.model.views
        },
        cache=plan.cache.path.resolve(),
        inputs=learnt_from(plan.cache, plan.config, text),
        history=history_of(plan.cache, plan.config, parent),
        initialised_from=plan.parent,
    )


def _start_from_published(network: TriTempOR, record: RunRecord) -> list[str]:
    config = record.config
    causes = load_pretrained(config.model, network.backbone, network.detector, network.view_temp)
    record.random_parts = list(causes)
    record.first_backbone = weights_hash(network.backbone)
    if "detector" not in causes:
        return []
    part = "backbone and the detector" if "backbone" in causes else "detector"
    rate = config.train.learning_rate
    return [f"Starting at random, and so at the full learning rate of {rate:g}: the {part} ({causes['detector']})."]


def _start_from_parent(network: TriTempOR, record: RunRecord, parent: Weights) -> list[str]:
    fresh = inherit(network, record.anatomy(), parent)
    record.random_parts = fresh.layers
    return [f"Starting from {parent.path}. Fresh: {'; '.join(fresh.titles) or 'nothing'}."]


def _about_parts(network: TriTempOR, record: RunRecord) -> Iterator[str]:
    settings, usual = record.config.model, BackboneSettings()
    if record.backbone:
        yield record.backbone.describe()
        if settings.backbone.stages != usual.stages:
            yield "All of it is used: model.backbone.stages is for the built-in ResNet-50 only."
    elif not isinstance(network.backbone, ResNet50) and settings.backbone.weights not in (usual.weights, "none"):
        yield f"Your backbone loads its own weights, so {settings.backbone.weights} is used only if it reads that."
    for part, section in ("view_temp", settings.view_temp), ("point_temp", settings.point_temp):
        if part in record.substitutes and not section.enabled:
            yield f"{record.substitutes[part]} is not used, since model.{part}.enabled is false."


def _start(network: TriTempOR, record: RunRecord, text: Embeddings | None, parent: Weights | None) -> list[str]:
    """Returns the remarks."""
    if text:
        network.knowledge_transfer.initialise_classifier(torch.from_numpy(text.predicates))  # type: ignore[operator]
    remarks = list(_about_parts(network, record))
    return remarks + (_start_from_parent(network, record, parent) if parent else _start_from_published(network, record))


def set_up(plan: RunPlan, has_checkpoint: bool, hardware: Hardware) -> Setup:
    config, before = plan.config, plan.resumed
    text_model = (before.text_model if before else config.model.text) or "none"
    text = None if text_model == "none" else read_embeddings(plan.cache, text_model)
    parent = _open_parent(plan.parent) if plan.parent and not has_checkpoint else None
    record = _record(plan, text, parent)
    torch.manual_seed(config.train.seed)
    network = build_network(record, plan.parts)
    remarks = []
    if before and has_checkpoint:
        load_weights(network, Weights(plan.folder / CHECKPOINT))
        record.history = before.history
        record.random_parts = before.random_parts
        record.first_backbone = before.first_backbone
    else:
        remarks = _start(network, record, text, parent)
    triplets = torch.from_numpy(text.triplets) if text else None
    extra = (
        _ExtraLoss(own_module("loss", plan.parts["loss"], config.model, network.shape))
        if "loss" in plan.parts
        else None
    )
    criterion = Criterion(config.loss, network.shape.unique, config.model.detector.staff_queries, triplets, extra)
    return Setup(record, Objective(network, criterion, hardware), remarks)
