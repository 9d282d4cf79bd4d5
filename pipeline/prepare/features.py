"""`tritemp cache-features`: runs a frozen backbone over the cached frames, once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ...model.network import seeded_backbone
from ..cache.blocks import write_block
from ..cache.index import FRAMES, add_stage, of_view, writing
from ..cache.reader import Cache, features_stage
from ..config import load_config
from ..hardware import default_device
from ..predict.inference import encode
from ..progress import progress_bar
from ..sources.images import decode_photo
from ..train.pretrained import checksum, load_pretrained


def cache_features(path: Path, config: str | Path | None = None, overrides: Sequence[str] = ()) -> int:
    """Returns the number of frames that had to be encoded."""
    remembered = Cache(path).index.config
    settings = load_config(config, overrides, remembered, remembered.prepare).model
    backbone = seeded_backbone(settings)
    load_pretrained(settings, backbone)
    backbone, name = backbone.to(default_device()), checksum(backbone)
    with writing(path):
        cache = Cache(path)
        cache.require(of_view(FRAMES, view) for view in settings.views)
        todo = [(view, block) for view in settings.views for block in cache.lacking(features_stage(name, view))]
        total = sum(len(cache.index.scenes_of(block)) for _, block in todo)
        with progress_bar("features", "frame", total=total) as bar:
            for view, block in todo:
                stage, scenes = features_stage(name, view), cache.index.scenes_of(block)
                frames = np.stack(
                    [decode_photo(jpeg) for jpeg in cache.read_many(of_view(FRAMES, view), "jpeg", scenes)]
                )
                maps = encode(backbone, torch.from_numpy(frames)).cpu().numpy()
                add_stage(path, stage)
                write_block(path / stage / block, {"maps": list(maps)}, cache.expected(stage)[block])
                bar.update(len(scenes))
    return total
