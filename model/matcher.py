"""The cheapest one-to-one assignment of staff queries to true people."""

from itertools import permutations

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Matcher(nn.Module):
    """Finds what the Hungarian method finds, by pricing every permutation in one matrix product.

    Eight people have 40,320 of them. That takes less time than a trip to the CPU, and keeps the step in one graph.
    """

    orders: Tensor
    incidence: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        orders = torch.tensor(list(permutations(range(size))))
        self.register_buffer("orders", orders, persistent=False)
        self.register_buffer("incidence", F.one_hot(orders, size).flatten(1).float(), persistent=False)

    def forward(self, costs: Tensor, joint_costs: Tensor | None = None) -> Tensor:
        """Costs [..., queries, targets] to each query's target [..., queries].

        `joint_costs` [..., queries, targets, queries, targets] are paid when two such choices are made together.
        """
        totals = F.linear(costs.flatten(-2), self.incidence)
        if joint_costs is not None:
            totals = totals + ((self.incidence @ joint_costs.flatten(-4, -3).flatten(-2)) * self.incidence).sum(dim=-1)
        return self.orders[totals.argmin(dim=-1)]
