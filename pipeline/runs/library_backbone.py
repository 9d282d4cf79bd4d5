"""Any image backbone of transformers or timm. Both are imported only here, and neither may run code from a hub."""

import inspect
import math
import re
from contextlib import nullcontext
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from ...model.backbone import Backbone, ParameterGroups
from ...model.half_precision import without_bf16
from ...model.settings import ModelSettings
from ..core.errors import InputError
from .anatomy import Architecture

MAX_EXTRA_TOKENS = 16
"""Class and register tokens, which come before those of the patches."""


def _transformers_class(architecture: Architecture) -> tuple[Any, Any]:
    """The class and its config. A model with a backbone class gives its maps in order; others give their tokens."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.for_model(**plain_config(architecture.arguments))
    classes = transformers.MODEL_FOR_BACKBONE_MAPPING
    return (classes if type(config) in classes else transformers.MODEL_MAPPING)[type(config)], config


def plain_config(config: dict[str, Any]) -> dict[str, Any]:
    """Without paths, class labels and choices of layer, and without the keys through which code could be fetched."""
    unwanted = re.compile(
        r"_.*|.*_implementation|auto_map|quantization_config|id2label|label2id|out_(features|indices)|(torch_)?dtype"
    )
    kept = {key: value for key, value in config.items() if not unwanted.fullmatch(key)}
    return {key: plain_config(value) if isinstance(value, dict) else value for key, value in kept.items()}


def build_library_network(architecture: Architecture) -> Any:
    """With random weights."""
    if architecture.library == "transformers":
        network_class, config = _transformers_class(architecture)
        return network_class(config).eval()
    try:
        import timm
    except ImportError:
        raise InputError(
            f"The backbone {architecture.source} needs timm. Install it with `pip install timm`."
        ) from None
    if architecture.arguments["model_name"] not in timm.list_models():
        raise InputError(
            f"timm {timm.__version__} has no model {architecture.arguments['model_name']!r}. Upgrade timm."
        )
    return timm.create_model(**architecture.arguments, pretrained=False, checkpoint_path=None, num_classes=0).eval()


def load_transformers_weights(architecture: Architecture, source: str) -> dict[str, Tensor]:
    """Those that the checkpoint holds, under the names that the network has for them."""
    network_class, config = _transformers_class(architecture)
    options = {"dtype": torch.float32, "use_safetensors": True, "output_loading_info": True}
    network, loading = network_class.from_pretrained(source, config=config, **options)
    return {name: tensor for name, tensor in network.state_dict().items() if name not in loading["missing_keys"]}


def last_features(network: Any, library: str, pixels: Tensor) -> Tensor:
    """Maps [n, C, h, w], or tokens [n, tokens, C]."""
    if library == "timm":
        features = cast(Tensor, network.forward_features(pixels))
        return features.movedim(-1, 1) if getattr(network, "output_fmt", "") == "NHWC" else features
    can_stretch = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
    outputs = network(pixel_values=pixels, **({"interpolate_pos_encoding": True} if can_stretch else {}))
    return cast(Tensor, outputs["feature_maps"][-1] if "feature_maps" in outputs else outputs["last_hidden_state"])


def as_maps(features: Tensor, cells: tuple[int, int]) -> Tensor:
    """[n, C, h, w]"""
    if features.ndim == 3 and 0 <= features.shape[1] - math.prod(cells) <= MAX_EXTRA_TOKENS:
        features = features[:, -math.prod(cells) :].mT.unflatten(2, cells)
    if features.shape[2:] != cells:
        raise ValueError(f"its features of shape {list(features.shape)} are no map of {cells[0]} x {cells[1]} cells")
    return features


class LibraryBackbone(Backbone):
    """Its norms keep their statistics and its dropout is off, also while it learns, as in DETR's backbone."""

    def __init__(self, architecture: Architecture, _: ModelSettings | None = None) -> None:
        super().__init__(architecture.stride, architecture.width, architecture.mean, architecture.std)
        self.architecture = architecture
        self.network = build_library_network(architecture)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self

    def parameter_groups(self) -> ParameterGroups:
        return ParameterGroups(backbone_rate=self.parameters())

    def encode(self, pixels: Tensor) -> Tensor:
        cells = self.cells(*pixels.shape[2:])
        if self.architecture.fixed_px:
            pixels = F.interpolate(pixels, self.architecture.fixed_px, mode="bilinear", antialias=True)
        learns_on_a_cpu = torch.is_grad_enabled() and not pixels.is_cuda
        with without_bf16(pixels.device) if learns_on_a_cpu else nullcontext():
            features = last_features(self.network, self.architecture.library, pixels)
        maps = as_maps(features, self.cells(*pixels.shape[2:]))
        return maps if maps.shape[2:] == cells else F.interpolate(maps, cells, mode="bilinear")
