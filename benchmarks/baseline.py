"""The same jobs done in the obvious way, to measure against."""

import numpy as np
import open3d
import torch
from PIL import Image, ImageEnhance, ImageOps


def prepare_scan(scan):
    """Two frames, 3 cm voxels, 2,048 anchors and 32 neighbours of each. It makes no boxes and writes nothing."""
    frames = [
        Image.open(scan.photos[view]).convert("RGB").resize((1067, 800), Image.Resampling.BILINEAR) for view in (1, 6)
    ]
    voxels = open3d.io.read_point_cloud(str(scan.cloud.path)).voxel_down_sample(0.03 * 500)
    anchors, tree = voxels.farthest_point_down_sample(2048), open3d.geometry.KDTreeFlann(voxels)
    return frames, [np.asarray(tree.search_knn_vector_3d(anchor, 32)[1]) for anchor in np.asarray(anchors.points)]


def training_sample(scans, rng):
    """Six augmented pictures at short side 640, and three clouds of 204,800 points, from the raw files."""
    factors, flip, pictures, clouds = rng.uniform(0.6, 1.4, 3), rng.random() < 0.5, [], []
    for scan in scans:
        for view in 1, 6:
            picture = Image.open(scan.photos[view]).convert("RGB").resize((853, 640), Image.Resampling.BILINEAR)
            for enhancer, factor in zip((ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color), factors):
                picture = enhancer(picture).enhance(factor)
            pictures.append(np.asarray(ImageOps.mirror(picture) if flip else picture))
        cloud = open3d.io.read_point_cloud(str(scan.cloud.path))
        chosen = rng.choice(len(cloud.points), 204_800, replace=False)
        clouds.append(np.hstack([np.asarray(cloud.points)[chosen], np.asarray(cloud.colors)[chosen]]))
    return np.stack(pictures), np.stack(clouds)


@torch.inference_mode()
def embed_one_at_a_time(network, tokenizer, sentences):
    return torch.stack(
        [network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in sentences]
    )
