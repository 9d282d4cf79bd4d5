"""`tritemp cache-features`: runs a frozen backbone over the cached frames, once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ...model.backbone import Backbone
from ...model.network import seeded_backbone
from ..cache.blocks import write_block
from ..cache.index import FRAMES, add_stage, of_view, writing
from ..cache.reader import Cache, features_name, features_stage
from ..compute.hardware import Hardware
from ..compute.transfer import upload
from ..config import load_config
from ..predict.inference import encode_pictures, snapshot
from ..progress import progress_bar
from ..sources.images import decode_photo
from ..train.pretrained import checksum, load_pretrained


def store_features(path: Path, backbone: Backbone, views: Sequence[int], hardware: Hardware) -> int:
    """Returns the number of frames that had to be encoded."""
    name = features_name(checksum(backbone), hardware.exact)
    backbone = snapshot(backbone.to(hardware.device), hardware)
    with writing(path):
        cache = Cache(path)
        cache.require(of_view(FRAMES, view) for view in views)
        todo = [(view, block) for view in views for block in cache.lacking(features_stage(name, view))]
        total = sum(len(cache.index.scenes_of(block)) for _, block in todo)
        if todo:
            hardware.announce()
        with progress_bar("features", "frame", total=total) as bar:
            for view, block in todo:
                stage, scenes = features_stage(name, view), cache.index.scenes_of(block)
                frames = np.stack(
                    [decode_photo(jpeg) for jpeg in cache.read_many(of_view(FRAMES, view), "jpeg", scenes)]
                )
                maps = encode_pictures(backbone, upload(torch.from_numpy(frames), hardware.device), hardware)
                add_stage(path, stage)
                write_block(path / stage / block, {"maps": list(maps.cpu().numpy())}, cache.expected(stage)[block])
                bar.update(len(scenes))
    return total


def cache_features(path: Path, config: str | Path | None = None, overrides: Sequence[str] = ()) -> int:
    remembered = Cache(path).index.config
    settings = load_config(config, overrides, remembered, remembered.prepare)
    hardware = Hardware.find(settings.machine.precision)
    backbone = seeded_backbone(settings.model)
    load_pretrained(settings.model, backbone)
    return store_features(path, backbone, settings.model.views, hardware)
