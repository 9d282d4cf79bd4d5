"""Voxel clouds, and the anchors and neighbourhoods that PointTemp convolves over."""

from collections import deque
from typing import Any, NamedTuple

import fpsample
import numpy as np
from scipy.spatial import KDTree

from ..config import PointSettings
from ..sources.cameras import Array, Camera
from ..sources.clouds import Cloud, load_open3d

REACH_M = 30.0
"""Points further than this from the origin along any axis are outliers."""
LEVELS = 4


class Neighbourhoods(NamedTuple):
    """One scan's input to PointTemp. `model/tensors.py` describes the arrays."""

    anchors_m: Array
    patches: Array
    links: Array
    parents: Array


def voxelise(cloud: Cloud, voxel_m: float) -> Cloud:
    """The mean position and colour of each occupied voxel, in grid order. Drops NaN points and outliers."""
    points_m, colours = cloud
    if not -REACH_M < points_m.min(initial=0) <= points_m.max(initial=0) < REACH_M:
        kept = (np.abs(points_m) < REACH_M).all(axis=1)
        points_m, colours = points_m[kept], colours[kept]
    if not len(points_m):
        raise ValueError(f"it has no finite point within {REACH_M:.0f} m of the origin")
    open3d = load_open3d()
    # Open3D lays its grid from the lowest point. A fixed point below all others keeps the grid still between scans.
    corner = np.full((1, 3), -REACH_M - 1)
    dense = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(np.concatenate([points_m, corner])))
    dense.colors = open3d.utility.Vector3dVector(np.concatenate([colours, corner]))
    sparse = dense.voxel_down_sample(voxel_m)
    means_m = np.asarray(sparse.points)
    cells = np.rint((means_m - corner) / voxel_m).astype(np.int64)
    order = np.argsort(cells @ [1 << 20, 1 << 40, 1])[1:]
    return Cloud(
        means_m.take(order, 0).astype(np.float32), np.asarray(sparse.colors).take(order, 0).round().astype(np.uint8)
    )


def farthest_points(points_m: Array, count: int) -> Array:
    """Indices in the order of choice, so that the first half of them is a coarser sample. Repeats if too few."""
    if len(points_m) <= count:
        return np.resize(fpsample.fps_sampling(points_m, len(points_m), start_idx=0), count)
    depth = max(1, min(7, int(np.log2(len(points_m))) - 4))
    return np.asarray(fpsample.bucket_fps_kdline_sampling(points_m, count, h=depth, start_idx=0))


def _tree(points_m: Array) -> Any:
    return KDTree(points_m, leafsize=32, balanced_tree=False, compact_nodes=False)


def _nearest(tree: Any, queries_m: Array, count: int) -> Array:
    """Indices [Q, count], nearest first; the farthest is repeated if the tree has too few."""
    found = tree.query(queries_m, k=min(count, tree.n))[1].reshape(len(queries_m), -1)
    return np.pad(found, [(0, 0), (0, count - found.shape[1])], mode="edge")


class _Searchable(NamedTuple):
    standing: Cloud
    tree: Any
    level_trees: list[Any]


class AnchorTracker:
    """Takes the voxel clouds of one take in order, and finds each one's neighbours in the present and the past."""

    def __init__(self, settings: PointSettings) -> None:
        self.settings = settings
        self.recent: deque[_Searchable] = deque(maxlen=settings.span)

    def push(self, voxels: Cloud) -> Neighbourhoods:
        settings, heights_m = self.settings, voxels.points_m[:, 1]
        # Half of a cloud is floor; the anchors are spent on what stands on it.
        raised = np.flatnonzero((settings.heights_m[0] < heights_m) & (heights_m < settings.heights_m[1]))
        standing = Cloud(*(array.take(raised, 0) for array in voxels)) if len(raised) else voxels
        anchors_m = standing.points_m[farthest_points(standing.points_m, settings.anchors)]
        levels = [anchors_m[: settings.anchors >> level] for level in range(LEVELS)]
        now = _Searchable(standing, _tree(standing.points_m), [_tree(level) for level in levels])
        # Before the take began, its first cloud stands in.
        self.recent.extendleft([now] * (1 if self.recent else settings.span))
        links = [
            np.concatenate([_nearest(t, level, settings.neighbours) for t, level in zip(then.level_trees, levels[1:])])
            for then in self.recent
        ]
        patches = np.stack([self._patches(anchors_m, then) for then in self.recent])
        parents = _nearest(now.level_trees[-1], anchors_m, 1)[:, 0]
        return Neighbourhoods(anchors_m, patches, np.array(links, np.int16), parents.astype(np.int16))

    def _patches(self, anchors_m: Array, then: _Searchable) -> Array:
        near = _nearest(then.tree, anchors_m, self.settings.neighbours)
        offsets = (then.standing.points_m.take(near, 0) - anchors_m[:, None]) * (3 / self.settings.voxel_m)
        channels = [
            offsets.round().clip(-127, 127).astype(np.int8),
            (then.standing.colours.take(near, 0) >> 2).view(np.int8),
        ]
        return np.moveaxis(np.concatenate(channels, axis=2), 2, 0)


def project_anchors(anchors_m: Array, camera: Camera) -> Array:
    """[A, 3]: x and y as fractions of the frame, then 1 if the anchor is within it; all zero if not."""
    fractions, visible = camera.locate(anchors_m)
    return np.where(visible[:, None], np.column_stack([fractions, visible]), 0).astype(np.float32)
