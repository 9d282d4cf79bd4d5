"""What goes into the network and comes out of it.

Axes, here and in every docstring of this package:

    B  clips                  T  frames of a clip         l  frames of a window
    N  windows: B(T - l + 1)  V  views                    H, W  pixels; h, w  feature cells
    A  anchors                K  neighbours               G  time lags of a 4D convolution; 0 is the present
    E  entity queries         Z  predicates               L  decoder layers
    C  channels               D  width of the language model

Along E come the classes that occur once, in the manifest's order, and then the staff, in no order.
Boxes are x0, y0, x1, y1, as fractions of the first view.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Clips(NamedTuple):
    """Clips of consecutive scans, oldest first. There are no labels in here. Without a cloud, A is 0."""

    views: Tensor
    """[B, T, V, H, W, 3] uint8 pictures, or [B, T, V, h, w, C] backbone features."""
    anchors_m: Tensor
    """[B, T, A, 3] in farthest-point order: the first A/2, A/4 and A/8 are the coarser levels."""
    patches: Tensor
    """[B, T, G, 6, A, K] int8: each anchor's nearest voxels in the cloud g scans earlier, as their offset in thirds of
    a voxel and their colour from 0 to 63."""
    links: Tensor
    """[B, T, G, 7A/8, K]: for each coarser level in turn, its nearest anchors of the level before, g scans earlier."""
    parents: Tensor
    """[B, T, A]: the nearest anchor of the coarsest level."""
    pixels: Tensor
    """[B, T, V, A, 3]: each anchor's x and y as fractions of the view, and 1 if it is within the view."""

    @property
    def has_pictures(self) -> bool:
        return self.views.dtype == torch.uint8


class PerFrame(NamedTuple):
    """What the temporal modules work out from each frame alone. A stream keeps it while the frame is in the window."""

    views: list[list[Tensor] | None]
    """For each ViewTemp, its scales [B, T, h, w, C]."""
    points: Tensor | None
    """[B, T, G, A, C]: the maxima of PointTemp's first layer."""


class Targets(NamedTuple):
    present: Tensor
    """[N, E] bool"""
    has_box: Tensor
    """[N, E] bool"""
    boxes: Tensor
    """[N, E, 4]"""
    predicates: Tensor
    """[N, E, E] subject by object; -1 for none."""
    box_unknown: Tensor
    """[N, E] bool: no file gave the entity's box, so it may be in view without one."""
    labelled: Tensor
    """[N] bool. `present` is all false in a scan without labels, and in one that is labelled as empty."""

    def reordered(self, order: Tensor) -> "Targets":
        """With the entities `order` [N, E']."""
        return Targets(
            present=self.present.gather(1, order),
            has_box=self.has_box.gather(1, order),
            boxes=self.boxes.take_along_dim(order[..., None], 1),
            predicates=self.predicates.take_along_dim(order[:, :, None], 1).take_along_dim(order[:, None], 2),
            box_unknown=self.box_unknown.gather(1, order),
            labelled=self.labelled,
        )


class Detections(NamedTuple):
    """After each decoder layer."""

    presence: Tensor
    """[L, N, E] logits"""
    has_box: Tensor
    """[L, N, E] logits"""
    boxes: Tensor
    """[L, N, E, 4]"""
    heat: Tensor | None
    """[N, h, w, classes] logits of a box centre, if the queries start at peaks."""


class Outputs(NamedTuple):
    detections: Detections
    predicates: Tensor
    """[N, E, E, Z] logits"""
    aligned: Tensor | None
    """[N, E, E, D]: the bi-modal features in the language model's space."""
    entities: Tensor
    """[N, E, C]: each query's embedding."""
    pairs: Tensor
    """[N, E, E, C]: the bi-modal feature of each subject and object."""
    head: Any = None
    """What an extra head returned."""
    done_to: Tensor | None = None
    """[N, classes, Z] logits of `Spots`: that an entity of the class is the object of the predicate."""


class Shape(NamedTuple):
    """The sizes that the data fixes."""

    unique: int
    """Classes that occur at most once in a scan."""
    predicates: int
    span: int
    """G"""
    text_width: int
    """D, or 0 without text."""


def full_precision(device: torch.device) -> torch.autocast:
    """Within this, operations keep their inputs' type, whatever the precision of the network around them."""
    return torch.autocast(device.type, enabled=False)


def windows(clips: Tensor, length: int) -> Tensor:
    """[B, T, ...] to [N, l, ...]: every run of `length` frames."""
    return clips.unfold(1, length, 1).movedim(-1, 2).flatten(0, 1)


def last_frames(clips: Tensor, length: int) -> Tensor:
    """[B, T, ...] to [N, ...]: the last frame of every window."""
    return clips[:, length - 1 :].flatten(0, 1)
