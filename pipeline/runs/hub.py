"""Published models: their files, from a folder or the hub, and what kind of backbone they hold."""

import math
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from torch import Tensor

from ...model.backbone import IMAGENET_MEAN, IMAGENET_STD
from ...model.settings import BackboneSettings
from ..core.errors import InputError, first_line, warn
from ..core.files import read_json
from .anatomy import Architecture
from .library_backbone import as_maps, build_library_network, last_features, plain_config
from .tensor_files import read_tensors

IMAGENET = "timm/resnet50.a1_in1k"
WEIGHTS_FILE = "model.safetensors"
_ANY_SIZE_OPTIONS: tuple[dict[str, bool], ...] = ({"dynamic_img_size": True}, {"strict_img_size": False}, {})
"""Each family of timm's models has its own way of taking other sizes."""
_LIBRARY_FAULTS = (AssertionError, AttributeError, KeyError, RuntimeError, TypeError, ValueError)


def cannot_fetch(source: str, error: Exception) -> InputError:
    return InputError(
        f"Cannot fetch the weights {source} ({type(error).__name__}: {first_line(error)}). Without the internet, copy "
        "the model's folder here and pass --set model.backbone.weights=FOLDER."
    )


def read_checkpoint(source: str) -> dict[str, Tensor]:
    path = Path(source)
    if path.exists():
        return read_tensors(path / WEIGHTS_FILE if path.is_dir() else path)
    try:
        return read_tensors(Path(hf_hub_download(IMAGENET if source == "imagenet" else source, WEIGHTS_FILE)))
    except (OSError, ValueError, RuntimeError) as error:
        raise cannot_fetch(source, error) from None


def _read_config(source: str, name: str) -> dict[str, Any]:
    """Empty if the model has no such file."""
    try:
        path = Path(source, name) if Path(source).exists() else Path(hf_hub_download(source, name))
    except EntryNotFoundError:
        return {}
    except (OSError, ValueError, RuntimeError) as error:
        raise cannot_fetch(source, error) from None
    return dict(read_json(path, "model config")) if path.is_file() else {}


def library_config(source: str) -> dict[str, Any]:
    """Empty for the weights that the built-in ResNet-50 takes: DETR's, and those named as in torchvision."""
    if source in ("none", "imagenet", BackboneSettings().weights):
        return {}
    config = _read_config(source, "config.json")
    kind = config.get("architecture") or config.get("model_type")
    return {} if kind in (None, "detr", "resnet50") else config


def _of_timm(name: str, config: dict[str, Any]) -> tuple[list[Architecture], tuple[int, int]]:
    """The ways of building it, the most flexible first, and the size that it was trained at."""
    trained = config.get("pretrained_cfg", config)
    sizes = {key: trained[key] for key in ("input_size", "fixed_input_size") if key in trained}
    arguments = {"model_name": config["architecture"], "pretrained_cfg_overlay": sizes, **config.get("model_args", {})}
    arguments |= {"global_pool": config["global_pool"]} if config.get("global_pool") else {}
    mean, std = trained.get("mean", IMAGENET_MEAN), trained.get("std", IMAGENET_STD)
    ways = [
        Architecture(source=name, library="timm", arguments=arguments | option, mean=mean, std=std)
        for option in _ANY_SIZE_OPTIONS
    ]
    _, height, width = trained.get("input_size", (3, 224, 224))
    return ways, (height, width)


def _of_transformers(name: str, config: dict[str, Any], source: str) -> tuple[list[Architecture], tuple[int, int]]:
    """Of a model of pictures and text, such as CLIP, only the first half is wanted."""
    if "vision_config" in config:
        config = {"model_type": f"{config['model_type']}_vision_model"} | config["vision_config"]
    processor = _read_config(source, "preprocessor_config.json")
    if not processor:
        warn(f"{source} has no preprocessor_config.json, so its pixels are normalised as for ImageNet.")
    mean, std = processor.get("image_mean", IMAGENET_MEAN), processor.get("image_std", IMAGENET_STD)
    if processor.get("do_normalize") is False:
        mean, std = (0, 0, 0), (1, 1, 1)
    size = config.get("image_size") or 224
    height, width = size if isinstance(size, list) else (size, size)
    return [Architecture(source=name, library="transformers", arguments=plain_config(config), mean=mean, std=std)], (
        height,
        width,
    )


@torch.no_grad()
def _measured(architecture: Architecture, trained_px: tuple[int, int]) -> Architecture:
    """Its stride and width, and whether it takes other sizes, are found by running it."""
    network = build_library_network(architecture)

    def run(size: tuple[int, int]) -> Tensor:
        return last_features(
            network, architecture.library, torch.linspace(-1, 1, 3 * math.prod(size)).view(1, 3, *size)
        )

    features = run(trained_px)
    if not torch.equal(features.nan_to_num(), run(trained_px).nan_to_num()):
        raise ValueError("it gives other features each time, as a model does that hides patches at random")
    count = features.shape[1] if features.ndim == 3 else math.prod(features.shape[2:])
    stride = round(trained_px[0] / math.isqrt(count * trained_px[0] // trained_px[1]))
    maps = as_maps(features, (round(trained_px[0] / stride), round(trained_px[1] / stride)))
    found = architecture.model_copy(update={"stride": stride, "width": maps.shape[1]})
    try:
        as_maps(run((5 * stride, 7 * stride)), (5, 7))
    except _LIBRARY_FAULTS:
        return found.model_copy(update={"fixed_px": trained_px})
    return found


def find_architecture(settings: BackboneSettings) -> Architecture | None:
    """None for the built-in ResNet-50."""
    source = settings.weights
    config = library_config(source)
    if not config:
        return None
    name = Path(source).resolve().name if Path(source).exists() else source
    ways, trained_px = _of_timm(name, config) if "architecture" in config else _of_transformers(name, config, source)
    fault: Exception | None = None
    with torch.random.fork_rng(devices=[]):
        for way in ways:
            try:
                return _measured(way, trained_px)
            except _LIBRARY_FAULTS as error:
                fault = error
    raise InputError(f"model.backbone.weights = {source} cannot serve as an image backbone: {first_line(fault)}.")
