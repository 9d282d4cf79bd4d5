"""The cache as a PyTorch dataset, for anyone's own model."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch.utils.data import Dataset

from ...model.tensors import Moments, Targets
from ..graphs import SceneId
from ..manifest import MAX_STAFF, parse_split
from .clips import MomentReader, stack, to_targets
from .reader import Cache
from .targets import to_arrays


class Sample(NamedTuple):
    scene: str
    moments: Moments
    """The window that ends at the scene, without the B axis."""
    targets: Targets
    """Without the N axis."""


class SceneDataset(Dataset[Sample]):
    """Every scan of a split, without augmentation. PyTorch's default collation batches the samples."""

    def __init__(self, cache: str | Path, split: str = "train", views: Sequence[int] = (), window: int = 3) -> None:
        self.cache, self.window, chosen = Cache(Path(cache)), window, parse_split(split)
        views = views or self.cache.index.config.prepare.views
        self._reader, self._graphs = MomentReader(self.cache, views), dict(self.cache.targets(chosen, views[0]))
        self.scenes = [SceneId(take, scan) for take, scans in self.cache.takes(chosen).items() for scan in range(scans)]
        self.entities = self.cache.manifest.slot_names(MAX_STAFF)
        self.predicates = list(self.cache.manifest.predicates)

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, index: int) -> Sample:
        scene, manifest = self.scenes[index], self.cache.manifest
        moments = stack([[moment.decoded() for moment in self._reader.clip(scene, self.window)]])
        targets = to_targets([self._graphs.get(scene) or to_arrays(None, manifest)], len(manifest.entities), MAX_STAFF)
        return Sample(str(scene), Moments(*(x[0] for x in moments)), Targets(*(x[0] for x in targets)))
