"""`tritemp ablate`: trains every variant of a study for every seed, on one cache, and compares them."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...model.network import Parts
from ..cache.reader import Cache
from ..cache.text import read_embeddings, text_models
from ..core.choices import Changes, Request
from ..core.config import Config, leaves, override
from ..core.errors import InputError, naming_place
from ..core.files import digest
from ..core.manifest import Split
from ..core.progress import tell
from ..core.tables import terminal_text
from ..core.writing import require_writable
from ..report.evaluate import evaluate_run
from ..report.evaluation import Evaluation
from ..runs.code_hash import code_hash
from ..runs.encoding import weights_hash
from ..runs.lineage import require_same_inputs
from ..runs.network import published_backbone
from ..runs.parts import OwnParts, import_parts, require_named
from ..runs.record import RECORD, RUNS, RunRecord, has_weights, read_run
from ..runs.saved import open_model
from ..train.plan import changed_parts, changed_settings, check_cache_fits, fitted_to_vocabulary, plan_run
from ..train.start import train_run
from .compare import Comparison, tabulate
from .sharing import first_word, in_turn, share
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

    def identity(self, *ignored: str) -> str:
        """Kernels that no view uses make no difference, nor do the settings of a branch that is off."""
        model = self.config.model
        config = override(self.config, {"model.view_temp.kernels": model.kernels_by_view()})
        of_points = (
            "model.point_temp.",
            "model.detector.sees_heights",
            "train.augment.shift_m",
            "train.augment.lose_cloud",
        )
        unused = (
            *ignored,
            *(() if model.point_temp.enabled else of_points),
            *(() if config.losable_views() else ("train.augment.lose_view",)),
            *(() if model.spots.enabled else ("model.spots.", "loss.spots")),
            *(() if model.detector.from_peaks else ("model.detector.sees_rivals",)),
        )
        settings = {name: value for name, value in leaves(config.model_dump()) if not name.startswith(unused)}
        return digest(settings, {part: code_hash(own) for part, own in self.parts.items()})


def _variant(
    request: Request, changes: Changes, cache: Cache, runs: list[Path], parts: Parts | None, version_1: bool
) -> _Variant:
    request = request.with_changes(changes)
    own = import_parts(request.parts, parts)
    asked = request.config(cache.index.choices, cache.index.prepare, version_1, own)
    config = fitted_to_vocabulary(asked, cache.manifest)
    with naming_place(changes.origin):
        if "train.seed" in changes.settings:
            raise InputError("a study sets train.seed itself. Use --seeds.")
        require_named(request.choices(cache.index.choices).parts, own, f"The cache {cache.path} was prepared for")
        check_cache_fits(cache, config)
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
                "Give the earlier ones with --set, remove that run, or name another --out."
            )
        require_same_inputs(run, started[run], cache, "Name another --out.")


def _require_same_start(variant: _Variant, started: Mapping[Path, RunRecord]) -> None:
    """Also shows now if the weights cannot be fetched. A finished study does not ask the hub."""
    model = variant.config.model
    if started.keys() >= set(variant.runs) and not Path(model.backbone.weights).exists():
        return
    now = weights_hash(published_backbone(model, variant.parts))
    for run in variant.runs:
        if run in started and started[run].first_backbone not in (now, ""):
            raise InputError(
                f"{run} started from other weights than {model.backbone.weights} holds now. Name another --out."
            )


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
        twin = next((other for other in plan if plan[other].identity() == variant.identity()), None)
        if twin:
            tell(f"With these settings {name!r} is the same model as {twin!r}, and shares its runs.")
        plan[name] = plan[twin] if twin else variant
        _require_same_runs(name, plan[name], cache, started)
        with naming_place(changes.origin):
            _require_same_start(plan[name], started)
    return plan


@contextmanager
def _agreeing(plan: Mapping[str, _Variant], out: Path) -> Iterator[None]:
    """With the commands that are at work in `out`, whose runs may have no weights yet."""
    with ExitStack() as stack:
        for name, variant in plan.items():
            own = variant.identity("machine.", "name", "train.seed")
            if stack.enter_context(first_word(variant.runs[0].parent.name, own, out)) != own:
                raise InputError(f"Another command is at {name!r} in {out}, with other settings. Name another --out.")
        yield


def _train(name: str, variant: _Variant, seed: int, cache: Path) -> None:
    tell(f"{name}, seed {seed}")
    run = plan_run(cache, variant.runs[seed], Request.read(variant.seeded(seed)), parts=Parts(**variant.parts))
    if train_run(run).interrupted:
        raise InputError("The study was stopped. Run the same command to resume it.")


def _evaluate(variant: _Variant, cache: Cache, split: Split | None) -> list[Evaluation]:
    return [evaluate_run(open_model(run, parts=Parts(**variant.parts)), cache, split) for run in variant.runs]


def _compare(plan: Mapping[str, _Variant], cache: Path, split: Split | None, tables: Path) -> Comparison:
    opened = Cache(cache)  # It may have gained features.
    return tabulate({name: _evaluate(variant, opened, split) for name, variant in plan.items()}, tables)


def run_study(
    study: str,
    cache: Path,
    out: Path | None,
    request: Request,
    seeds: int = 3,
    split: Split | None = None,
    parts: Parts | None = None,
) -> Comparison:
    """Finished runs are kept, and shared with other studies in the same `out`. So is the work, if they run at once."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("A study does not run under torchrun. Start the same command once for each GPU instead.")
    if seeds < 1:
        raise InputError(f"A study needs at least one seed, not {seeds}.")
    opened = Cache(cache)
    out = out or RUNS / f"ablate-{request.choices(opened.index.choices).name}"
    plan = _plan(study, opened, out, request, seeds, parts)
    require_writable(out, "study")
    tables = out / "tables" / Path(study).stem
    lines = []
    if study == "text" and text_models(opened):
        from .embeddings import draw_embeddings

        models = [read_embeddings(opened, model) for model in text_models(opened)]
        draw = partial(draw_embeddings, models, list(opened.manifest.predicates), tables)
        lines = [terminal_text(in_turn("tables", draw, out)), ""]
    trainings = {
        f"{variant.runs[seed].parent.name}-seed-{seed}": partial(_train, name, variant, seed, cache)
        for seed in range(seeds)
        for name, variant in plan.items()
    }
    with _agreeing(plan, out):
        share(trainings, out)
    comparison = in_turn("tables", partial(_compare, plan, cache, split, tables), out)
    firsts = {id(variant): name for name, variant in reversed(plan.items())}
    twins = [
        f"With these settings {name!r} is the same model as {firsts[id(variant)]!r}."
        for name, variant in plan.items()
        if name != firsts[id(variant)]
    ]
    return comparison._replace(
        text="\n".join([*lines, comparison.text, *twins]), cautions=[*comparison.cautions, *twins]
    )
