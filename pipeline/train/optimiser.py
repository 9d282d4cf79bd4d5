"""AdamW and its schedule (section 3.2), and which layers Muon may take from it."""

import math
from collections.abc import Sequence

from torch import nn
from torch.optim import AdamW, Optimizer

from ...model.network import TriTempOR
from ..core.config import TrainSettings
from .muon import Muon

_NEW_IN_DETECTOR = ("detector.scores", "detector.queries", "detector.peaks", "detector.rivals", "detector.box.4")
DROP_AT = 2 / 3
DROP = 0.1
MIN_MUON_WIDTH = 16
_BY_CLASS = (".classifier", ".align", ".textual", ".heat", ".evidence", ".embed")


def _rate_of_new_layer(parameter: nn.Parameter, settings: TrainSettings) -> float:
    """Adam moves every weight by about the rate, so a layer's output moves by the rate times its number of inputs.

    One of ViewTemp's kernels has 20,736. At a rate that suits the other layers, it drowns the backbone's features.
    """
    layer_rate = settings.learning_rate * math.prod(parameter.shape[1:])
    return min(1.0, settings.max_layer_rate / layer_rate) if settings.max_layer_rate else 1.0


def _rates_if_pretrained(model: TriTempOR, settings: TrainSettings) -> dict[nn.Parameter, float]:
    groups = model.backbone.parameter_groups()
    detector = [
        values for name, values in model.detector.named_parameters("detector") if not name.startswith(_NEW_IN_DETECTOR)
    ]
    rates = dict.fromkeys(groups.backbone_rate, settings.backbone_rate)
    return rates | dict.fromkeys([*groups.detector_rate, *detector], settings.detector_rate)


class Optimiser:
    """Several of torch's, each with its own parameters, as one."""

    def __init__(self, parts: Sequence[Optimizer]) -> None:
        self.parts = parts
        self.param_groups = [group for part in parts for group in part.param_groups]
        self.state = parts[0].state
        for part in parts:
            part.state = self.state

    def step(self) -> None:
        for part in self.parts:
            part.step()


def _hidden_weights(model: TriTempOR) -> list[nn.Parameter]:
    """Muon suits neither narrow layers nor those with a row for each class, where rare rows must stay apart."""
    return [
        layer.weight
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
        and isinstance(layer.weight, nn.Parameter)
        and min(layer.weight.shape[:2]) >= MIN_MUON_WIDTH
        and not name.startswith(("backbone.", "head."))
        and not name.endswith(_BY_CLASS)
    ]


def build_optimiser(model: TriTempOR, settings: TrainSettings, random_parts: Sequence[str] = ()) -> Optimiser:
    """The lower rates are there to spare pretrained weights, so `random_parts` learn as new layers do."""
    pretrained = _rates_if_pretrained(model, settings)
    hidden = set(_hidden_weights(model) if settings.optimiser == "muon" else ())
    by_muon = []
    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if parameter in pretrained and not name.startswith(tuple(random_parts)):
            groups.setdefault(pretrained[parameter], []).append(parameter)
        elif parameter in hidden:
            by_muon.append(parameter)
        else:  # Spots are added to no features that they could drown.
            rate = 1.0 if name.startswith("spots.") else _rate_of_new_layer(parameter, settings)
            groups.setdefault(rate, []).append(parameter)
    listed = [{"params": parameters, "relative_rate": rate} for rate, parameters in groups.items()]
    parts: list[Optimizer] = [AdamW(listed, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)]
    if by_muon:
        parts.append(Muon([{"params": by_muon, "relative_rate": 1.0}], settings.learning_rate, settings.weight_decay))
    return Optimiser(parts)


def rate_at(settings: TrainSettings, step: int, total: int) -> float:
    """The rate follows from the step alone, so there is no scheduler to save."""
    done = step / total
    decay = (1 + math.cos(math.pi * done)) / 2 if settings.schedule == "cosine" else DROP if done >= DROP_AT else 1.0
    return settings.learning_rate * decay * min(1.0, (step + 1) / (settings.warmup_steps + 1))


def set_rate(optimiser: Optimiser, rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = rate * group["relative_rate"]
