"""`--init-from`: carries weights over to a network with other names, views or parts."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from ...model.network import TriTempOR
from ...model.settings import first_spot_view
from ..core.errors import InputError, warn
from ..core.manifest import STAFF, staff_name
from ..runs.anatomy import Anatomy
from ..runs.checkpoints import load_tensors, network_tensors, unfit_tensors
from ..runs.lineage import anatomy_of
from ..runs.weights import Weights

POINT_LAYERS = ("point_temp.", "unification.anchor.", "unification.points.")
VIEW_LAYERS = ("view_temp.", "unification.view_pooling.")
SPOT_VIEW_LAYERS = "spots.views."
TEXT_LAYERS = tuple(f"knowledge_transfer.{name}" for name in ("align.", "textual.", "to_text", "classifier."))


class Axis(NamedTuple):
    """A tensor that is made of equal slices, each of which stands for something with a name."""

    dim: int
    names: Sequence[str]


class Fresh(NamedTuple):
    """What does not carry over."""

    layers: list[str]
    """The beginnings of their tensors' names."""
    titles: list[str]
    """In words, with the rows."""


def view_sources(parent: Sequence[int], child: Sequence[int]) -> list[int | None]:
    """For each of the child's views, the place of the parent's that it takes over from.

    The first, in which entities are found, follows the first. Another follows the same camera, else any that is left.
    """
    same = {view: parent.index(view) for view in child[1:] if view in parent[1:]}
    left = iter(place for place in range(1, len(parent)) if place not in same.values())
    return [0, *(same[view] if view in same else next(left, None) for view in child[1:])]


def _axes(anatomy: Anatomy, places: Sequence[int | None]) -> dict[str, Axis]:
    queries = Axis(0, [*anatomy.entities, *map(staff_name, range(anatomy.staff_queries))])
    classes = Axis(0, [*anatomy.entities, STAFF])
    predicates = Axis(0, anatomy.predicates)
    views = [f"view {place}" for place in places]
    actions = Axis(0, [f"{target}\n{predicate}" for target, predicate in product(classes.names, anatomy.predicates)])
    by_action = product(range(len(places)), ("evidence.weight", "evidence.bias", "judge"))
    return {f"{SPOT_VIEW_LAYERS}{place}.{name}": actions for place, name in by_action} | {
        "spots.embed.weight": Axis(1, anatomy.predicates),
        "detector.queries": queries,
        "detector.query_positions": queries,
        "detector.peaks.heat.weight": classes,
        "detector.peaks.heat.bias": classes,
        "knowledge_transfer.classifier.weight": predicates,
        "knowledge_transfer.classifier.bias": predicates,
        "knowledge_transfer.views": Axis(0, views),
        "unification.anchor.0.weight": Axis(1, ["points", *views]),
        "unification.entity.0.weight": Axis(
            1, ["query", "region", *["points"] * anatomy.has_points, *views * anatomy.pools_views]
        ),
    }


def _place_of(name: str, names: Sequence[str]) -> int | None:
    """Letter case counts only if it has to."""
    same = [place for place, other in enumerate(names) if other.casefold() == name.casefold()]
    return names.index(name) if name in names else same[0] if len(same) == 1 else None


def _rearranged(ours: Tensor, our_axis: Axis, theirs: Tensor, their_axis: Axis) -> Tensor:
    """New rows keep their own start. New inputs start at zero, so that they do not disturb what was learnt."""
    dim = our_axis.dim
    our_slices = list(ours.tensor_split(len(our_axis.names), dim))
    their_slices = theirs.tensor_split(len(their_axis.names), dim)
    if len({piece.shape for piece in (*our_slices, *their_slices)}) > 1:
        return theirs
    for place, name in enumerate(our_axis.names):
        source = _place_of(name, their_axis.names)
        if source is not None:
            our_slices[place] = their_slices[source]
        elif dim == 1:
            our_slices[place] = torch.zeros_like(our_slices[place])
    return torch.cat(our_slices, dim)


def _of_layers(tensors: Mapping[str, Tensor], layers: tuple[str, ...]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if name.startswith(layers)}


def _layers_by_view(sources: Sequence[int | None], parent_views: int) -> Iterator[tuple[str, str]]:
    """The child's, each with the parent's that it takes over from."""
    for place, source in enumerate(sources):
        if source is not None:
            yield from ((f"{layers}{place}.", f"{layers}{source}.") for layers in VIEW_LAYERS)
            ours, theirs = place - first_spot_view(len(sources)), source - first_spot_view(parent_views)
            if min(ours, theirs) >= 0:
                yield f"{SPOT_VIEW_LAYERS}{ours}.", f"{SPOT_VIEW_LAYERS}{theirs}."


def _in_our_order(
    ours: Mapping[str, Tensor], own: Anatomy, theirs: dict[str, Tensor], parent: Anatomy
) -> dict[str, Tensor]:
    sources = view_sources(parent.views, own.views)
    our_axes, their_axes = _axes(own, sources), _axes(parent, range(len(parent.views)))
    names = {name: name for name in theirs if not name.startswith((*VIEW_LAYERS, SPOT_VIEW_LAYERS))}
    for our_layers, their_layers in _layers_by_view(sources, len(parent.views)):
        names |= {name.replace(their_layers, our_layers, 1): name for name in theirs if name.startswith(their_layers)}
    moved = {name: theirs[their_name] for name, their_name in names.items()}
    for name in our_axes.keys() & ours.keys() & moved.keys():
        moved[name] = _rearranged(ours[name], our_axes[name], moved[name], their_axes[names[name]])
    return moved


def _optional_units(own: Anatomy, parent: Anatomy) -> dict[str, tuple[str, ...]]:
    """The groups of layers that may start fresh, by title. Any other misfit is an error."""
    units: dict[str, tuple[str, ...]] = {
        f"{title} of view {view}": (f"{layers}{place}.",)
        for title, layers in zip(("ViewTemp", "the pooling"), VIEW_LAYERS)
        for place, view in enumerate(own.views)
    }
    units["the point branch"] = POINT_LAYERS if own.has_points != parent.has_points else ("point_temp.",)
    units["the heat map"] = ("detector.peaks.",)
    units["the rivals"] = ("detector.rivals.",)
    units["the heights"] = ("heights.",)
    for place, view in enumerate(own.views[first_spot_view(len(own.views)) :]):
        units[f"the spots of view {view}"] = (f"{SPOT_VIEW_LAYERS}{place}.",)
    units["the layers from spots to pairs"] = ("spots.embed.", "spots.join.", "spots.norm.")
    if own.text_width != parent.text_width:
        units["the text layers and the classifier"] = TEXT_LAYERS
    replaceable = {*own.substitutes, *parent.substitutes} - {"backbone", "view_temp", "point_temp", "loss"}
    return units | {f"the {part}": (f"{part}.",) for part in sorted(replaceable)}


def _new_names(own: Anatomy, parent: Anatomy) -> Iterator[str]:
    entities, predicates = (
        [name for name in ours if _place_of(name, theirs) is None]
        for ours, theirs in ((own.entities, parent.entities), (own.predicates, parent.predicates))
    )
    views = [view for view, source in zip(own.views, view_sources(parent.views, own.views)) if source is None]
    if entities:
        yield f"the entities {', '.join(entities)}"
    if own.staff_queries > parent.staff_queries:
        yield f"{own.staff_queries - parent.staff_queries} staff queries"
    if predicates:
        yield f"the predicates {', '.join(predicates)}" + ", from their text embeddings" * bool(own.text_width)
    if views:
        yield f"the inputs from views {views}"


def inherit(network: TriTempOR, own: Anatomy, weights: Weights) -> Fresh:
    """Whatever starts fresh keeps the values that the network has."""
    parent = anatomy_of(weights)
    if parent is None:
        warn(f"{weights.path} does not say what its rows stand for, so they are taken to be this run's, in order.")
        parent = own
    if parent.heads not in (own.heads, None):  # No tensor's shape would show this.
        raise InputError(f"The weights in {weights.path} are of another model, with model.heads = {parent.heads}.")
    ours = network.state_dict()
    tensors = _in_our_order(ours, own, network_tensors(weights), parent)
    has_same_names = (own.entities, own.predicates) == (parent.entities, parent.predicates)
    fresh = Fresh([], list(_new_names(own, parent)))
    for title, layers in _optional_units(own, parent).items():
        our_unit, their_unit = _of_layers(ours, layers), _of_layers(tensors, layers)
        has_unknown_rows = layers == ("head.",) and not has_same_names
        if has_unknown_rows or unfit_tensors(our_unit, their_unit):
            tensors = {name: tensor for name, tensor in tensors.items() if name not in their_unit} | our_unit
            if our_unit:
                fresh.layers.extend(layers)
                fresh.titles.append(title)
    load_tensors(network, tensors, weights.path)
    return fresh
