"""Training batches. Each is a function of the seed and the step alone, which is what makes resuming exact."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from ...model.tensors import Clips, Targets
from ..cache.clips import ScanReader, stack, to_targets
from ..cache.targets import NONE, GraphArrays, to_arrays
from ..core.arrays import Array
from ..core.config import Config
from ..core.errors import InputError
from ..core.takes import ScanId
from ..transforms.frames import BAR_GREY, Size, frame_size
from .augment import Augmentation
from .shift import Shift


class Batch(NamedTuple):
    clips: Clips
    targets: Targets


def repeats(graphs: Sequence[GraphArrays], predicates: int, rare_share: float) -> Array:
    """How often each scan occurs in a round: the root of how far its rarest predicate falls short of `rare_share`."""
    occurs = np.array([np.isin(np.arange(predicates), graph.predicates[graph.predicates != NONE]) for graph in graphs])
    factors = np.sqrt(rare_share / np.maximum(occurs.mean(axis=0), 1e-9))
    return np.asarray((occurs * factors).max(axis=1).round().clip(min=1), int)


def _never_boxed_as_boxless(graphs: dict[ScanId, GraphArrays], unique: int) -> dict[ScanId, GraphArrays]:
    """A class that has a box in no scan is learnt as having none. Left unknown, its boxes would be arbitrary."""
    if not graphs:
        return graphs
    boxed = np.any([~np.isnan(graph.boxes[:, 0]) for graph in graphs.values()], axis=0)
    boxed[unique:] = boxed[unique:].any()
    return {scan: graph._replace(box_unknown=graph.box_unknown & boxed) for scan, graph in graphs.items()}


@lru_cache(maxsize=4)
def _shuffled(seed: int, round_number: int, count: int) -> Array:
    return np.random.default_rng([seed, 0, round_number]).permutation(count)


class TrainingBatches(Dataset[list[Batch]]):
    """Item s is this process's share of update s, in one batch for each accumulation step."""

    def __init__(
        self,
        reader: ScanReader,
        config: Config,
        process: int = 0,
        processes: int = 1,
        blank_features: Array | None = None,
    ) -> None:
        """If views are to be lost from cached features, it needs the features of a blank frame."""
        self.reader = reader
        self.blank = blank_features if reader.features else np.array(BAR_GREY)
        self.config = config
        self.process = process
        self.processes = processes
        manifest = reader.cache.manifest
        train = config.train
        staff = config.model.detector.staff_queries
        self.unique = len(manifest.entities)
        self.unlabelled = to_arrays(None, manifest)
        self.graphs = _never_boxed_as_boxless(
            reader.cache.targets_in_frames("train", config.model.views[0]), self.unique
        )
        if not self.graphs:
            takes = list(manifest.splits.get("train", ()))
            raise InputError(f"The cache {reader.cache.path} has no labelled scan of a training take {takes}.")
        most = max(graph.present[self.unique :].sum() for graph in self.graphs.values())
        if most > staff:
            raise InputError(f"A training scan has {most} staff. Raise model.detector.staff_queries from {staff}.")
        share = train.clip * train.accumulate * processes
        if train.batch % share:
            raise InputError(
                f"train.batch = {train.batch} is the total of one update, so it must be a multiple of train.clip x "
                f"train.accumulate x processes, which is {share}."
            )
        counts = repeats(list(self.graphs.values()), len(manifest.predicates), train.rare_share)
        self.round = [scan for scan, count in zip(self.graphs, counts) for _ in range(count)]
        self.steps_per_epoch = math.ceil(len(self.graphs) / train.batch)

    def __len__(self) -> int:
        return self.steps_per_epoch * self.config.train.epochs

    def _size(self, short_side: int | None) -> Size | None:
        return frame_size(self.reader.cache.index.prepare.frames, short_side) if short_side else None

    def draw(self, step: int) -> list[tuple[ScanId, Augmentation]]:
        """The last scan and the augmentation of every clip in an update."""
        train = self.config.train
        rng = np.random.default_rng([train.seed, 1, step])
        clips = train.batch // train.clip
        side = int(rng.choice(train.augment.short_sides)) if train.augment.short_sides else None
        places = (divmod(position, len(self.round)) for position in range(step * clips, (step + 1) * clips))
        scans = [self.round[_shuffled(train.seed, number, len(self.round))[at]] for number, at in places]
        if self.reader.features:
            drawn = [Augmentation() for _ in scans]
        else:
            drawn = [Augmentation.draw(train.augment, self._size(side), rng) for _ in scans]
        if train.augment.shift or train.augment.shift_m:
            drawn = [own._replace(shift=Shift.draw(train.augment, len(self.config.model.views), rng)) for own in drawn]
        drawn = [own._replace(lose_cloud=rng.random() < train.augment.lose_cloud) for own in drawn]
        for at, own in enumerate(drawn if (views := self.config.losable_views()) else ()):
            if not own.lose_cloud and rng.random() < train.augment.lose_view:
                drawn[at] = own._replace(lost_view=int(rng.choice(views)))
        return list(zip(scans, drawn))

    def scans(self, step: int) -> list[ScanId]:
        """The samples of an update, over all processes."""
        return [
            scan
            for last, _ in self.draw(step)
            for scan in self.reader.cache.timeline.leading_to(last, self.config.train.clip)
        ]

    def _batch(self, drawn: list[tuple[ScanId, Augmentation]]) -> Batch:
        samples, model = self.config.train.clip, self.config.model
        clips = []
        graphs = []
        for last, augmentation in drawn:
            scans = self.reader.cache.timeline.leading_to(last, samples)
            clip, labels = augmentation.apply(
                self.reader.clip(last, samples + model.window - 1),
                [self.graphs.get(scan, self.unlabelled) for scan in scans],
                has_pictures=not self.reader.features,
                blank=self.blank,
            )
            clips.append(clip)
            graphs += labels
        return Batch(stack(clips), to_targets(graphs, self.unique, model.detector.staff_queries))

    @property
    def short_sides(self) -> Sequence[int | None]:
        """The sizes that batches come in, the largest first. None is that of the cache."""
        sides = () if self.reader.features else self.config.train.augment.short_sides
        return sorted(set(sides), reverse=True) or [None]

    def example(self, short_side: int | None) -> Batch:
        """The first batch of the run, at this size."""
        drawn = self.draw(0)[self.process :: self.processes][:: self.config.train.accumulate]
        return self._batch([(last, augmentation._replace(size=self._size(short_side))) for last, augmentation in drawn])

    def __getitem__(self, step: int) -> list[Batch]:
        own = self.draw(step)[self.process :: self.processes]
        parts = self.config.train.accumulate
        return [self._batch(own[part::parts]) for part in range(parts)]
