"""Runs the network over scans of the cache."""

from collections.abc import Callable, Generator, Iterator, Sequence

from torch.utils.data import Dataset

from ...model.tensors import Clips
from ..cache.clips import ScanReader, stack
from ..cache.loading import Loader, plan_workers, raise_error
from ..cache.reader import Cache
from ..core.compute.transfer import Download, upload
from ..core.compute.tuning import Tuned, paths_to_try
from ..core.config import MachineSettings
from ..core.errors import InputError
from ..core.takes import ScanId
from ..runs.encoding import features_of
from .dense import DenseScan
from .inference import Inference, WindowScores

CHUNK_SCANS = 32


class Chunks(Dataset[Clips]):
    """Each of these sorted scans once, in clips that share their frames."""

    def __init__(self, reader: ScanReader, scans: Sequence[ScanId], window: int, at_least: int = 1) -> None:
        """There are `at_least` so many chunks, if there are so many scans."""
        size = max(1, min(CHUNK_SCANS, len(scans) // at_least))
        self.reader, self.window = reader, window
        self.scans = [
            stretch[first : first + size]
            for stretch in reader.cache.timeline.unbroken_sequences(scans)
            for first in range(0, len(stretch), size)
        ]

    def __len__(self) -> int:
        return len(self.scans)

    def __getitem__(self, chunk: int) -> Clips:
        return stack([self.reader.clip(self.scans[chunk][-1], len(self.scans[chunk]) + self.window - 1)])

    def longest(self) -> int:
        return max(range(len(self)), key=lambda chunk: len(self.scans[chunk]))

    def item_bytes(self) -> int:
        scans = self.scans[self.longest()]
        return self.reader[scans[0]].size_in_bytes * (len(scans) + self.window - 1)


def _in_photos(
    inference: Inference, reader: ScanReader, scans: list[ScanId], scores: WindowScores
) -> Iterator[tuple[ScanId, DenseScan]]:
    cache, view = reader.cache, reader.views[0]
    placement = cache.placement(scans[0], view)
    for scan, dense in zip(scans, scores.scans()):
        yield scan, dense.in_photo(placement, cache.is_blank(scan, view) and inference.needs_first_view(reader[scan]))


def predict_chunks(
    inference: Inference,
    chunks: Chunks,
    share: Sequence[int],
    workers: int,
    on_death: Callable[[InputError], None] = raise_error,
    tuned: Tuned | None = None,
) -> Generator[tuple[ScanId, DenseScan], None, None]:
    """A chunk's scores are read once the next chunk is queued, so that a GPU is never left idle."""
    device = inference.hardware.device
    tuned = tuned or Tuned(inference.score_clips)
    scans: list[ScanId] = []
    queued: Download[WindowScores] | None = None
    with Loader(chunks, share, workers, device, on_death) as loaded:
        for chunk, clips in zip(share, loaded):
            following = Download(tuned(upload(clips, device)))
            if queued:
                yield from _in_photos(inference, chunks.reader, scans, queued.wait())
            scans = chunks.scans[chunk]
            queued = following
    if queued:
        yield from _in_photos(inference, chunks.reader, scans, queued.wait())


def predict_scans(
    inference: Inference, cache: Cache, scans: Sequence[ScanId], machine: MachineSettings
) -> Iterator[tuple[ScanId, DenseScan]]:
    """From cached features if the cache has this very backbone's, in this precision; else from the frames."""
    model, hardware = inference.model, inference.hardware
    views = model.settings.views
    features = features_of(model.backbone, hardware)
    reader = ScanReader(
        cache, views, features if cache.has_features(features, views) else None, model.settings.point_temp.enabled
    )
    chunks = Chunks(reader, scans, model.window)
    tuned = Tuned(inference.score_clips)
    if paths := paths_to_try(machine.compile, hardware, len(chunks), len(scans)):
        example = upload(chunks[chunks.longest()], hardware.device)
        tuned.choose(paths, [(example,)], lambda score_clips, inputs: score_clips(*inputs).by_name())
    inference.announce(tuned.describe())
    workers = plan_workers(machine, hardware.device, chunks.item_bytes(), machine.memory_gb * 1e9).workers
    return predict_chunks(inference, chunks, range(len(chunks)), workers, tuned=tuned)
