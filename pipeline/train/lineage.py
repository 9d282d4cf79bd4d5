"""What a run learns from, and what its weights have seen before."""

from pathlib import Path

from ..cache.index import TARGETS, of_view
from ..cache.reader import Cache, input_stages
from ..cache.text import Embeddings, read_embeddings
from ..config import Config
from ..errors import InputError
from ..files import digest
from ..manifest import Split
from ..provenance import Ancestor, History, Inputs, SeenTake, Use, changed_inputs
from .run import RECORD, RunRecord, read_run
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
        views = before.config.model.views
        whole = cache.fingerprint([*input_stages(views), of_view(TARGETS, views[0])])
        changed = [] if digest(whole, text and text.content) == before.cache_fingerprint else ["scans or labels"]
    if changed:
        raise InputError(
            f"The cache {cache.path} does not hold the data that {run} started on: the {' and '.join(changed)} differ. "
            f"{advice}"
        )


def inherited(parent: Weights) -> History:
    """Weights carry their history with them. Older ones have it in the record beside them, if anywhere."""
    folder = parent.path.resolve().parent
    is_in_run = parent.path.stem in ("best", "last", "checkpoint") and (folder / RECORD).exists()
    record = read_run(folder) if is_in_run else None
    history = parent.history or (record.history if record else History(is_whole=False))
    ancestor = Ancestor(
        name=folder.name if record else parent.path.name,
        weights=parent.checksum,
        text_model=record.text_model and Path(record.text_model).name if record else None,
        backbone=Path(record.config.model.backbone.weights).name if record else None,
    )
    return history.with_ancestor(ancestor)


def history_of(cache: Cache, config: Config, parent: Weights | None) -> History:
    def seen(split: Split, use: Use) -> list[SeenTake]:
        marks = cache.marks(split, config.model.views)
        return [SeenTake(take=take, use=use, marks=" ".join(sorted(own))) for take, own in marks.items()]

    return (inherited(parent) if parent else History()).with_takes(
        [*seen("train", "trained"), *seen("val", "validated")]
    )
