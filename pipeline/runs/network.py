"""Builds a run's network, and holds the user's own parts to what they must do."""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...model.backbone import Backbone
from ...model.network import Parts, TriTempOR, seeded_backbone
from ...model.settings import ModelSettings
from ...model.tensors import Shape
from ...model.view_temp import ViewTemp
from ..core.errors import InputError, short_list
from .anatomy import Architecture
from .checkpoints import load_weights
from .hub import find_architecture
from .library_backbone import LibraryBackbone
from .parts import OwnParts, class_name, require_named
from .pretrained import load_pretrained
from .record import RunRecord
from .saved import SavedModel

PROBE_CELLS = (4, 6)


def _check_parameter_groups(backbone: Backbone, name: str) -> None:
    listed = Counter(id(parameter) for group in backbone.parameter_groups() for parameter in group)
    if unfit := [
        key for key, values in backbone.named_parameters() if values.requires_grad and listed[id(values)] != 1
    ]:
        raise InputError(
            f"{name}.parameter_groups must list each parameter that learns once: see {short_list(unfit, 3)}."
        )


def _own_backbone(make: Callable[..., Backbone], settings: ModelSettings) -> Backbone:
    name = class_name(make)
    backbone = None if inspect.isabstract(make) else make(settings)
    if not isinstance(backbone, Backbone):
        raise InputError(f"{name} must be a subclass of tritemp.Backbone, with `encode` and `parameter_groups`.")
    _check_parameter_groups(backbone, name)
    height, width = (backbone.stride * cells for cells in PROBE_CELLS)
    with torch.no_grad():
        _, *cells, channels = backbone.eval()(torch.zeros(1, height, width, 3, dtype=torch.uint8)).shape
    if (*cells, channels) != (*PROBE_CELLS, backbone.width):
        raise InputError(
            f"{name} states stride {backbone.stride} and width {backbone.width}, but from {height} x {width} pixels it "
            f"gives {channels} channels of {' x '.join(map(str, cells))} cells."
        )
    return backbone.train()


def _require_a_map_for_each_window(window: int, module: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
    clips, frames, *rest = inputs[0].shape
    wanted = [clips * (frames - window + 1), *rest]
    found = list(getattr(output, "shape", ()))
    if found != wanted:
        raise InputError(f"{type(module).__name__} must return a map for each window, of shape {wanted}, not {found}.")


def own_module(part: str, make: Callable[..., nn.Module], settings: ModelSettings, *arguments: object) -> nn.Module:
    module = make(settings, *arguments)
    if not isinstance(module, nn.Module):
        raise InputError(f"The {part} {class_name(make)} must be a torch.nn.Module, or make one.")
    if part == "view_temp" and type(module) is not ViewTemp:
        module.register_forward_hook(partial(_require_a_map_for_each_window, settings.window))
    return module


def network_parts(own: OwnParts, architecture: Architecture | None) -> Parts:
    checked: dict[str, Any] = {part: partial(own_module, part, make) for part, make in own.items()}
    if "backbone" in own:
        checked["backbone"] = partial(_own_backbone, own["backbone"])
    elif architecture:
        checked["backbone"] = partial(LibraryBackbone, architecture)
    return Parts(**checked)


def published_backbone(settings: ModelSettings, own: OwnParts) -> Backbone:
    """As a new run starts with it."""
    architecture = None if "backbone" in own else find_architecture(settings.backbone)
    backbone = seeded_backbone(settings, network_parts(own, architecture))
    load_pretrained(settings, backbone)
    return backbone


def build_network(record: RunRecord, own: OwnParts) -> TriTempOR:
    """With random weights."""
    entities, predicates = record.manifest.vocabulary
    shape = Shape(len(entities), len(predicates), record.config.prepare.points.span, record.text_width)
    return TriTempOR(record.config.model, shape, network_parts(own, record.backbone))


def load_network(model: SavedModel) -> TriTempOR:
    """On the CPU, ready to predict."""
    require_named(model.record.network_substitutes, model.parts, f"{model.folder} was trained with")
    with torch.random.fork_rng(devices=[]):
        network = build_network(model.record, model.parts)
    load_weights(network, model.weights)
    return network.eval()
