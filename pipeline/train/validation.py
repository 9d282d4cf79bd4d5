"""Scores the validation split during training. Each process predicts its own share of the scans."""

from contextlib import closing
from itertools import takewhile

from accelerate import Accelerator
from accelerate.utils import gather_object

from ...model.network import TriTempOR
from ..cache.clips import ScanReader
from ..cache.loading import plan_workers
from ..core.compute.hardware import Hardware
from ..core.config import Config
from ..core.errors import warn
from ..predict.chunks import Chunks, predict_chunks
from ..predict.decoding import Decoding, decode
from ..predict.dense import Dense
from ..predict.inference import Inference
from ..scoring.scores import score
from .stopping import StopRequest


class Validation:
    def __init__(
        self,
        model: TriTempOR,
        hardware: Hardware,
        reader: ScanReader,
        config: Config,
        accelerator: Accelerator,
        stop: StopRequest,
    ) -> None:
        self.inference = Inference(model, hardware, config.losable_views())
        self.machine = config.machine
        self.stop = stop
        self.workers = 0
        self.chunks = Chunks(reader, reader.cache.scans("val"), config.model.window, accelerator.num_processes)
        self.manifest = reader.cache.manifest
        self.truth = reader.cache.graphs("val", config.model.views[0])
        if not self.truth and accelerator.is_main_process:
            warn("The cache has no validation labels, so the last weights stand in for the best.")
        self.share = range(accelerator.process_index, len(self.chunks) if self.truth else 0, accelerator.num_processes)

    def plan_memory(self, memory_bytes: float) -> float:
        """Returns how much of it the workers will take."""
        if not self.share:
            return 0
        device = self.inference.hardware.device
        self.workers, taken_bytes = plan_workers(self.machine, device, self.chunks.item_bytes(), memory_bytes)
        if self.workers:  # They last for one validation, so they would keep scans in vain.
            self.chunks.reader = self.chunks.reader.without_memory()
        return taken_bytes

    def predict(self) -> Dense:
        """This process's share, or as much of it as there is before a request to stop."""
        if self.stop.is_made:
            return {}
        self.inference.model.eval()
        with closing(predict_chunks(self.inference, self.chunks, self.share, self.workers, self.stop.make)) as scans:
            dense = dict(takewhile(lambda _: not self.stop.is_made, scans))
        self.inference.model.train()
        return dense

    def score(self, own: Dense) -> dict[str, float] | None:
        """Over all processes. None if any of them stopped early."""
        if not self.truth:
            return {}
        dense = dict(sorted(gather_object(list(own.items()))))
        if len(dense) < sum(map(len, self.chunks.scans)):
            return None
        graphs = decode(dense, Decoding(), self.manifest, self.chunks.reader.cache.timeline)
        scores = score(graphs, self.truth, self.manifest)
        return {"val_macro_f1": scores.macro_f1, "val_scans": len(dense)}
