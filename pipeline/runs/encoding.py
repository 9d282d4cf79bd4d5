"""Runs a backbone that no longer learns."""

import hashlib

import torch
from torch import Tensor, nn

from ...model.backbone import Backbone
from ...model.half_precision import low_precision
from ...model.resnet import ResNet50
from ..cache.stages import features_name
from ..core.compute.hardware import Hardware
from ..core.files import digest
from .code_hash import code_hash
from .library_backbone import LibraryBackbone

GPU_PICTURES = 16


def snapshot(backbone: Backbone, hardware: Hardware) -> Backbone:
    return backbone.snapshot(low_precision(hardware.device) if hardware.bf16 else torch.float32)


@torch.no_grad()
def encode_pictures(backbone: Backbone, pictures: Tensor, hardware: Hardware) -> Tensor:
    """Pictures [n, H, W, 3] to features [n, h, w, C], of the type that the cache stores.

    A CPU takes one at a time: that stays within its caches, and makes a frame's features independent of its batch.
    """
    with hardware.arithmetic(), hardware.autocast():
        features = torch.cat([backbone(part) for part in pictures.split(GPU_PICTURES if hardware.is_gpu else 1)])
    return features if hardware.exact else features.half()


def _content(module: nn.Module) -> "hashlib._Hash":
    content = hashlib.sha256()
    for tensor in module.state_dict().values():
        content.update(tensor.to("cpu", torch.float32).contiguous().numpy().data)
    return content


def weights_hash(module: nn.Module) -> str:
    return _content(module).hexdigest()[:16]


def features_of(backbone: Backbone, hardware: Hardware) -> str:
    """The name under which a cache holds them. It follows the weights, and whatever else shapes the features."""
    content = _content(backbone)
    if isinstance(backbone, LibraryBackbone):
        content.update(backbone.architecture.model_dump_json(exclude={"source"}).encode())
    elif type(backbone) is not ResNet50:
        content.update(digest(code_hash(backbone), backbone.mean.tolist(), backbone.std.tolist()).encode())
    return features_name(content.hexdigest()[:12], hardware.exact)
