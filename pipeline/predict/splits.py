"""Predicts every scan of a split of the cache."""

from collections.abc import Callable, Generator, Iterator, Sequence

from torch.utils.data import Dataset

from ...model.tensors import Moments
from ..cache.clips import MomentReader, stack
from ..cache.loading import Loader, plan_workers, raise_error
from ..cache.reader import Cache, features_name
from ..compute.transfer import Download, size_in_bytes, upload
from ..compute.tuning import Tuned, paths_to_try
from ..config import MachineSettings
from ..errors import InputError
from ..graphs import SceneId
from ..manifest import Split
from ..train.pretrained import checksum
from .dense import DenseScene
from .inference import Inference, Scores

CHUNK_SCANS = 32


class SplitChunks(Dataset[Moments]):
    """Every scan of a split once, in clips that share their frames."""

    def __init__(self, reader: MomentReader, split: Split, window: int) -> None:
        self.reader, self.window = reader, window
        scenes = [SceneId(take, scan) for take, scans in reader.cache.takes(split).items() for scan in range(scans)]
        self.scenes = [
            stretch[first : first + CHUNK_SCANS]
            for stretch in reader.cache.timeline.runs(scenes)
            for first in range(0, len(stretch), CHUNK_SCANS)
        ]

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, chunk: int) -> Moments:
        moments = self.reader.clip(self.scenes[chunk][-1], len(self.scenes[chunk]) + self.window - 1)
        return stack([[moment.decoded() for moment in moments]])

    def longest(self) -> int:
        return max(range(len(self)), key=lambda chunk: len(self.scenes[chunk]))

    def item_bytes(self) -> int:
        scenes = self.scenes[self.longest()]
        return size_in_bytes(stack([[self.reader[scenes[0]].decoded()]])) * (len(scenes) + self.window - 1)


def predict_chunks(
    inference: Inference,
    chunks: SplitChunks,
    share: Sequence[int],
    workers: int,
    on_death: Callable[[InputError], None] = raise_error,
    tuned: Tuned | None = None,
) -> Generator[tuple[SceneId, DenseScene], None, None]:
    """A chunk's scores are read once the next chunk is queued, so that a GPU is never left idle."""
    device, tuned = inference.hardware.device, tuned or Tuned(inference.score_clips)
    scenes: list[SceneId] = []
    queued: Download[Scores] | None = None
    with Loader(chunks, share, workers, device, on_death) as loaded:
        for chunk, moments in zip(share, loaded):
            following = Download(tuned(upload(moments, device)))
            if queued:
                yield from zip(scenes, queued.wait().scenes())
            scenes, queued = chunks.scenes[chunk], following
    if queued:
        yield from zip(scenes, queued.wait().scenes())


def predict_split(
    inference: Inference, cache: Cache, split: Split, machine: MachineSettings
) -> Iterator[tuple[SceneId, DenseScene]]:
    """From cached features if the cache has this very backbone's, in this precision; else from the frames."""
    model, hardware = inference.model, inference.hardware
    features, views = features_name(checksum(model.backbone), hardware.exact), model.settings.views
    reader = MomentReader(cache, views, features if cache.has_features(features, views) else None)
    chunks = SplitChunks(reader, split, model.window)
    tuned = Tuned(inference.score_clips)
    if paths := paths_to_try(machine.compile, hardware, len(chunks), sum(map(len, chunks.scenes))):
        example = upload(chunks[chunks.longest()], hardware.device)
        tuned.choose(paths, [(example,)], lambda score_clips, inputs: score_clips(*inputs).by_name())
    inference.announce(tuned.describe())
    workers = plan_workers(machine, hardware.device, chunks.item_bytes(), machine.memory_gb * 1e9).workers
    return predict_chunks(inference, chunks, range(len(chunks)), workers, tuned=tuned)
