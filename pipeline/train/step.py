"""What a training step computes: the losses, and their gradients."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from accelerate.utils import broadcast
from torch import Tensor, nn

from ...model.losses import Criterion, Losses, count_targets
from ...model.network import TriTempOR
from ...model.tensors import Clips, Targets
from ..core.compute.hardware import Hardware
from ..core.compute.transfer import upload
from ..core.compute.tuning import Arguments, ExecutionPath, Function, Tuned
from .batches import Batch

ALIGNMENT = 64
"""Fused kernels are slower on tensors that start anywhere."""


class Objective(nn.Module):
    """The network, the matching and the losses. No shape in it depends on the data, and it never waits for a GPU."""

    def __init__(self, model: TriTempOR, criterion: Criterion, hardware: Hardware) -> None:
        super().__init__()
        self.model = model
        self.criterion = criterion
        self.hardware = hardware

    def forward(self, clips: Clips, targets: Targets, counts: Tensor) -> Tensor:
        with self.hardware.autocast():
            outputs = self.model(clips)
        return torch.stack(self.criterion(outputs, targets, counts))


class Gradients(NamedTuple):
    """All gradients in one lasting tensor, which a CUDA graph can write to and processes can sum in one call."""

    whole: Tensor
    by_part: dict[str, Tensor]

    @classmethod
    def attach(cls, model: nn.Module, device: torch.device) -> "Gradients":
        trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        sizes = [-(-parameter.numel() // ALIGNMENT) * ALIGNMENT for parameter in trained.values()]
        whole = torch.zeros(sum(sizes), device=device)
        part_sizes: Counter[str] = Counter()
        for (name, parameter), values in zip(trained.items(), whole.split(sizes)):
            parameter.grad = values.as_strided(parameter.shape, parameter.stride())
            part_sizes[name.partition(".")[0]] += len(values)
        return cls(whole, dict(zip(part_sizes, whole.split(list(part_sizes.values())))))


def sum_over_processes(tensor: Tensor) -> Tensor:
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(tensor)
    return tensor


class Step:
    """Queues the gradients of one update."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.device = objective, objective.hardware.device
        if torch.distributed.is_initialized():  # A module of the user's might not follow the seed.
            for tensor in objective.model.state_dict().values():
                tensor.copy_(broadcast(tensor.contiguous()))
        self.gradients = Gradients.attach(objective.model, self.device)
        self.tuned = Tuned(self._add_gradients)

    def _add_gradients(self, clips: Clips, targets: Targets, counts: Tensor) -> Tensor:
        with self.objective.hardware.arithmetic():
            losses: Tensor = self.objective(clips, targets, counts)
            Losses(*losses).total.backward()
        return losses.detach()

    def _differentiate(self, add_gradients: Function, parts: Sequence[Batch], counts: Tensor, seed: int) -> Tensor:
        torch.manual_seed(seed)
        self.gradients.whole.zero_()
        return torch.stack([add_gradients(*part, counts) for part in parts]).sum(dim=0)

    def _measure(self, add_gradients: Function, inputs: Arguments) -> dict[str, Tensor]:
        clips, targets, counts = inputs
        losses = self._differentiate(add_gradients, [Batch(clips, targets)], counts, seed=0)
        return {"the loss": losses} | {f"the gradient of {part}": g for part, g in self.gradients.by_part.items()}

    def tune(self, paths: list[ExecutionPath], batches: list[Batch]) -> None:
        """Leaves the model as it was, even if a module of the user's keeps running statistics."""
        examples = [(*batch, count_targets(batch.targets)) for batch in upload(batches, self.device)]
        buffers = {buffer: buffer.clone() for buffer in self.objective.model.buffers()}
        self.tuned.choose(paths, examples, self._measure)
        for buffer, before in buffers.items():
            buffer.copy_(before)

    def __call__(self, parts: Sequence[Batch], seed: int) -> Tensor:
        """Returns this process's share of the update's losses. The gradients are those of all processes."""
        own_counts = torch.stack([count_targets(part.targets) for part in parts]).sum(dim=0)
        parts, own_counts = upload((parts, own_counts), self.device)
        counts = sum_over_processes(own_counts)
        losses = self.tuned.run(lambda add_gradients: self._differentiate(add_gradients, parts, counts, seed))
        sum_over_processes(self.gradients.whole)
        return losses
