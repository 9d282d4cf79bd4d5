"""Voxel clouds, and the anchors and neighbourhoods that PointTemp convolves over."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree
from threadpoolctl import ThreadpoolController

from ..core.arrays import Array, Cloud, Neighbourhoods
from ..core.cameras import Camera
from ..core.config import PointSettings

REACH_M = 30.0
"""Points further than this from the origin along any axis are outliers."""
LEVELS = 4


def voxelise(cloud: Cloud, voxel_m: float) -> Cloud:
    """The mean position and colour of each occupied voxel, in grid order. Drops NaN points and outliers."""
    from .point_loops import average_voxels, sum_voxels  # Numba is slow to import, and often not needed.

    points_m = np.require(cloud.points_m, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
    colours = np.require(cloud.colours, np.uint8, ["C_CONTIGUOUS", "WRITEABLE"])
    keys, sums = sum_voxels(points_m, colours, REACH_M, voxel_m)
    if not len(keys):
        raise ValueError(f"it has no finite point within {REACH_M:.0f} m of the origin")
    return Cloud(*average_voxels(sums, np.argsort(keys)))


def farthest_points(points_m: Array, count: int) -> Array:
    """Indices in the order of choice, so that the first half of them is a coarser sample. Repeats if too few."""
    from .point_loops import choose_farthest, sort_into_leaves

    depth = max(1, min(7, int(np.log2(len(points_m))) - 4)) if len(points_m) > count else 0
    axes_m = np.array(points_m.T, order="C")
    order, starts = sort_into_leaves(axes_m, depth)
    lows_m, highs_m = (bound.reduceat(axes_m, starts[:-1], axis=1) for bound in (np.minimum, np.maximum))
    return np.resize(order[choose_farthest(axes_m, starts, lows_m, highs_m, min(count, len(order)))], count)


def _tree(points_m: Array) -> Any:
    return KDTree(points_m, leafsize=32)


@cache
def _openmp() -> Any:
    """Left alone, each search would start a thread for every core of the machine."""
    return ThreadpoolController().select(user_api="openmp")


class _Searchable(NamedTuple):
    standing: Cloud
    tree: Any
    level_trees: list[Any]


class AnchorTracker:
    """Takes the voxel clouds of one take in order, and finds each one's neighbours in the present and the past."""

    def __init__(self, settings: PointSettings, threads: int = 1) -> None:
        self.settings, self.threads = settings, threads
        self.recent: tuple[_Searchable, ...] = ()

    def _nearest(self, tree: Any, queries_m: Array, count: int) -> Array:
        """Indices [Q, count], nearest first; the farthest is repeated if the tree has too few."""
        with _openmp().limit(limits=self.threads):
            found: Array = tree.query(queries_m, k=min(count, tree.n), sqr_dists=True)[1].reshape(len(queries_m), -1)
        return found if count <= tree.n else np.pad(found, [(0, 0), (0, count - tree.n)], mode="edge")

    def push(self, voxels: Cloud) -> Neighbourhoods:
        settings = self.settings
        heights_m = voxels.points_m[:, 1]
        # Half of a cloud is floor; the anchors are spent on what stands on it.
        raised = np.flatnonzero((settings.heights_m[0] < heights_m) & (heights_m < settings.heights_m[1]))
        standing = Cloud(*(array.take(raised, 0) for array in voxels)) if len(raised) else voxels
        anchors_m = standing.points_m[farthest_points(standing.points_m, settings.anchors)]
        levels = [anchors_m[: settings.anchors >> level] for level in range(LEVELS)]
        now = _Searchable(standing, _tree(standing.points_m), [_tree(level) for level in levels])
        # Before the take began, its first cloud stands in.
        self.recent = (now, *(self.recent or [now] * settings.span))[: settings.span]
        links = [
            np.concatenate(
                [self._nearest(t, level, settings.neighbours) for t, level in zip(then.level_trees, levels[1:])]
            )
            for then in self.recent
        ]
        patches = np.stack([self._patches(anchors_m, then) for then in self.recent])
        parents = self._nearest(now.level_trees[-1], anchors_m, 1)[:, 0]
        return Neighbourhoods(anchors_m, patches, np.array(links, np.int16), parents.astype(np.int16))

    def _patches(self, anchors_m: Array, then: _Searchable) -> Array:
        near = self._nearest(then.tree, anchors_m, self.settings.neighbours)
        offsets = (then.standing.points_m.take(near, 0) - anchors_m[:, None]) * (3 / self.settings.voxel_m)
        channels = [
            offsets.round().clip(-127, 127).astype(np.int8),
            (then.standing.colours.take(near, 0) >> 2).view(np.int8),
        ]
        return np.moveaxis(np.concatenate(channels, axis=2), 2, 0)


def without_cloud(settings: PointSettings) -> Neighbourhoods:
    """For a scan that lacks one. No camera sees these anchors, so nothing is pooled from them."""
    anchors, span, neighbours = settings.anchors, settings.span, settings.neighbours
    return Neighbourhoods(
        anchors_m=np.zeros((anchors, 3), np.float32),
        patches=np.zeros((span, 6, anchors, neighbours), np.int8),
        links=np.zeros((span, anchors * 7 // 8, neighbours), np.int16),
        parents=np.zeros(anchors, np.int16),
    )


def project_anchors(anchors_m: Array, camera: Camera | None) -> Array:
    """[A, 3]: x and y as fractions of the frame, then 1 if the anchor is within it; all zero if not."""
    if camera is None:
        return np.zeros((len(anchors_m), 3), np.float32)
    fractions, visible = camera.locate(anchors_m)
    return np.where(visible[:, None], np.column_stack([fractions, visible]), 0).astype(np.float32)
