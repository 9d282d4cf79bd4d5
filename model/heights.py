"""Not in the paper: the cloud, drawn into the first view, so that the detector finds people whom others hide there."""

import torch
from torch import Tensor, nn

from .boxes import shares
from .tensors import full_precision

LAYERS, LOWEST_M, LAYER_M = 8, 0.6, 0.2
UPRIGHT = (7, 3)
"""In cells. From the centre of a person's box, it reaches their head."""


def anchors_by_height(anchors_m: Tensor, pixels: Tensor, height: int, width: int) -> Tensor:
    """[N, h, w, LAYERS]: how many of the anchors [N, A, 3], seen at `pixels` [N, A, 3], are in each cell and layer."""
    x, y, is_seen = pixels.unbind(-1)
    layers = shares((anchors_m[..., 1] - LOWEST_M) / LAYER_M, LAYERS) * is_seen[..., None]
    columns = shares(x * width - 0.5, width)[..., None] * layers[:, :, None]
    return torch.unflatten(shares(y * height - 0.5, height).mT @ columns.flatten(2), 2, (width, LAYERS))


class Heights(nn.Module):
    """It reads no colour and no place on the floor, so what it learns holds for other staff, wherever they stand."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.around = nn.Conv2d(LAYERS, width // 2, UPRIGHT, padding="same")
        self.widen = nn.Linear(width // 2, width)
        for values in self.widen.parameters():  # A pretrained detector starts on the maps that it knows.
            nn.init.zeros_(values)

    def forward(self, maps: Tensor, anchors_m: Tensor, pixels: Tensor) -> Tensor:
        """Maps [N, h, w, C] to the same."""
        with full_precision(maps.device):
            counts = anchors_by_height(anchors_m, pixels, *maps.shape[1:3]).asinh()
        drawn: Tensor = self.widen(self.around(counts.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).relu())
        return maps + drawn
