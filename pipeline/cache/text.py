"""Text embeddings in the cache: a block for each language model, side by side."""

from pathlib import Path
from typing import NamedTuple

from ..core.arrays import Array
from ..core.errors import InputError, command
from ..core.files import digest
from ..core.manifest import Entity, Manifest, Staff
from .blocks import Block, block_in
from .reader import Cache
from .stages import TEXT

LLAVA_MED = "microsoft/llava-med-v1.5-mistral-7b"
_CONSONANT_SOUNDS = ("uni", "use", "usu", "ure", "uri", "uro", "ute", "uti", "eu", "one")
_VOWEL_SOUNDS = (*"aeiou", "hour", "honest", "x-", "mri")


class Embeddings(NamedTuple):
    model: str
    triplets: Array
    """[classes, predicates, classes, D]: the raw mean of the last layer's token features."""
    predicates: Array
    """[predicates, D]"""
    content: str


def with_article(phrase: str) -> str:
    lower = phrase.lower()
    return f"{'an' if lower.startswith(_VOWEL_SOUNDS) and not lower.startswith(_CONSONANT_SOUNDS) else 'a'} {phrase}"


def prompts(manifest: Manifest) -> tuple[list[str], list[str]]:
    """The paper's two templates: every triplet of classes, and every predicate."""
    things: list[Entity | Staff] = [*manifest.entities.values(), *filter(None, [manifest.staff])]
    nouns = [with_article(thing.phrase) for thing in things]
    verbs = manifest.predicates.values()
    triplets = [f"A scene of {subject} {verb} {target}" for subject in nouns for verb in verbs for target in nouns]
    return triplets, [f"A scene of {verb}" for verb in verbs]


def model_name(model: str) -> str:
    """A hub id as it is; a folder by its full path."""
    return str(Path(model).resolve()) if Path(model).is_dir() else model


def text_block(cache: Cache, model: str) -> Block:
    return block_in(cache.path, TEXT, digest(model_name(model)))


def text_models(cache: Cache) -> list[str]:
    blocks = (block_in(cache.path, TEXT, path.name) for path in sorted((cache.path / TEXT.folder).glob("[!.]*/")))
    return [block.record.notes["model"] for block in blocks if block.record]


def read_embeddings(cache: Cache, model: str) -> Embeddings:
    """Those of `model`, or of the last model given to `embed-text` if that is "latest"."""
    model = (cache.index.latest_text or LLAVA_MED) if model == "latest" else model
    block = text_block(cache, model)
    if block.record is None or block.record.notes["prompts"] != digest(prompts(cache.manifest)):
        cure = command("embed-text", "--cache", cache.path, *(() if model == LLAVA_MED else ("--model", model)))
        raise InputError(f"The cache {cache.path} has no embeddings of its vocabulary from {model}. Run {cure}.")
    return Embeddings(
        block.record.notes["model"], block.table("triplets"), block.table("predicates"), block.record.content
    )
