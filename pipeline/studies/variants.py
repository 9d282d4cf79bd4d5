"""The variants of a study: built in, or from a user's file."""

from pathlib import Path
from typing import Any

from ...model.settings import ModelSettings
from ..cache.reader import Cache
from ..cache.text import text_models
from ..core.choices import Changes
from ..core.config import leaves
from ..core.errors import InputError, command, suggestion, warn
from ..core.files import MANIFESTS, read_toml

STUDY_FILES = {path.stem: path for path in sorted((MANIFESTS / "studies").glob("[!.]*.toml"))}
Variants = dict[str, dict[str, Any]]
"""The settings that each changes, by its name."""


def _text_variants(cache: Cache) -> Variants:
    models = text_models(cache)
    if len(models) < 2:
        cure = command("embed-text", "--cache", cache.path, "--model", "MODEL")
        warn(f"The cache holds {len(models)} language models, and the paper compares two. Add one with {cure}.")
    return {"without text": {"model.text": "none"}} | {model: {"model.text": model} for model in models}


def _input_variants(settings: ModelSettings) -> Variants:
    """Not in the paper: takes away one kind of evidence at a time."""
    variants: Variants = {
        "full": {},
        "without time": {
            "model.view_temp.enabled": False,
            "model.point_temp.temporal": False,
            "model.spots.enabled": False,
        },
    }
    for lost in settings.views[1:]:
        variants[f"without view {lost}"] = {"model.views": [view for view in settings.views if view != lost]}
    if settings.point_temp.enabled:
        variants["without points"] = {"model.point_temp.enabled": False}
    return variants


def _read_file(path: Path) -> Variants:
    """A variant that is `like` an earlier one makes that one's changes, and then its own."""
    tables = read_toml(path, "study")
    if not tables or not all(isinstance(changes, dict) for changes in tables.values()):
        raise InputError(
            f'{path}: write each variant as a table of settings, such as "short" = {{ model.window = 2 }}.'
        )
    variants: Variants = {}
    for name, changes in tables.items():
        like = changes.pop("like", None)
        if like is not None and not (isinstance(like, str) and like in variants):
            hint = suggestion(str(like), variants) if variants else "It is the first."
            raise InputError(f"{path}: {name!r} is like {like!r}, which is no variant above it. {hint}")
        variants[name] = ({} if like is None else variants[like]) | dict(leaves(changes))
    return variants


def read_variants(study: str, cache: Cache, settings: ModelSettings) -> dict[str, Changes]:
    """The path of a class's file starts at the study's folder."""
    path = STUDY_FILES.get(study, Path(study))
    if study == "text":
        variants = _text_variants(cache)
    elif study == "inputs":
        variants = _input_variants(settings)
    elif path.is_file():
        variants = _read_file(path)
    else:
        raise InputError(
            f"{study!r} is neither a study nor a file. {suggestion(study, [*STUDY_FILES, 'text', 'inputs'])}"
        )
    return {
        name: Changes.of(leaves(changes), f"{study}, variant {name!r}", path.parent)
        for name, changes in variants.items()
    }
