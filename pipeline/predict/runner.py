"""Runs a saved model on a cache. Torch is imported only if something has to be predicted."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..cache.reader import Cache
from ..core.errors import InputError
from ..core.manifest import Split
from ..core.progress import progress_bar
from ..core.provenance import changed_inputs, versioned
from ..core.takes import ScanId, Take
from ..runs.saved import SavedModel
from .dense import Dense, Origin, Predicted, read_dense
from .outputs import DENSE

if TYPE_CHECKING:
    from .inference import Inference

KEPT_MARKS = 16


def predictions_folder(model: SavedModel, split: Split) -> Path:
    return model.folder / "predictions" / split


def origin_of(model: SavedModel, scans: str, marks: Mapping[Take, set[str]], simulated: bool) -> Origin:
    """Of predictions for the takes with these `marks`. `scans` is a hash of them."""
    history = model.record.history
    taken, planned = model.steps_taken, model.record.total_steps
    inputs = {
        "weights": model.weights.checksum,
        "scans": scans,
        "precision": model.machine.precision,
        "code": versioned("predictions", ""),
    }
    return Origin(
        inputs=inputs | model.code_hashes(),
        view=model.views[0],
        text_model=model.record.text_model,
        simulated=simulated or model.manifest.simulated,
        trained_on=history.seen_among(marks, "trained"),
        tuned_on=history.seen_among(marks, "validated"),
        history_is_whole=history.is_whole,
        marks={str(take): sorted(own)[:KEPT_MARKS] for take, own in marks.items()},
        stopped_at=(taken, planned) if taken is not None and taken < planned else None,
    )


def split_origin(model: SavedModel, cache: Cache, split: Split) -> Origin:
    scans = cache.scans_hash(split, model.views)
    origin = origin_of(model, scans, cache.marks(split, model.views), cache.manifest.simulated)
    origin.incomplete = sum(len(cache.index.incomplete.get(take, ())) for take in cache.takes(split))
    return origin


def read_stored(model: SavedModel, split: Split, origin: Origin) -> Predicted | None:
    """The scores in the run's folder, if they are of the same inputs."""
    with suppress(InputError, OSError):  # What cannot be read is predicted again.
        stored = read_dense(predictions_folder(model, split) / DENSE)
        return None if changed_inputs(stored.origin.inputs, origin.inputs) else stored
    return None


class Runner:
    """Loads the network at most once, and predicts a split at most once. It writes nothing."""

    def __init__(self, model: SavedModel) -> None:
        self.model = model
        self._inference: Inference | None = None
        self._predicted: dict[str, Predicted] = {}

    def load(self) -> "Inference":
        if self._inference is None:
            from .inference import load_inference

            self._inference = load_inference(self.model)
        return self._inference

    def predict_scans(self, cache: Cache, scans: Sequence[ScanId], title: str = "predict") -> Dense:
        from .chunks import predict_scans

        predicted = predict_scans(self.load(), cache, scans, self.model.machine)
        return dict(progress_bar(title, "scan", predicted, total=len(scans)))

    def _compute(self, cache: Cache, split: Split, origin: Origin) -> Predicted:
        dense = self.predict_scans(cache, cache.scans(split), f"predict {split}")
        return Predicted(dense, origin.model_copy(update={"precision": self.load().hardware.precision}))

    def predict_split(self, cache: Cache, split: Split) -> Predicted:
        if not cache.takes(split):
            raise InputError(f"The cache {cache.path} has no take of the {split} split.")
        origin = split_origin(self.model, cache, split)
        scans = origin.inputs["scans"]
        if scans not in self._predicted:
            self._predicted[scans] = read_stored(self.model, split, origin) or self._compute(cache, split, origin)
        dense, earlier = self._predicted[scans]
        return Predicted(dense, origin.model_copy(update={"precision": earlier.precision}))
