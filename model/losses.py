"""Equations 4 and 5."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .boxes import centre_size, giou
from .knowledge_transfer import standardise
from .matcher import Matcher
from .settings import LossSettings
from .tensors import Detections, Outputs, Targets

HEAT_SIGMA_CELLS = 0.6
TIE_BREAK = 1e-3
"""The weight of relations in the matching. At full weight, their rounding would decide between untrained queries."""


class Losses(NamedTuple):
    total: Tensor
    coord: Tensor
    relation: Tensor
    text: Tensor
    extra: Tensor


def focal(logits: Tensor, targets: Tensor) -> Tensor:
    """F(y^, y), with gamma = 2 (Lin et al.). Targets may lie between 0 and 1."""
    return (logits.sigmoid() - targets) ** 2 * F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def count_targets(targets: Targets) -> Tensor:
    """The losses' denominators: entities, boxes, relations and scans. They add up over the parts of an update."""
    masks = targets.present, targets.has_box, targets.predicates >= 0, targets.labelled
    return torch.stack([mask.sum() for mask in masks])


def relation_loss(logits: Tensor, predicates: Tensor, counted: Tensor, relations: Tensor) -> Tensor:
    """Equation 5, over the `counted` pairs. `relations` is the sum of y."""
    y = (predicates[..., None] == torch.arange(logits.shape[-1], device=logits.device)).float()
    return (focal(logits, y).sum(dim=-1) * counted).sum() / relations


class Criterion(nn.Module):
    triplets: Tensor | None
    classes: Tensor

    def __init__(
        self, weights: LossSettings, unique: int, staff: int, triplets: Tensor | None, extra: nn.Module | None = None
    ) -> None:
        """`triplets` [classes, Z, classes, D] are the language model's raw embeddings."""
        super().__init__()
        self.weights = weights
        self.unique = unique
        self.matcher = Matcher(staff) if staff else None
        self.extra = extra
        self.register_buffer("triplets", None if triplets is None else standardise(triplets), persistent=False)
        self.register_buffer("classes", torch.arange(unique + staff).clamp(max=unique), persistent=False)

    def _pairings(self, found: Detections, targets: Targets) -> Tensor:
        """[L, N, E, E, 2]: the score loss and the box loss that each query would have with each target."""
        present = targets.present[:, None].float()
        has_box = targets.has_box[:, None].float()
        presence = focal(*torch.broadcast_tensors(found.presence[..., None], present))
        located = focal(*torch.broadcast_tensors(found.has_box[..., None], has_box))
        located = located * present * ~targets.box_unknown[:, None]
        predicted = found.boxes[..., None, :]
        true = targets.boxes[:, None]
        l1 = (centre_size(predicted) - centre_size(true)).abs().sum(dim=-1)
        box = (self.weights.l1 * l1 + self.weights.giou * (1 - giou(predicted, true))) * has_box
        return torch.stack([self.weights.score * (presence + located), box], dim=-1)

    def _relation_costs(self, logits: Tensor, targets: Targets) -> Tensor:
        """[N, E, E, E, E]: the relation loss of queries q and r if they stood for targets t and u, as [q, t, r, u].

        It counts only where a person has no box to be told apart by.
        """
        absent, held = (focal(logits, torch.full_like(logits, y)) for y in (0.0, 1.0))
        by_label = absent.sum(dim=-1, keepdim=True) + F.pad(held - absent, (1, 0))
        labels = (targets.predicates + 1).flatten(1)[:, None, None]
        costs = by_label.take_along_dim(labels, dim=3).unflatten(3, logits.shape[1:3])
        boxless = targets.present & ~targets.has_box & (self.classes == self.unique)
        counted = targets.present[:, :, None] & targets.present[:, None] & (boxless[:, :, None] | boxless[:, None])
        distinct = ~torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)
        weighted: Tensor = TIE_BREAK * costs * (counted & distinct)[:, None, None]
        return weighted.transpose(2, 3)

    def _assign(self, costs: Tensor, relation_costs: Tensor) -> Tensor:
        """[L, N, E]: each query's target. Only the staff need matching, and only the last layer has relations."""
        if self.matcher is None:
            return self.classes.expand(costs.shape[:3])
        staff = slice(self.unique, None)
        fixed = slice(self.unique)
        either_way = relation_costs + relation_costs.permute(0, 3, 4, 1, 2)
        with_fixed = either_way[:, staff, staff, fixed, fixed].diagonal(dim1=3, dim2=4).sum(dim=-1)
        earlier = self.matcher(costs[:-1, :, staff, staff])
        last = self.matcher(costs[-1, :, staff, staff] + with_fixed, relation_costs[:, staff, staff, staff, staff])
        chosen = torch.cat([earlier, last[None]]) + self.unique
        return torch.cat([self.classes[fixed].expand(*chosen.shape[:2], -1), chosen], dim=-1)

    def _heat_loss(self, heat: Tensor, targets: Targets) -> Tensor:
        """[N]: towards a narrow bump on the cell of each box's centre."""
        _, height, width, _ = heat.shape
        x, y = centre_size(targets.boxes)[..., :2, None].unbind(-2)
        across, down = (
            torch.exp(-((torch.arange(n, device=heat.device) - (at * n).floor()) ** 2) / (2 * HEAT_SIGMA_CELLS**2))
            for at, n in ((x, width), (y, height))
        )
        bumps = (down[..., None] * across[..., None, :] * targets.has_box[..., None, None]).movedim(1, -1)
        staff = F.pad(bumps[..., self.unique :], (0, 1)).amax(-1, keepdim=True)  # The zeros count if there are none.
        wanted = torch.cat([bumps[..., : self.unique], staff], dim=-1)
        unknown = targets.box_unknown
        known = ~torch.cat([unknown[:, : self.unique], unknown[:, self.unique :].any(dim=1, keepdim=True)], dim=1)
        return self.weights.score * (focal(heat, wanted) * known[:, None, None]).sum(dim=(1, 2, 3))

    def _spots_loss(self, done_to: Tensor, targets: Targets) -> Tensor:
        """[N]. It asks nothing of who does it, and so needs no matching."""
        by_entity = (targets.predicates[..., None] == torch.arange(done_to.shape[-1], device=done_to.device)).any(dim=1)
        staff = by_entity[:, self.unique :].any(dim=1, keepdim=True)
        wanted = torch.cat([by_entity[:, : self.unique], staff], dim=1).float()
        return F.binary_cross_entropy_with_logits(done_to, wanted, reduction="none").sum(dim=(1, 2))

    def forward(self, outputs: Outputs, targets: Targets, counts: Tensor) -> Losses:
        """`counts` is `count_targets` over the whole update, of which these targets may be a part."""
        entities, boxes, relations, scans = counts.clamp(min=1)
        found, labelled = outputs.detections, targets.labelled
        pairings = self._pairings(found, targets)
        assigned = self._assign(
            pairings.detach().sum(dim=-1), self._relation_costs(outputs.predicates.detach(), targets)
        )
        chosen = pairings.take_along_dim(assigned[..., None, None], dim=3) * labelled[:, None, None, None]
        coord = chosen[..., 0].sum() / entities + chosen[..., 1].sum() / boxes
        if found.heat is not None:
            coord = coord + (self._heat_loss(found.heat, targets) * labelled).sum() / boxes

        matched = targets.reordered(assigned[-1])
        distinct = ~torch.eye(len(self.classes), dtype=torch.bool, device=labelled.device)
        counted = matched.present[:, :, None] & matched.present[:, None] & distinct
        relation = relation_loss(outputs.predicates, matched.predicates, counted, relations)
        if outputs.done_to is not None:
            spots = (self._spots_loss(outputs.done_to, targets) * labelled).sum() / scans
            relation = relation + self.weights.spots * spots

        text = extra = relation.new_zeros(())
        if outputs.aligned is not None and self.triplets is not None:
            wanted = self.triplets[self.classes[:, None], matched.predicates.clamp(min=0), self.classes[None]]
            text = ((outputs.aligned - wanted).abs().mean(dim=-1) * (matched.predicates >= 0)).sum() / relations
        if self.extra is not None:
            extra = (self.extra(outputs, matched) * labelled).sum() / scans
        total = coord + self.weights.relation * relation + self.weights.text * text + self.weights.extra * extra
        return Losses(total, coord, relation, text, extra)
