"""Scores the validation split during training. Each process predicts its own share of the scans."""

from accelerate import Accelerator
from accelerate.utils import gather_object

from ...model.network import TriTempOR
from ..cache.clips import MomentReader
from ..config import Config
from ..errors import warn
from ..predict.decoding import Decoding, decode
from ..predict.inference import SplitChunks, predict_chunks
from ..report.scores import score


class Validation:
    def __init__(self, reader: MomentReader, config: Config, accelerator: Accelerator, workers: int) -> None:
        self.chunks, self.manifest = SplitChunks(reader, "val", config.model.window), reader.cache.manifest
        self.truth, self.workers = reader.cache.graphs("val", config.model.views[0]), workers
        if not self.truth and accelerator.is_main_process:
            warn("The cache has no validation labels, so the last weights stand in for the best.")
        self.share = range(accelerator.process_index, len(self.chunks), accelerator.num_processes)

    def __call__(self, model: TriTempOR) -> dict[str, float]:
        if not self.truth:
            return {}
        dense = dict(sorted(gather_object(list(predict_chunks(model, self.chunks, self.share, self.workers)))))
        model.train()
        scores = score(decode(dense, Decoding(), self.manifest), self.truth, self.manifest)
        return {"val_macro_f1": scores.macro_f1, "val_scans": len(dense)}
