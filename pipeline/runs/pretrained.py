"""Starts the network from published weights, read straight from their safetensors file."""

import re
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ...model.backbone import Backbone
from ...model.entity_decoder import EntityDecoder
from ...model.resnet import BLOCKS, DETR_WIDTH, ResNet50
from ...model.settings import ModelSettings
from ...model.view_temp import ViewTemp
from ..core.errors import InputError, short_list
from .hub import cannot_fetch, read_checkpoint
from .library_backbone import LibraryBackbone, load_transformers_weights

GENTLE_GAIN, ATTENTION_GAIN = 0.1, 0.25
_DETR_RESNET = "model.backbone.conv_encoder.model."
_DETR_TRANSFORMER = {
    r"^(en|de)coder\.": r"model.\1coder.layers.",
    r"^norm\.": "model.decoder.layernorm.",
    r"^box\.(\d)": lambda match: f"bbox_predictor.layers.{int(match[1]) // 2}",
    r"^query_positions": "model.query_position_embeddings.weight",
}


def _fill(module: nn.Module, names: dict[str, str], weights: dict[str, Tensor], source: str) -> None:
    if missing := [theirs for theirs in names.values() if theirs not in weights]:
        raise InputError(
            f"{source} lacks {short_list(missing, 2)}. Expected DETR ResNet-50, or a ResNet-50 as in torchvision."
        )
    own = module.state_dict()
    module.load_state_dict({ours: weights[theirs][: len(own[ours])] for ours, theirs in names.items()}, strict=False)


def _fill_resnet(backbone: ResNet50, weights: dict[str, Tensor], prefix: str, source: str) -> None:
    too_deep = [f"{prefix}layer{stage}.{count}.conv1.weight" for stage, count in enumerate(BLOCKS, start=1)]
    if any(name in weights for name in too_deep):
        raise InputError(f"{source} holds a deeper network than ResNet-50. Name it as a model of transformers or timm.")
    _fill(backbone.resnet, {name: prefix + name for name in backbone.resnet.state_dict()}, weights, source)


def _fill_library_backbone(backbone: LibraryBackbone, source: str) -> None:
    """Only a norm that transformers puts after the last map, and a pooler that is never used, may be missing."""
    if backbone.architecture.library == "timm":
        weights = read_checkpoint(source)
    else:
        try:
            weights = load_transformers_weights(backbone.architecture, source)
        except (OSError, ValueError, RuntimeError) as error:
            raise cannot_fetch(source, error) from None
    own = backbone.network.state_dict()
    needed = [
        name for name in own if not re.search(r"hidden_states_norms\.|pooler\.|mask_token|num_batches_tracked", name)
    ]
    if unfit := [name for name in needed if name not in weights or weights[name].shape != own[name].shape]:
        raise InputError(f"{source} lacks {short_list(unfit, 2)}, or has other sizes than its config.json says.")
    backbone.network.load_state_dict({name: weights[name] for name in own if name in weights}, strict=False)


def unlike_detr(settings: ModelSettings) -> list[str]:
    """The settings that keep DETR's transformer from fitting."""
    fits = {
        "width": settings.width == DETR_WIDTH,
        "heads": settings.heads == 8,
        "feedforward": settings.feedforward == 2048,
        "backbone.stages": settings.backbone.stages == 4,
        "detector.encoder_layers": settings.detector.encoder_layers <= 6,
        "detector.decoder_layers": settings.detector.decoder_layers <= 6,
        "detector.from_peaks": not settings.detector.from_peaks,
    }
    return [f"model.{name}" for name, fit in fits.items() if not fit]


@torch.no_grad()
def _start_gently(detector: EntityDecoder, view_temp: Iterable[nn.Module]) -> None:
    """DETR's decoder is chaotic on a task that it has not learnt: a last bit of its input can move a box far.

    Its attention to the picture, with logits of up to 200, is softened. ViewTemp at first adds little to the features
    that DETR knows, and the boxes depend little on them. Every entity starts with a box, since no gradient reaches
    PointTemp through one that has none.
    """
    for layer in detector.decoder:
        for values in layer.get_submodule("encoder_attn.q_proj").parameters():
            values.mul_(ATTENTION_GAIN)
    last_layers = [detector.box[-1], detector.scores, *(mix.merge[-1] for mix in view_temp if type(mix) is ViewTemp)]
    for layer in last_layers:
        layer.get_parameter("weight").mul_(GENTLE_GAIN)
    detector.scores.bias.copy_(torch.tensor([0.0, 1.0]))


def load_pretrained(
    settings: ModelSettings, backbone: Backbone, detector: nn.Module | None = None, view_temp: Iterable[nn.Module] = ()
) -> dict[str, str]:
    """Fills the backbone; and the detector too, if it and the checkpoint are both DETR.

    Returns the parts that stay random, and why.
    """
    source = settings.backbone.weights
    if isinstance(backbone, LibraryBackbone):
        _fill_library_backbone(backbone, source)
        return {"detector": f"{source} holds a backbone alone"}
    if not isinstance(backbone, ResNet50):
        return {"detector": "DETR's weights do not fit a backbone of your own"}
    if source == "none":
        return dict.fromkeys(("backbone", "detector"), "model.backbone.weights is none")
    weights = read_checkpoint(source)
    is_detr = any(name.startswith(_DETR_RESNET) for name in weights)
    prefix = _DETR_RESNET if is_detr else ""
    _fill_resnet(backbone, weights, prefix, source)
    if not is_detr:
        return dict.fromkeys(("backbone.projection", "detector"), f"{source} holds a ResNet alone")
    names = {name: f"model.input_projection.{name}" for name in backbone.projection.state_dict()}
    _fill(backbone.projection, names, weights, source)
    if not isinstance(detector, EntityDecoder):
        return {"detector": "it is one of your own"}
    if unlike := unlike_detr(settings):
        return {"detector": f"DETR's weights do not fit {short_list(unlike, 3)}"}
    names = {
        name: re.sub(pattern, theirs, name)  # type: ignore[call-overload]
        for name in detector.state_dict()
        for pattern, theirs in _DETR_TRANSFORMER.items()
        if re.match(pattern, name)
    }
    _fill(detector, names, weights, source)
    _start_gently(detector, view_temp)
    return {}
