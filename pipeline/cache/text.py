"""Text embeddings in the cache: a block for each language model, side by side."""

from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, command
from ..files import digest
from ..manifest import STAFF, Manifest
from ..sources.cameras import Array
from .blocks import Block
from .index import TEXT
from .reader import Cache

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
    things = [manifest.staff if name == STAFF else manifest.entities[name] for name in manifest.classes]
    nouns, verbs = [with_article(thing.phrase) for thing in things], manifest.predicates.values()
    triplets = [f"A scene of {subject} {verb} {target}" for subject in nouns for verb in verbs for target in nouns]
    return triplets, [f"A scene of {verb}" for verb in verbs]


def model_name(model: str) -> str:
    """A hub id as it is; a folder by its full path."""
    return str(Path(model).resolve()) if Path(model).is_dir() else model


def text_block(cache: Cache, model: str) -> Block:
    return Block(cache.path, f"{TEXT}/{digest(model_name(model))}")


def text_models(cache: Cache) -> list[str]:
    blocks = (Block(cache.path, f"{TEXT}/{path.name}") for path in sorted(cache.path.glob(f"{TEXT}/[!.]*/")))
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
