"""Every setting, with its default and limits. `choices.py` has the presets, users' files and `--set`."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from ...model.settings import LossSettings, ModelSettings, Settings
from .errors import InputError, suggestion

CELL_PX = 32
"""The stride of the backbone's coarsest map."""
Side = Annotated[int, Field(ge=64, le=2048, multiple_of=CELL_PX)]
Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["auto", "bf16", "fp32"]


class FrameSettings(Settings):
    short_side: Side = 800
    jpeg_quality: Annotated[int, Field(ge=1, le=100)] = 90
    aspect: Annotated[float, Field(ge=0.25, le=4)] = 4 / 3
    """Width over height."""
    pad: bool = False
    """Photos of another shape keep it, between grey bars. Otherwise they are stretched."""


class PointSettings(Settings):
    voxel_m: Annotated[float, Field(ge=0.005, le=0.5)] = 0.03
    anchors: Annotated[int, Field(ge=16, le=16384, multiple_of=8)] = 2048
    neighbours: Annotated[int, Field(ge=1, le=64)] = 16
    """For each anchor, in each frame that a 4D convolution spans."""
    span: Annotated[int, Field(ge=1, le=8)] = 3
    """Frames that a 4D convolution spans: the present and those before it."""
    heights_m: tuple[float, float] = (0.15, 2.1)
    """Anchors are taken from the points between these heights."""


class PrepareSettings(Settings):
    views: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (1, 6)
    block_scans: Annotated[int, Field(ge=1, le=512)] = 64
    past_scans: Annotated[int, Field(ge=0, le=15)] = 2
    """Where labels are sparse: how many scans before each labelled one are kept, for its window."""
    frames: FrameSettings = FrameSettings()
    points: PointSettings = PointSettings()


class AugmentSettings(Settings):
    short_sides: tuple[Side, ...] = (480, 544, 608, 672, 736, 800)
    """One is drawn for each batch. Empty keeps the cached size."""
    flip: Share = 0.5
    colour_jitter: Share = 0.4
    shift: Annotated[float, Field(ge=0, le=0.25)] = 0.0
    """Not in the paper: each view moves by up to this share of its width and height. Cached features do too."""
    shift_m: Annotated[float, Field(ge=0, le=2)] = 0.0
    """The cloud moves along the floor by up to so much, on each axis."""
    lose_cloud: Share = 0.0
    """Not in the paper: the share of clips that are trained on as if their cloud were missing."""
    lose_view: Share = 0.0
    """The share of the other clips that lose one of the `Config.losable_views`."""


class TrainSettings(Settings):
    seed: NonNegativeInt = 0
    epochs: PositiveInt = 60
    batch: PositiveInt = 4
    """Samples in one update, over all processes and accumulation steps."""
    accumulate: PositiveInt = 1
    clip: PositiveInt = 1
    """Consecutive samples that are drawn together and share their frames."""
    rare_share: Share = 0.2
    """Scans with a predicate that occurs in less than this share of scans are repeated."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """Muon is not in the paper. It trains hidden layers, but leaves the backbone and a pretrained detector to AdamW."""
    learning_rate: PositiveFloat = 5e-5
    detector_rate: NonNegativeFloat = 0.1
    """The learning rate of a pretrained detector, as a multiple of `learning_rate`."""
    backbone_rate: NonNegativeFloat = 0.01
    """That of a pretrained backbone."""
    max_layer_rate: NonNegativeFloat = 0.25
    """The most that a new layer's learning rate times its number of inputs may be. Zero is no limit."""
    weight_decay: NonNegativeFloat = 1e-4
    max_gradient_norm: PositiveFloat = 0.1
    schedule: Literal["step", "cosine"] = "step"
    warmup_steps: NonNegativeInt = 100
    average: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Not in the paper: keep a running mean of the weights, whose mean age is this share of the steps so far."""
    validate_every: PositiveInt = 1
    """In epochs."""
    augment: AugmentSettings = AugmentSettings()


class MachineSettings(Settings):
    """These may change when a run resumes."""

    precision: Precision = "auto"
    compile: bool | Literal["auto"] = "auto"
    loader_workers: NonNegativeInt | Literal["auto"] = "auto"
    memory_gb: NonNegativeFloat = 4.0
    """For the batches that a process and its workers load ahead, and the scans that they keep."""
    checkpoint_minutes: NonNegativeFloat = 10.0
    log_every: PositiveInt = 50
    tracker: str = ""
    """The name of an Accelerate tracker, such as "tensorboard"."""


class Config(Settings):
    name: str = "paper"
    prepare: PrepareSettings = PrepareSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
    train: TrainSettings = TrainSettings()
    machine: MachineSettings = MachineSettings()

    def losable_views(self) -> range:
        """The places of those that the model learns to do without. Only heights can stand in for the first."""
        has_heights = self.model.detector.sees_heights and self.model.point_temp.enabled
        augment = self.train.augment
        loses_views = augment.lose_view > 0 and augment.lose_cloud < 1
        return range(0 if has_heights else 1, len(self.model.views) if loses_views else 0)


def leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as ("a.b", value) pairs."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def differences(old: Settings, new: Settings, prefix: str = "") -> list[str]:
    before = dict(leaves(old.model_dump(mode="json"), prefix))
    after = leaves(new.model_dump(mode="json"), prefix)
    return [f"{key}: {before[key]} -> {value}" for key, value in after if before[key] != value]


def override(config: Config, changes: Mapping[str, Any], origin: str = "--set") -> Config:
    """`changes` are by dotted name. Messages name their `origin`."""
    tree = config.model_dump()
    known = dict(leaves(tree))
    for key, value in changes.items():
        if key not in known:
            same_name = [name for name in known if name.endswith(f".{key}")]
            raise InputError(f"{origin}: there is no setting {key!r}. {suggestion(key, same_name or known)}")
        *sections, name = key.split(".")
        section = tree
        for part in sections:
            section = section[part]
        section[name] = value
    try:
        changed = Config.model_validate(tree)
    except ValidationError as error:
        fault = error.errors()[0]
        given = "" if isinstance(fault["input"], dict) else f" = {fault['input']!r}"
        where = ".".join(map(str, fault["loc"]))
        setting = next((key for key in known if f"{where}.".startswith(f"{key}.")), where)
        raise InputError(f"{origin}: {setting}{given}: {fault['msg']}.") from None
    for key, value in leaves(changed.model_dump()):
        if changes.get(key) is True and value is not True:  # It would count as 1: every clip, or a whole metre.
            raise InputError(f"{origin}: {key} = true: it needs a number. It is {known[key]} now.")
    return changed
