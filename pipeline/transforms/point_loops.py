"""The loops over a cloud that NumPy does slowly or not at all. Numba compiles them once, on first use."""

from collections.abc import Callable

import numba
import numpy as np

from ..core.arrays import Array

AXIS_BITS = 20
GOLDEN_RATIO = 0x61C8864680B583EB
"""The multiplier of Fibonacci hashing."""


def _compiled[**Arguments, Result](loop: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    try:
        return numba.njit(nogil=True, cache=True)(loop)
    except RuntimeError:  # In a read-only container there is nowhere to keep it.
        return numba.njit(nogil=True)(loop)


@_compiled
def sum_voxels(points_m: Array, colours: Array, reach_m: float, voxel_m: float) -> tuple[Array, Array]:
    """For each voxel within reach, a key that sorts by y, x and z, and the sums of position, colour and count [7]."""
    # Three passes, since short loops let the processor wait for many scattered reads at once.
    keys = np.empty(len(points_m), np.int64)
    corner_m = -reach_m - 1 - voxel_m / 2
    for point in range(len(points_m)):
        key = 0
        for axis in 1, 0, 2:
            is_near = key >= 0 and abs(points_m[point, axis]) < reach_m
            key = (key << AXIS_BITS) + int((points_m[point, axis] - corner_m) / voxel_m) if is_near else -1
        keys[point] = key

    bits = int(np.log2(3 * len(points_m) + 2))
    table = np.zeros(1 << bits, np.int32)
    last_slot = (1 << bits) - 1  # A hash table of row numbers, from 1.
    rows = np.full(len(points_m), -1, np.int32)
    used = 0
    for point, voxel in enumerate(keys):
        if voxel >= 0:
            slot = (voxel * GOLDEN_RATIO >> 64 - bits) & last_slot
            while table[slot] and keys[table[slot] - 1] != voxel:
                slot = (slot + 1) & last_slot
            if not table[slot]:
                keys[used] = voxel
                used += 1
                table[slot] = used
            rows[point] = table[slot] - 1

    sums = np.zeros((used, 7))
    for point, row in enumerate(rows):
        if row >= 0:
            for axis in range(3):
                sums[row, axis] += points_m[point, axis]
                sums[row, 3 + axis] += colours[point, axis]
            sums[row, 6] += 1
    return keys[:used], sums


@_compiled
def average_voxels(sums: Array, rows: Array) -> tuple[Array, Array]:
    """The mean position and colour of these rows of `sum_voxels`."""
    points_m = np.empty((len(rows), 3), np.float32)
    colours = np.empty((len(rows), 3), np.uint8)
    for voxel, row in enumerate(rows):
        for axis in range(3):
            points_m[voxel, axis] = sums[row, axis] / sums[row, 6]
            colours[voxel, axis] = np.rint(sums[row, 3 + axis] / sums[row, 6])
    return points_m, colours


@_compiled
def _split(axes_m: Array, rows: Array) -> int:
    """Moves the points [3, N] that lie below the mean of the widest axis to the front. Returns their number."""
    extents_m = np.zeros(3, axes_m.dtype)
    for axis in range(3):
        low_m = high_m = axes_m[axis, 0]
        for value_m in axes_m[axis]:
            low_m = min(low_m, value_m)
            high_m = max(high_m, value_m)
        extents_m[axis] = high_m - low_m
    widest_m = axes_m[extents_m.argmax()]
    is_low = widest_m < widest_m.cumsum()[-1] / np.float32(len(rows))
    middle = int(is_low.sum())
    late = len(rows)
    for early in range(middle):
        if not is_low[early]:
            late -= 1
            while not is_low[late]:
                late -= 1
            rows[early], rows[late] = rows[late], rows[early]
            for axis in range(3):
                axes_m[axis, early], axes_m[axis, late] = axes_m[axis, late], axes_m[axis, early]
    return middle


@_compiled
def sort_into_leaves(axes_m: Array, depth: int) -> tuple[Array, Array]:
    """Sorts the points [3, N] in place into the leaves of a k-d tree. Returns their old rows, and the leaves' bounds.

    Their order settles the first anchor and all ties. It must not change: blocks name each other's anchors by position.
    """
    rows = np.arange(axes_m.shape[1])
    starts = [0, axes_m.shape[1]]
    for _ in range(depth):
        for leaf in range(len(starts) - 2, -1, -1):
            start = starts[leaf]
            end = starts[leaf + 1]
            middle = start + _split(axes_m[:, start:end], rows[start:end])
            if start < middle < end:
                starts.insert(leaf + 1, middle)
    return rows, np.array(starts)


@_compiled
def choose_farthest(axes_m: Array, starts: Array, lows_m: Array, highs_m: Array, count: int) -> Array:
    """The first of the points [3, N], and then each time the one that is farthest from those chosen before.

    They come in leaves, from `starts[leaf]` to the next, within boxes from `lows_m` to `highs_m` [3, leaves]. A choice
    changes nothing in a leaf whose box is farther from it than any of its points is from an earlier choice.
    """
    leaves = len(starts) - 1
    zero = np.float32(0)
    distances = np.full(axes_m.shape[1], np.inf, np.float32)
    largest = np.full(leaves, np.inf, np.float32)  # Squared.
    chosen = np.zeros(count, np.int64)
    for turn in range(1, count):
        x, y, z = axes_m[:, chosen[turn - 1]]
        for leaf in range(leaves):
            dx = max(lows_m[0, leaf] - x, x - highs_m[0, leaf], zero)
            dy = max(lows_m[1, leaf] - y, y - highs_m[1, leaf], zero)
            dz = max(lows_m[2, leaf] - z, z - highs_m[2, leaf], zero)
            if dx * dx + dy * dy + dz * dz < largest[leaf]:
                own = slice(starts[leaf], starts[leaf + 1])
                xs = axes_m[0, own]
                ys = axes_m[1, own]
                zs = axes_m[2, own]
                nearest = distances[own]
                for point in range(len(nearest)):
                    dx = xs[point] - x
                    dy = ys[point] - y
                    dz = zs[point] - z
                    nearest[point] = min(nearest[point], dx * dx + dy * dy + dz * dz)
                largest[leaf] = nearest.max()
        farthest = largest.argmax()
        chosen[turn] = starts[farthest] + distances[starts[farthest] : starts[farthest + 1]].argmax()
    return chosen
