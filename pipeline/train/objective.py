"""What a training step computes, and how it is compiled."""

import torch
from torch import Tensor, nn

from ...model.losses import Criterion
from ...model.network import TriTempOR
from ...model.tensors import Moments, Targets
from ..config import CELL_PX, TrainSettings
from ..hardware import autocast, compile_in_place


class Objective(nn.Module):
    """The network, the matching and the losses: one graph, whose shapes do not depend on the data."""

    def __init__(self, model: TriTempOR, criterion: Criterion, bf16: bool) -> None:
        super().__init__()
        self.model, self.criterion, self.bf16 = model, criterion, bf16

    def forward(self, moments: Moments, targets: Targets, counts: Tensor) -> Tensor:
        if moments.views.ndim == 8:  # From `of_any_size`.
            moments = moments._replace(views=moments.views.flatten(5, 6).flatten(3, 4))
        with autocast(counts.device, self.bf16):
            outputs = self.model(moments)
        return torch.stack(self.criterion(outputs, targets, counts))


def compile_step(objective: Objective, settings: TrainSettings) -> None:
    torch._dynamo.config.optimize_ddp = False  # It would cut the graph at every bucket of gradients.
    # Replaying a CUDA graph overwrites the gradients of the replay before, so they could not accumulate.
    compile_in_place(objective, replay=settings.accumulate == 1)


def of_any_size(moments: Moments) -> Moments:
    """Lets one compiled graph serve every picture size, so that a run compiles once and not once for each.

    Pictures go in as whole cells. Every map's size is then a plain multiple of their number, which compiles far faster.
    """
    if moments.views.dtype != torch.uint8:
        return moments
    cells = torch.unflatten(torch.unflatten(moments.views, 4, (-1, CELL_PX)), 3, (-1, CELL_PX))
    torch._dynamo.maybe_mark_dynamic(cells, [3, 5])
    return moments._replace(views=cells)
