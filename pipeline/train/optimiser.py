"""AdamW and its schedule (section 3.2)."""

import math
from collections.abc import Sequence

from torch import nn
from torch.optim import AdamW, Optimizer

from ..config import TrainSettings

_NEW_IN_DETECTOR = ("detector.scores", "detector.queries", "detector.peaks", "detector.box.4")
DROP_AT, DROP = 2 / 3, 0.1


def _relative_rate(name: str, parameter: nn.Parameter, settings: TrainSettings, random_parts: tuple[str, ...]) -> float:
    """Adam moves every weight by about the rate, so a layer's output moves by the rate times its number of inputs.

    One of ViewTemp's kernels has 20,736. At a rate that suits the other layers, it drowns the backbone's features.
    """
    if name.startswith(("backbone.", "detector.")) and not name.startswith(_NEW_IN_DETECTOR + random_parts):
        return settings.backbone_rate if name.startswith("backbone.resnet") else settings.detector_rate
    layer_rate = settings.learning_rate * math.prod(parameter.shape[1:])
    return min(1.0, settings.max_layer_rate / layer_rate) if settings.max_layer_rate else 1.0


def build_optimiser(model: nn.Module, settings: TrainSettings, random_parts: Sequence[str] = ()) -> AdamW:
    """The lower rates are there to spare pretrained weights, so `random_parts` learn as new layers do."""
    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            groups.setdefault(_relative_rate(name, parameter, settings, tuple(random_parts)), []).append(parameter)
    listed = [{"params": parameters, "relative_rate": rate} for rate, parameters in groups.items()]
    return AdamW(listed, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)


def rate_at(settings: TrainSettings, step: int, total: int) -> float:
    """The rate follows from the step alone, so there is no scheduler to save."""
    done = step / total
    decay = (1 + math.cos(math.pi * done)) / 2 if settings.schedule == "cosine" else DROP if done >= DROP_AT else 1.0
    return settings.learning_rate * decay * min(1.0, (step + 1) / (settings.warmup_steps + 1))


def set_rate(optimiser: Optimizer, rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = rate * group["relative_rate"]
