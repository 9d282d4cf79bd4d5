"""4D-OR's instance labels: an npz file for each cloud."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....core.arrays import Array, Cloud
from ....core.errors import InputError
from ....core.files import reading
from ... import pcd


def read_instance_file(path: Path) -> Array:
    with reading(path, "instance labels"):
        try:
            with zipfile.ZipFile(path) as archive, archive.open("arr_0.npy") as member:
                if np.lib.format.read_magic(member) != (1, 0):  # NumPy writes no other for a plain array.
                    raise ValueError("arr_0 is not a plain array")
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                if dtype.kind not in "iuf" or not 0 < np.prod(shape, dtype=float) <= pcd.MAX_POINTS:
                    raise ValueError(f"arr_0 must hold at most {pcd.MAX_POINTS:,} numbers, not {shape} of {dtype}")
                member.seek(0)
                labels: Array = np.lib.format.read_array(member, allow_pickle=False).ravel()
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"the npz is cut or damaged ({error})") from None
        return labels


@dataclass(frozen=True)
class InstanceFile:
    path: Path
    are_true: bool

    def count(self) -> int:
        return len(read_instance_file(self.path))

    def read(self, cloud: Cloud) -> Array:
        """The file has them in the cloud's order, for every point or for the finite ones."""
        labels = read_instance_file(self.path)
        if len(labels) == len(cloud.points_m):
            return labels
        finite = np.isfinite(cloud.points_m).all(axis=1)
        if len(labels) != finite.sum():
            raise InputError(
                f"{self.path}: it has {len(labels):,} instance labels, but its cloud has {finite.sum():,} points."
            )
        padded = np.full(len(cloud.points_m), -1)
        padded[finite] = labels
        return padded
