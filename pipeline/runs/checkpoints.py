"""Weights and training state, as safetensors. Nothing is pickled, and each file is replaced in one step."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor, nn

from ..core.config import TrainSettings
from ..core.errors import InputError, short_list
from ..core.files import replacing
from ..core.migrations import version_1_optimiser_order
from .tensor_files import read_tensors
from .weights import Notes, Progress, Weights

_OPTIMISER, _AVERAGE = "optimiser/", "average/"
Moments = defaultdict[Tensor, dict[str, Tensor]]
"""An optimiser's state."""


def _save(tensors: dict[str, Tensor], path: Path, progress: Progress, notes: Notes) -> None:
    users = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())
    # safetensors refuses tensors that share their memory, as the layers of some backbones do.
    plain = {
        name: tensor.detach().to("cpu", copy=users[tensor.untyped_storage().data_ptr()] > 1).contiguous()
        for name, tensor in tensors.items()
    }
    with replacing(path) as partial:
        try:
            save_file(plain, partial, notes.metadata(progress))
        except SafetensorError as error:
            raise InputError(f"Cannot write {path}: {error}. The file before it is kept.") from None


def save_weights(model: nn.Module, path: Path, progress: Progress, notes: Notes) -> None:
    _save(model.state_dict(), path, progress, notes)


def save_checkpoint(
    model: nn.Module, moments: Moments, means: Mapping[str, Tensor], path: Path, progress: Progress, notes: Notes
) -> None:
    state = {
        f"{_OPTIMISER}{name}/{key}": value
        for name, parameter in model.named_parameters()
        for key, value in moments.get(parameter, {}).items()
    }
    state |= {_AVERAGE + name: mean for name, mean in means.items()}
    _save(model.state_dict() | state, path, progress, notes)


def load_training_state(
    model: nn.Module, moments: Moments, means: Mapping[str, Tensor], path: Path, settings: TrainSettings
) -> None:
    """Fills `moments` and `means`."""
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    numbered = version_1_optimiser_order(trained, settings.backbone_rate, settings.detector_rate)
    for entry, tensor in read_tensors(path).items():
        if entry.startswith(_OPTIMISER):
            _, name, key = entry.split("/")
            parameter = trained[numbered[int(name)] if name.isdigit() else name]
            # Fused AdamW walks memory in order, so a moment must be laid out as its parameter is (channels last).
            place = torch.empty_like(parameter) if tensor.ndim else parameter.new_empty(())
            moments[parameter][key] = place.copy_(tensor)
        elif entry.startswith(_AVERAGE):
            means[entry.removeprefix(_AVERAGE)].copy_(tensor)


def network_tensors(source: Weights) -> dict[str, Tensor]:
    try:
        tensors = load(source.content())
    except SafetensorError as error:
        raise InputError(f"{source.path}: cannot read the weights: {error}") from None
    return {name: tensor for name, tensor in tensors.items() if not name.startswith((_OPTIMISER, _AVERAGE))}


def unfit_tensors(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> list[str]:
    """Those that only one side has, or that differ in shape."""
    our_shapes, their_shapes = ({(name, tensor.shape) for name, tensor in side.items()} for side in (ours, theirs))
    return sorted({name for name, _ in our_shapes ^ their_shapes})


def load_tensors(model: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    if unfit := unfit_tensors(model.state_dict(), tensors):
        raise InputError(f"The weights in {source} are of another model. They differ in {short_list(unfit, 3)}.")
    model.load_state_dict(tensors)


def load_weights(model: nn.Module, source: Weights) -> None:
    load_tensors(model, network_tensors(source), source.path)
