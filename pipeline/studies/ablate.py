"""`tritemp ablate`: trains every variant of a study for every seed, on one cache, and compares them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...model.network import Parts
from ..cache.reader import Cache
from ..cache.text import read_embeddings, text_models
from ..core.choices import Changes, Request
from ..core.config import Config, override
from ..core.errors import InputError, naming_place
from ..core.manifest import Split
from ..core.progress import tell
from ..core.tables import terminal_text
from ..report.evaluate import evaluate_run
from ..report.evaluation import Evaluation
from ..runs.hub import find_architecture
from ..runs.lineage import require_same_inputs
from ..runs.parts import OwnParts, import_parts, require_named
from ..runs.record import RECORD, RUNS, RunRecord, has_weights, read_run
from ..runs.saved import open_model
from ..train.plan import changed_parts, changed_settings, check_cache_fits, fitted_to_vocabulary, plan_run
from ..train.start import train_run
from .compare import Comparison, tabulate
from .variants import read_variants


def _folder_name(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-")


class _Variant(NamedTuple):
    config: Config
    """In full, so that nothing is left to what an earlier run remembers, or to which model was embedded last."""
    parts: OwnParts
    runs: list[Path]
    """One for each seed."""

    def seeded(self, seed: int) -> Config:
        return override(self.config, {"train.seed": seed})

    def is_same_model(self, other: "_Variant") -> bool:
        """Kernels that no view uses make no difference."""
        ours, theirs = (
            override(own.config, {"model.view_temp.kernels": own.config.model.kernels_by_view()})
            for own in (self, other)
        )
        return (ours, self.parts) == (theirs, other.parts)


def _variant(
    request: Request, changes: Changes, cache: Cache, runs: list[Path], parts: Parts | None, version_1: bool
) -> _Variant:
    request = request.with_changes(changes)
    config = fitted_to_vocabulary(request.config(cache.index.choices, cache.index.prepare, version_1), cache.manifest)
    own = import_parts(request.parts, parts)
    with naming_place(changes.origin):
        if "train.seed" in changes.settings:
            raise InputError("a study sets train.seed itself. Use --seeds.")
        require_named(request.choices(cache.index.choices).parts, own, f"The cache {cache.path} was prepared for")
        check_cache_fits(cache, config)
        if "backbone" not in own and not all(map(has_weights, runs)):
            find_architecture(config.model.backbone)
        if config.model.text != "none":
            config = override(config, {"model.text": read_embeddings(cache, config.model.text).model})
    return _Variant(config, own, runs)


def _require_same_runs(name: str, variant: _Variant, cache: Cache, started: Mapping[Path, RunRecord]) -> None:
    for seed, run in enumerate(variant.runs):
        if run not in started:
            continue
        if changed := changed_settings(started[run], variant.seeded(seed)) + changed_parts(started[run], variant.parts):
            raise InputError(
                f"{run} was trained with other settings than {name!r} has now ({'; '.join(changed)}). "
                "Give the earlier ones with --set, or name another --out."
            )
        require_same_inputs(run, started[run], cache, "Name another --out.")


def _plan(
    study: str, cache: Cache, out: Path, request: Request, seeds: int, parts: Parts | None
) -> dict[str, _Variant]:
    """A misspelt setting, or a run of other settings in the way, must not show only hours in."""
    started = {path.parent: read_run(path.parent) for path in out.glob(f"*/*/{RECORD}") if has_weights(path.parent)}
    version_1 = any(record.first_format == 1 for record in started.values())
    base = request.config(cache.index.choices, cache.index.prepare)
    plan: dict[str, _Variant] = {}
    names_by_folder: dict[str, str] = {}
    for name, changes in read_variants(study, cache, base.model).items():
        folder = _folder_name(name)
        if not folder or names_by_folder.setdefault(folder.lower(), name) != name:
            raise InputError(f"{changes.origin}: it needs a name whose letters and digits differ from the others'.")
        runs = [out / folder / f"seed-{seed}" for seed in range(seeds)]
        variant = _variant(request, changes, cache, runs, parts, version_1)
        twin = next((other for other in plan if plan[other].is_same_model(variant)), None)
        if twin:
            tell(f"With these settings {name!r} is the same model as {twin!r}, and shares its runs.")
        plan[name] = plan[twin] if twin else variant
        _require_same_runs(name, plan[name], cache, started)
    return plan


def _evaluate(variant: _Variant, cache: Cache, split: Split | None) -> list[Evaluation]:
    return [evaluate_run(open_model(run, parts=Parts(**variant.parts)), cache, split) for run in variant.runs]


def run_study(
    study: str,
    cache: Path,
    out: Path | None,
    request: Request,
    seeds: int = 3,
    split: Split | None = None,
    parts: Parts | None = None,
) -> Comparison:
    """Finished runs are kept, and shared with other studies in the same `out`."""
    if seeds < 1:
        raise InputError(f"A study needs at least one seed, not {seeds}.")
    opened = Cache(cache)
    out = out or RUNS / f"ablate-{request.choices(opened.index.choices).name}"
    plan = _plan(study, opened, out, request, seeds, parts)
    tables = out / "tables" / Path(study).stem
    lines = []
    if study == "text" and text_models(opened):
        from .embeddings import draw_embeddings

        models = [read_embeddings(opened, model) for model in text_models(opened)]
        lines = [terminal_text(draw_embeddings(models, list(opened.manifest.predicates), tables)), ""]
    for seed in range(seeds):
        for name, variant in plan.items():
            tell(f"{name}, seed {seed}")
            run = plan_run(cache, variant.runs[seed], Request.read(variant.seeded(seed)), parts=Parts(**variant.parts))
            if train_run(run, add_features=True).interrupted:
                raise InputError("The study was stopped. Run the same command to resume it.")
    opened = Cache(cache)  # It may have gained features.
    comparison = tabulate({name: _evaluate(variant, opened, split) for name, variant in plan.items()}, tables)
    return comparison._replace(text="\n".join([*lines, comparison.text]))
