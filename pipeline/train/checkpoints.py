"""Weights and training state, as safetensors. Nothing is pickled, and each file is replaced in one step."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from ...model.network import Parts, TriTempOR
from ...model.tensors import Shape
from ..config import TrainSettings
from ..errors import InputError, some
from ..files import replacing
from ..migrations import version_1_optimiser_order
from ..provenance import History
from .pretrained import read_weights
from .run import RunRecord
from .weights import Progress, Weights

_OPTIMISER = "optimiser/"


def _save(tensors: dict[str, Tensor], path: Path, progress: Progress, history: History) -> None:
    with replacing(path) as partial:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        try:
            save_file(plain, partial, {"progress": json.dumps(asdict(progress)), "history": history.model_dump_json()})
        except SafetensorError as error:
            raise InputError(f"Cannot write {path}: {error}. The file before it is kept.") from None


def save_weights(model: nn.Module, path: Path, progress: Progress, history: History) -> None:
    _save(model.state_dict(), path, progress, history)


def save_checkpoint(model: nn.Module, optimiser: Optimizer, path: Path, progress: Progress, history: History) -> None:
    moments = {
        f"{_OPTIMISER}{name}/{key}": value
        for name, parameter in model.named_parameters()
        for key, value in optimiser.state.get(parameter, {}).items()
    }
    _save(model.state_dict() | moments, path, progress, history)


def load_optimiser(model: nn.Module, optimiser: Optimizer, path: Path, settings: TrainSettings) -> None:
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    numbered = version_1_optimiser_order(trained, settings.backbone_rate, settings.detector_rate)
    for entry, tensor in read_weights(path).items():
        if entry.startswith(_OPTIMISER):
            _, name, key = entry.split("/")
            parameter = trained[numbered[int(name)] if name.isdigit() else name]
            # Fused AdamW walks memory in order, so a moment must be laid out as its parameter is (channels last).
            place = torch.empty_like(parameter) if tensor.ndim else parameter.new_empty(())
            optimiser.state[parameter][key] = place.copy_(tensor)


def load_weights(model: nn.Module, source: Weights) -> None:
    try:
        weights = load(source.content())
    except SafetensorError as error:
        raise InputError(f"{source.path}: cannot read the weights: {error}") from None
    found = {name: tensor.shape for name, tensor in weights.items() if not name.startswith(_OPTIMISER)}
    if unfit := sorted(
        {name for name, _ in found.items() ^ {n: t.shape for n, t in model.state_dict().items()}.items()}
    ):
        raise InputError(f"The weights in {source.path} are of another model. They differ in {some(unfit, 3)}.")
    model.load_state_dict({name: weights[name] for name in found})


def build_model(record: RunRecord, parts: Parts | None) -> TriTempOR:
    if (given := (parts or Parts()).substitutes()) != record.substitutes:
        raise InputError(
            f"This run was made with the substitute parts {record.substitutes}, and was given {given}. "
            "Pass the same `parts` from Python."
        )
    manifest, config = record.manifest, record.config
    shape = Shape(len(manifest.entities), len(manifest.predicates), config.prepare.points.span, record.text_width)
    return TriTempOR(config.model, shape, parts)
