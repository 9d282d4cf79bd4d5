"""Scene graphs for a split of a cache, or for one of its scans."""

from pathlib import Path
from typing import NamedTuple

from ..cache.reader import Cache
from ..core.errors import InputError, command, warn
from ..core.graphs import SceneGraph
from ..core.manifest import Split
from ..core.progress import tell
from ..core.takes import ScanId
from ..core.writing import can_write, own_folder_or
from ..runs.saved import SavedModel
from .decoding import Decoded, Decoding, decode, run_decoders
from .decoding_file import stored_decoding, update_decoding
from .dense import Predicted
from .outputs import write_predictions
from .runner import Runner, predictions_folder, read_stored, split_origin


class DecodedSplit(NamedTuple):
    predicted: Predicted
    decoded: dict[ScanId, Decoded]


def decode_split(runner: Runner, cache: Cache, split: Split, decoding: Decoding) -> DecodedSplit:
    predicted = runner.predict_split(cache, split)
    decoded = run_decoders(predicted.dense, decoding, runner.model.manifest, cache.timeline)
    return DecodedSplit(predicted, dict(decoded))


def write_split(
    model: SavedModel, cache: Cache, split: Split | None = None, out: Path | None = None
) -> tuple[int, Path]:
    """`tritemp predict`. Returns the number of scans, and where their predictions went."""
    split = split or ("test" if cache.takes("test") else cache.default_split())
    out = out or own_folder_or(predictions_folder(model, split), "predictions")
    runner = Runner(model)
    runner.predict_split(cache, split)  # First, so that a cache without this split is refused at once.
    result = decode_split(runner, cache, split, update_decoding(runner, cache.path))
    write_predictions(out, result.predicted, result.decoded, cache.manifest, cache.timeline)
    return len(result.decoded), out


def keep_in_run(model: SavedModel, cache: Cache, split: Split, result: DecodedSplit) -> None:
    """For next time, if the run can take them and they are not of another cache."""
    folder = predictions_folder(model, split)
    own = model.record.cache
    if can_write(folder) and (own is None or not own.exists() or own.samefile(cache.path)):
        try:
            write_predictions(folder, result.predicted, result.decoded, cache.manifest, cache.timeline)
        except (InputError, PermissionError) as error:
            warn(f"These predictions are not stored: {error}")


def predict_one(model: SavedModel, cache: Cache, scan: ScanId) -> SceneGraph:
    """From the run's stored scores if it has them, and else from this scan's window alone. Nothing is fitted."""
    cache.require_scan(scan)
    split = cache.manifest.split_of(scan.take) or "test"
    decoding = stored_decoding(model)
    stored = read_stored(model, split, split_origin(model, cache, split))
    if stored:
        first = cache.timeline.stretch(scan)
        dense = {earlier: scores for earlier, scores in stored.dense.items() if first <= earlier <= scan}
    else:
        dense = Runner(model).predict_scans(cache, [scan])
    cure = command("predict", "--run", model.folder, "--split", split)
    if decoding is None and cache.has_labels("val"):
        tell(f"The decoding is not fitted yet, so every threshold is 0.5. After {cure}, this is as in the report.")
    elif decoding and (decoding.memory or decoding.smoothing) and not stored:
        tell(f"One scan cannot be smoothed over time. After {cure}, this is as in the report.")
    return decode(dense, decoding or Decoding(), model.manifest, cache.timeline)[scan]
