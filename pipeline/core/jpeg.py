"""Decodes JPEGs, for cameras' photos and the cache's frames alike."""

import numpy as np
import simplejpeg

from .arrays import Array


def decode_jpeg(jpeg: bytes | Array, at_least: tuple[int, int] = (0, 0), strict: bool = True) -> Array:
    """RGB [H, W, 3], shrunk inside the codec as far as (height, width) `at_least` allows."""
    return np.asarray(simplejpeg.decode_jpeg(jpeg, min_height=at_least[0], min_width=at_least[1], strict=strict))
