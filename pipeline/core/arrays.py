"""The types of NumPy data that pass between stages."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Cloud(NamedTuple):
    points_m: Array
    """[N, 3], y up. May hold NaN, so that rows line up with the instance labels."""
    colours: Array
    """[N, 3] RGB, uint8."""


class Neighbourhoods(NamedTuple):
    """One scan's input to PointTemp. `model/tensors.py` describes the arrays."""

    anchors_m: Array
    patches: Array
    links: Array
    parents: Array


NO_POINTS = Neighbourhoods(
    anchors_m=np.zeros((0, 3), np.float32),
    patches=np.zeros((1, 6, 0, 1), np.int8),
    links=np.zeros((1, 0, 1), np.int16),
    parents=np.zeros(0, np.int16),
)
