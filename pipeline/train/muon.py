"""Muon (Jordan et al., 2024): a matrix steps equally far in every direction of its momentum, however faint.

That of torch takes one matrix at a time, in bf16, which many CPUs must emulate. This takes like shapes together.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

MOMENTUM = 0.95
QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 5
ADAM_RMS = 0.2
"""Steps are scaled to the usual size of AdamW's, so that the two can share a learning rate (Liu et al., 2025)."""


def orthogonalised(matrices: Tensor) -> Tensor:
    """[n, rows, columns], with each singular value brought near to 1 by the Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = QUINTIC
    x: Tensor = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(Optimizer):
    def __init__(self, groups: list[dict[str, Any]], lr: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    def _direction(self, weight: Tensor) -> Tensor:
        """Nesterov's, with a convolution's kernels as rows."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        return weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                updates = orthogonalised(torch.stack([self._direction(weight) for weight in weights]))
                rate = group["lr"] * ADAM_RMS * math.sqrt(max(updates.shape[1:]))
                for weight, update in zip(weights, updates):
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape_as(weight), alpha=rate)
