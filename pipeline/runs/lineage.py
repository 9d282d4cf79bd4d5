"""What a run learns from, and what its weights have seen before."""

from pathlib import Path

from ..cache.reader import Cache
from ..cache.text import Embeddings, read_embeddings
from ..core.config import Config
from ..core.errors import InputError
from ..core.files import digest
from ..core.manifest import Split
from ..core.provenance import Ancestor, History, Inputs, SeenTake, Use, changed_inputs
from .anatomy import Anatomy
from .record import BEST, CHECKPOINT, LAST, RECORD, RunRecord, read_run
from .weights import Weights


def learnt_from(cache: Cache, config: Config, text: Embeddings | None) -> Inputs:
    """The test split is no part of it."""
    views = config.model.views
    return {
        "training scans": cache.scans_hash("train", views),
        "training labels": cache.labels_hash("train", views[0]),
        "validation scans": cache.scans_hash("val", views),
        "validation labels": cache.labels_hash("val", views[0]),
        "text embeddings": text.content if text else "none",
    }


def require_same_inputs(run: Path, before: RunRecord, cache: Cache, advice: str) -> None:
    text = read_embeddings(cache, before.text_model) if before.text_model else None
    if before.inputs:
        changed = changed_inputs(before.inputs, learnt_from(cache, before.config, text))
    else:
        whole = cache.version_1_fingerprint(before.config.model.views)
        changed = [] if digest(whole, text and text.content) == before.cache_fingerprint else ["scans or labels"]
    if changed:
        raise InputError(
            f"The cache {cache.path} does not hold the data that {run} started on: the {' and '.join(changed)} differ. "
            f"{advice}"
        )


def record_beside(weights: Weights) -> RunRecord | None:
    folder = weights.path.resolve().parent
    is_in_run = weights.path.name in (BEST, LAST, CHECKPOINT) and (folder / RECORD).exists()
    return read_run(folder) if is_in_run else None


def anatomy_of(weights: Weights) -> Anatomy | None:
    """Older weights have it in the record beside them, if anywhere."""
    if weights.anatomy:
        return weights.anatomy
    record = record_beside(weights)
    return record.anatomy() if record else None


def _inherited_history(parent: Weights) -> History:
    """Weights carry their history with them. Older ones have it in the record beside them, if anywhere."""
    record = record_beside(parent)
    history = parent.history or (record.history if record else History(is_whole=False))
    ancestor = Ancestor(
        name=parent.path.resolve().parent.name if record else parent.path.name,
        weights=parent.checksum,
        text_model=record.text_model and Path(record.text_model).name if record else None,
        backbone=Path(record.image_weights).name if record else None,
    )
    return history.with_ancestor(ancestor)


def history_of(cache: Cache, config: Config, parent: Weights | None) -> History:
    def seen(split: Split, use: Use) -> list[SeenTake]:
        marks = cache.marks(split, config.model.views)
        return [SeenTake(take=take, use=use, marks=" ".join(sorted(own))) for take, own in marks.items()]

    history = _inherited_history(parent) if parent else History()
    return history.with_takes([*seen("train", "trained"), *seen("val", "validated")])
