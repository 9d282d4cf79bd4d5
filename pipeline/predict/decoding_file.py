"""A run's `decoding.json`: when it holds, and fitting it again when it does not."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..cache.reader import Cache
from ..core.errors import InputError, warn
from ..core.files import write_json
from ..core.provenance import Inputs, changed_inputs, versioned
from ..core.writing import can_write
from ..runs.lineage import learnt_from
from ..runs.record import DECODING
from ..runs.saved import SavedModel, open_cache
from .decoding import Decoding, read_decoding
from .fitting import fit_decoding
from .runner import Runner


def stored_decoding(model: SavedModel) -> Decoding | None:
    """The user's own, an export's, or a fit to these very weights."""
    path = model.folder / DECODING
    if not path.exists():
        return None
    stored = read_decoding(path, model.manifest)
    return stored if _is_final(model, stored) or stored.source == model.weights.checksum else None


def _is_final(model: SavedModel, decoding: Decoding) -> bool:
    return decoding.is_by_hand or model.record.cache is None


def _fit_inputs(model: SavedModel, cache: Cache) -> Inputs:
    return learnt_from(cache, model.config, None) | model.code_hashes() | {"code": versioned("decoding", "")}


def _cache_to_fit_on(model: SavedModel, path: Path | None, same: Collection[str]) -> Cache | None:
    """The cache there, if it has validation labels, and the `same` inputs that the run had."""
    if path is None:
        return None
    with suppress(InputError, OSError):
        cache = open_cache(model, path)
        if not cache.has_labels("val"):
            return None
        if not model.record.inputs:
            return cache if cache.manifest.splits == model.manifest.splits else None
        changed = changed_inputs(model.record.inputs, learnt_from(cache, model.config, None))
        return None if set(changed) & set(same) else cache
    return None


def _still_holds(stored: Decoding, inputs: Inputs, cache: Cache) -> bool:
    """A fit from before inputs were recorded stands for as long as the cache from that time does."""
    return not changed_inputs(stored.inputs, inputs) if stored.inputs else bool(cache.outdated())


def _store(model: SavedModel, decoding: Decoding) -> None:
    """Version 1 did not seal its fits, so one of them may hold an edit that does not show. It is kept."""
    path = model.folder / DECODING
    earlier = read_decoding(path, model.manifest) if path.exists() else None
    if earlier and not earlier.seal:
        kept = path.replace(path.with_stem(f"{path.stem}-{earlier.hash()}"))
        warn(f"{path} is fitted again. If you had edited it, copy your values back from {kept}.")
    write_json(path, decoding.model_dump(), indent=None)


def update_decoding(runner: Runner, other_cache: Path | None = None) -> Decoding:
    """The stored one if it still holds. Else a new fit to the run's own validation labels, which is stored.

    The `other_cache` serves only if the run's own is gone and it holds the same labels.
    """
    model = runner.model
    stored = stored_decoding(model)
    if stored and _is_final(model, stored):
        return stored
    cache = _cache_to_fit_on(model, model.record.cache, ["validation scans"])
    if not cache and not stored:
        cache = _cache_to_fit_on(model, other_cache, ["validation scans", "validation labels", "training labels"])
    if not cache:
        if not stored:
            warn("The run's validation labels are not at hand to fit the decoding to, so every threshold is 0.5.")
        return stored or Decoding().sealed()
    inputs = _fit_inputs(model, cache)
    if stored and _still_holds(stored, inputs, cache):
        return stored
    validation, training = (cache.graphs(split, model.views[0]) for split in ("val", "train"))
    fitted = fit_decoding(
        runner.predict_split(cache, "val").dense, validation, training, model.manifest, cache.timeline
    )
    decoding = fitted.sealed(model.weights.checksum, inputs)
    if can_write(model.folder):
        _store(model, decoding)
    return decoding
