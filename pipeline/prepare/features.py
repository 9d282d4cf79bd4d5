"""`tritemp cache-features`: runs a frozen backbone over the cached frames, once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ...model.backbone import Backbone
from ...model.network import Parts
from ..cache.blocks import write_block
from ..cache.index import add_stage, lock_cache, read_index
from ..cache.reader import Cache
from ..cache.stages import Kind, Stage, for_views
from ..core.arrays import Array
from ..core.choices import Request
from ..core.compute.hardware import Hardware
from ..core.compute.transfer import upload
from ..core.config import FrameSettings
from ..core.errors import InputError
from ..core.jpeg import decode_jpeg
from ..core.progress import progress_bar
from ..runs.encoding import encode_pictures, features_of, snapshot
from ..runs.network import published_backbone
from ..runs.parts import import_parts, require_named
from ..transforms.frames import BAR_GREY, frame_size


def store_features(path: Path, backbone: Backbone, views: Sequence[int], hardware: Hardware) -> int:
    """Returns the number of frames that had to be encoded."""
    name = features_of(backbone, hardware)
    backbone = snapshot(backbone.to(hardware.device), hardware)
    with lock_cache(path):
        cache = Cache(path)
        cache.require(for_views(Kind.FRAMES, views))
        stages = for_views(Kind.FEATURES, views, name)
        todo = [(stage, block) for stage in stages for block in cache.missing_blocks(stage)]
        total = sum(len(cache.scans_of(block)) for _, block in todo)
        if todo:
            hardware.announce()
        with progress_bar("features", "frame", total=total) as bar:
            for stage, block in todo:
                jpegs = cache.read_many(Stage(Kind.FRAMES, stage.view), "jpeg", cache.scans_of(block))
                frames = torch.from_numpy(np.stack([decode_jpeg(jpeg) for jpeg in jpegs]))
                maps = encode_pictures(backbone, upload(frames, hardware.device), hardware)
                if not torch.stack(maps.aminmax()).isfinite().all():
                    raise InputError(
                        f"The backbone's features of the scans from {block} are not finite. "
                        "If they are too large for half precision, use --set machine.precision=fp32."
                    )
                add_stage(path, stage)
                columns = {"maps": list(maps.cpu().numpy())}
                write_block(path / stage.folder / block, columns, cache.fingerprints(stage)[block])
                bar.update(len(jpegs))
    return total


def blank_features(backbone: Backbone, frames: FrameSettings, hardware: Hardware) -> Array:
    """Those that a cache holds of a missing view."""
    frame = torch.full((1, *frame_size(frames), 3), BAR_GREY, dtype=torch.uint8, device=hardware.device)
    return encode_pictures(snapshot(backbone.to(hardware.device), hardware), frame, hardware)[0].cpu().numpy()


def cache_features(path: Path, request: Request, parts: Parts | None = None) -> int:
    index = read_index(path)
    config = request.config(index.choices, index.prepare)
    own = import_parts(request.parts, parts)
    require_named(request.choices(index.choices).parts, own, f"The cache {path} was prepared for", only=["backbone"])
    hardware = Hardware.find(config.machine.precision)
    backbone = published_backbone(config.model, own)
    return store_features(path, backbone, config.model.views, hardware)
