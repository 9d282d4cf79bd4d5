"""`tritemp embed-text`."""

from pathlib import Path

import numpy as np

from ..cache.blocks import write_block
from ..cache.index import add_stage, lock_cache, read_index, write_index
from ..cache.reader import Cache
from ..cache.stages import TEXT, Kind
from ..cache.text import LLAVA_MED, model_name, prompts, text_block
from ..core.errors import InputError
from ..core.files import digest
from ..core.provenance import versioned


def embed_text(cache: Path, model: str = LLAVA_MED) -> bool:
    """Stores `model`'s embeddings beside any others and makes them the default. Returns whether it had to compute."""
    read_index(cache)
    with lock_cache(cache):
        opened = Cache(cache)
        model = model_name(model)
        triplets, predicates = sentences = prompts(opened.manifest)
        files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(Path(model).glob("*.*"))]
        block = text_block(opened, model)
        fingerprint = versioned(Kind.TEXT, digest(model, files, sentences))
        computed = not block.matches(fingerprint)
        if computed:
            from .language_model import embed_sentences

            vectors = embed_sentences(model, triplets + predicates).numpy()
            if not np.isfinite(vectors).all():
                raise InputError(f"{model} gave embeddings that are not finite. Are its weights damaged?")
            classes = len(opened.manifest.classes)
            by_subject = vectors[: len(triplets)].reshape(classes, len(predicates), classes, -1)
            columns = {"triplets": list(by_subject), "predicates": list(vectors[len(triplets) :])}
            add_stage(cache, TEXT)
            write_block(block.path, columns, fingerprint, {"model": model, "prompts": digest(sentences)})
        write_index(cache, opened.index.model_copy(update={"latest_text": model}))
    return computed
