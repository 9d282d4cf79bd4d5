"""A pair's last answer as the prior for its next: a filter that holds through doubt and gives way to clear evidence.

It knows nothing of what follows what, so it cannot learn the order of an operation's steps.
"""

import numpy as np
from scipy.special import expit, logit, softmax

from ..core.arrays import Array

SHARPNESS = 2.0
"""A focal loss keeps scores nearer to a half than their probabilities. This undoes that, roughly."""
LEAST_SCORE = 1e-4


def _log_odds(scores: Array) -> Array:
    """[..., Z + 1]: of each predicate against none, which comes last."""
    odds = SHARPNESS * logit(scores.clip(LEAST_SCORE, 1 - LEAST_SCORE))
    return np.concatenate([odds, np.zeros_like(odds[..., :1])], axis=-1)


def remembering(scores: Array, before: Array, memory: float) -> Array:
    """This scan's scores [..., Z], given what this function returned for the same pairs a scan ago."""
    prior = 1 - memory + memory * softmax(_log_odds(before), axis=-1)
    odds = _log_odds(scores) + np.log(prior)
    return np.asarray(expit((odds[..., :-1] - odds[..., -1:]) / SHARPNESS) * (scores > 0))
