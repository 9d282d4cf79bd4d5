"""`tritemp ablate`: trains every variant of a study for every seed, on one cache, and compares them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from ..cache.reader import Cache
from ..cache.text import read_embeddings, text_models
from ..config import Config, leaves, load_config, override
from ..errors import InputError, command, suggestion, warn
from ..files import MANIFESTS, read_toml
from ..manifest import Split
from ..predict.saved import SavedModel
from ..report.compare import write_comparison
from ..report.evaluation import evaluate_run
from ..tables import terminal_text
from .lineage import require_same_inputs
from .run import RECORD, RUNS, has_weights, read_run
from .start import changed_settings, train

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


def _settings(cache: Cache, config: str | Path | None, overrides: Sequence[str], version_1: bool) -> Config:
    """In full, so that nothing is left to what an earlier run remembers, or to which model was embedded last."""
    remembered = cache.index.config
    settings = load_config(config, overrides, remembered, remembered.prepare, version_1)
    if settings.model.text == "none":
        return settings
    return override(settings, {"model.text": read_embeddings(cache, settings.model.text).model})


def _plan(
    variants: dict[str, list[str]],
    cache: Cache,
    out: Path,
    config: str | Path | None,
    overrides: Sequence[str],
    seeds: int,
) -> dict[str, dict[Path, Config]]:
    """Each variant's runs. A misspelt setting, or a run of other settings in the way, must not show only hours in."""
    started = {path.parent: read_run(path.parent) for path in out.glob(f"*/*/{RECORD}") if has_weights(path.parent)}
    version_1 = any(record.first_format == 1 for record in started.values())
    plan: dict[str, dict[Path, Config]] = {}
    folders: dict[str, str] = {}
    for name, changes in variants.items():
        folder = _folder_name(name)
        if not folder or folders.setdefault(folder.lower(), name) != name:
            raise InputError(f"The variant {name!r} needs a name whose letters and digits differ from the others'.")
        settings = _settings(cache, config, [*overrides, *changes], version_1)
        plan[name] = {out / folder / f"seed-{seed}": override(settings, {"train.seed": seed}) for seed in range(seeds)}
        for run, own in plan[name].items():
            if run in started and (changed := changed_settings(started[run], own)):
                raise InputError(
                    f"{run} was trained with other settings than {name!r} has now ({'; '.join(changed)}). "
                    "Give the earlier ones with --set, or name another --out."
                )
            if run in started:
                require_same_inputs(run, started[run], cache, "Name another --out.")
    return plan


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
    out = out or RUNS / f"ablate-{load_config(config, overrides, opened.index.config).name}"
    plan = _plan(_variants(study, opened), opened, out, config, overrides, seeds)
    tables, lines = out / "tables" / Path(study).stem, []
    if study == "text" and (models := [read_embeddings(opened, model) for model in text_models(opened)]):
        from ..report.embeddings import draw_embeddings

        lines = [terminal_text(draw_embeddings(models, list(opened.manifest.predicates), tables)), ""]
    for seed in range(seeds):
        for name, runs in plan.items():
            print(f"{name}, seed {seed}", flush=True)
            if train(cache, *list(runs.items())[seed]).interrupted:
                raise InputError("The study was stopped. Run the same command to resume it.")
    methods = {name: [evaluate_run(SavedModel(run, cache), split) for run in runs] for name, runs in plan.items()}
    return "\n".join([*lines, write_comparison(methods, tables)])
