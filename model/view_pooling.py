"""Not in the paper: each entity finds its own region in a view, with no cloud to carry its box there."""

import torch
from torch import Tensor, nn

from .fusion import fusable
from .point_temp import max_over_sets
from .transformer import mlp, sine_positions

LEAST_WEIGHT = 0.5
"""The best cell has 1. Weights that may all fall to zero do so early in training, and then the view is never read."""


def standing_out(features: Tensor) -> Tensor:
    """[N, A, C]: how far each cell is above its view's mean, in steps of four standard deviations."""
    variance, mean = torch.var_mean(features.float(), dim=1, keepdim=True, correction=0)
    return ((features - mean) * (variance + 1e-5).rsqrt()).relu() / 4


class ViewPooling(nn.Module):
    """For each entity, the maximum of a view's cells, each weighted by how well it fits that entity.

    A tool covers a cell or two. A maximum keeps it, where attention would have to find it before learning from it.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.features = mlp(width, width, width)
        self.keys = nn.Linear(width, width)
        self.queries = nn.Linear(width, width)

    def forward(self, entities: Tensor, maps: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Entities [N, E, C] and maps [N, h, w, C] to [N, E, C]. Only the `allowed` cells [N, E, h * w] count."""
        _, height, width, channels = maps.shape
        cells = maps.flatten(1, 2)
        features = standing_out(self.features(cells))
        keys = self.keys(cells + sine_positions(height, width, channels, maps.device))
        fit = self.queries(entities) @ keys.mT / channels**0.5
        weights: Tensor = LEAST_WEIGHT + (1 - LEAST_WEIGHT) * (fit - fit.amax(dim=-1, keepdim=True)).exp()
        if allowed is not None:
            weights = weights * allowed
        winners: Tensor = strongest_weighted(features, weights)
        return features.gather(1, winners) * weights.gather(2, winners)


@fusable
def strongest_weighted(features: Tensor, weights: Tensor) -> Tensor:
    """[N, E, C]: for each channel of `features` [N, A, C], which row has its maximum under `weights` [N, E, A]."""
    return max_over_sets(features[:, None] * weights[..., None].to(features.dtype))[1]
