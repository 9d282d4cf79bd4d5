"""`tritemp ablate`: trains every variant of a study for every seed, on one cache, and compares them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from ..cache.reader import Cache
from ..cache.text import read_embeddings, text_models
from ..config import leaves, load_config
from ..errors import InputError, command, suggestion, warn
from ..files import MANIFESTS, read_toml
from ..manifest import Split
from ..predict.saved import SavedModel
from ..report.compare import write_comparison
from ..report.evaluation import evaluate_run
from ..tables import terminal_text
from .run import RUNS
from .start import train

STUDIES = MANIFESTS / "studies.toml"


def _variants(study: str, cache: Cache) -> dict[str, list[str]]:
    """Each variant's overrides, by name."""
    if study == "text":
        if len(models := text_models(cache)) < 2:
            cure = command("embed-text", "--cache", cache.path, "--model", "MODEL")
            warn(f"The cache holds {len(models)} language models, and the paper compares two. Add one with {cure}.")
        return {"without text": ["model.text=none"]} | {model: [f"model.text={json.dumps(model)}"] for model in models}
    studies = read_toml(STUDIES, "list of studies")
    if study not in studies and not Path(study).is_file():
        raise InputError(f"{study!r} is neither a study nor a file. {suggestion(study, [*studies, 'text'])}")
    variants = studies.get(study) or read_toml(Path(study), "study")
    if not variants or not all(isinstance(changes, dict) for changes in variants.values()):
        raise InputError(
            f'{study}: write each variant as a table of settings, such as "short" = {{ model.window = 2 }}.'
        )
    return {
        name: [f"{key}={json.dumps(value)}" for key, value in leaves(changes)] for name, changes in variants.items()
    }


def _folder_name(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-")


def ablate(
    study: str,
    cache: Path,
    out: Path | None = None,
    config: str | Path | None = None,
    overrides: Sequence[str] = (),
    seeds: int = 3,
    split: Split | None = None,
) -> str:
    """Finished runs are kept, and shared with other studies in the same `out`. Returns the table as text."""
    opened = Cache(cache)
    variants, remembered = _variants(study, opened), opened.index.config
    for changes in variants.values():  # A misspelt setting should not come to light hours in.
        load_config(config, [*overrides, *changes], remembered)
    out = out or RUNS / f"ablate-{load_config(config, overrides, remembered).name}"
    tables, lines = out / "tables" / Path(study).stem, []
    if study == "text" and (models := [read_embeddings(opened, model) for model in text_models(opened)]):
        from ..report.embeddings import draw_embeddings

        lines = [terminal_text(draw_embeddings(models, list(opened.manifest.predicates), tables)), ""]
    runs = {name: [out / _folder_name(name) / f"seed-{seed}" for seed in range(seeds)] for name in variants}
    for seed in range(seeds):
        for name, changes in variants.items():
            print(f"{name}, seed {seed}", flush=True)
            if train(cache, runs[name][seed], config, [*overrides, *changes, f"train.seed={seed}"]).interrupted:
                raise InputError("The study was stopped. Run the same command to resume it.")
    methods = {name: [evaluate_run(SavedModel(run, cache), split) for run in own] for name, own in runs.items()}
    return "\n".join([*lines, write_comparison(methods, tables)])
