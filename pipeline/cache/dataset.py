"""The cache as a PyTorch dataset, for anyone's own model."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch.utils.data import Dataset

from ...model.tensors import Clips, Targets
from ..core.manifest import MAX_STAFF, parse_split
from .clips import ScanReader, stack, to_targets
from .reader import Cache
from .targets import to_arrays


class Sample(NamedTuple):
    scan: str
    clip: Clips
    """The window that ends at the scan, without the B axis."""
    targets: Targets
    """Without the N axis."""


class SceneDataset(Dataset[Sample]):
    """Every scan of a split, without augmentation. PyTorch's default collation batches the samples."""

    def __init__(self, cache: str | Path, split: str = "train", views: Sequence[int] = (), window: int = 3) -> None:
        self.cache = Cache(Path(cache))
        self.cache.require_window(window)
        self.window = window
        chosen = parse_split(split)
        views = views or self.cache.index.prepare.views
        self._reader = ScanReader(self.cache, views)
        self._graphs = self.cache.targets_in_frames(chosen, views[0])
        self.scans = self.cache.scans(chosen)
        self.entities = self.cache.manifest.slot_names()
        self.predicates = list(self.cache.manifest.predicates)

    def __len__(self) -> int:
        return len(self.scans)

    def __getitem__(self, index: int) -> Sample:
        scan = self.scans[index]
        manifest = self.cache.manifest
        clips = stack([self._reader.clip(scan, self.window)])
        targets = to_targets([self._graphs.get(scan) or to_arrays(None, manifest)], len(manifest.entities), MAX_STAFF)
        return Sample(str(scan), Clips(*(x[0] for x in clips)), Targets(*(x[0] for x in targets)))
