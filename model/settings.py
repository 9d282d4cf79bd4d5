"""The sizes and switches of the network and its losses. The defaults are the paper's."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class BackboneSettings(Settings):
    weights: str = "facebook/detr-resnet-50"
    """A hub id or folder with DETR, or with any backbone of transformers or timm; "imagenet"; or "none"."""
    stages: Annotated[int, Field(ge=2, le=4)] = 4
    """Stages of the built-in ResNet-50 to keep. Four give stride 32; fewer give stride 16 and show smaller things."""
    frozen: bool = False
    """Train on the features that `tritemp cache-features` stored."""


class ViewTempSettings(Settings):
    enabled: bool = True
    kernels: tuple[tuple[PositiveInt, ...], ...] = ((1, 3, 5, 7), (3, 5, 7, 9))
    """One set of odd kernel sizes for each view. The last set also serves any further views."""
    width: PositiveInt = 256


class PointTempSettings(Settings):
    enabled: bool = True
    temporal: bool = True
    """If false, the model sees the present cloud only."""
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (64, 128, 128, 256)
    attention_layers: NonNegativeInt = 1


class DetectorSettings(Settings):
    encoder_layers: NonNegativeInt = 6
    decoder_layers: PositiveInt = 6
    staff_queries: Annotated[int, Field(ge=0, le=8)] = 8
    """A dataset without anonymous staff gets none."""
    from_peaks: bool = False
    """Start each query at a peak of a heat map. A decoder without DETR's weights needs this to learn quickly."""
    sees_rivals: bool = False
    """A query from a peak is told whether the cells beside it are hotter, so that two do not claim one person."""
    sees_heights: bool = False
    """Not in the paper: the detector also reads the cloud, if the model has one."""


class RelationSettings(Settings):
    roi_size: PositiveInt = 5
    roi_width: PositiveInt = 64
    layers: PositiveInt = 2
    feedforward: PositiveInt = 512
    pool_views: bool = False
    """Not in the paper: each entity also pools from every view directly. A model without points needs this."""


class SpotSettings(Settings):
    enabled: bool = False
    """Not in the paper: finds hands and tools, and reads their motion."""
    width: PositiveInt = 64


def first_spot_view(views: int) -> int:
    """The first view shows the whole room, in which a tool is a few pixels. Spots read it only if it is alone."""
    return min(1, views - 1)


class ModelSettings(Settings):
    views: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (1, 6)
    """Camera numbers. Entities are found in the first."""
    window: Annotated[int, Field(ge=1, le=16)] = 3
    """The paper's l: the present frame and those before it."""
    width: PositiveInt = 256
    heads: PositiveInt = 8
    feedforward: PositiveInt = 2048
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    text: str = "latest"
    """Whose embeddings to use: a model given to `embed-text`, "latest" or "none"."""
    backbone: BackboneSettings = BackboneSettings()
    view_temp: ViewTempSettings = ViewTempSettings()
    point_temp: PointTempSettings = PointTempSettings()
    detector: DetectorSettings = DetectorSettings()
    relation: RelationSettings = RelationSettings()
    spots: SpotSettings = SpotSettings()

    def kernels_by_view(self) -> list[tuple[int, ...]]:
        """Empty without ViewTemp."""
        sets = self.view_temp.kernels
        return [sets[min(place, len(sets) - 1)] for place in range(len(self.views))] if self.view_temp.enabled else []

    def spot_views(self) -> slice:
        return slice(first_spot_view(len(self.views)), None)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        kernels = self.view_temp.kernels
        if self.view_temp.enabled and not kernels:
            raise ValueError("view_temp.kernels needs at least one set of sizes")
        if not all(sizes and all(size % 2 for size in sizes) for sizes in kernels):
            raise ValueError("view_temp.kernels must hold odd sizes")
        if self.spots.enabled and self.window < 2:
            raise ValueError("spots read motion, so they need a window of 2 or more, or spots.enabled = false")
        if self.width % 4 or any(w % self.heads for w in (self.width, self.view_temp.width, self.point_temp.widths[3])):
            raise ValueError("heads must divide width, view_temp.width and the last point width; 4 must divide width")
        return self


class LossSettings(Settings):
    relation: NonNegativeFloat = 1.0
    """Equation 4's lambda_c."""
    text: NonNegativeFloat = 0.1
    """Equation 4's lambda_t."""
    score: NonNegativeFloat = 0.1
    l1: NonNegativeFloat = 0.5
    giou: NonNegativeFloat = 0.2
    spots: NonNegativeFloat = 0.2
    extra: NonNegativeFloat = 1.0
    """The weight of a loss of your own."""
