"""The command line: parses, calls one function, prints. Imports wait until a command needs them."""

import atexit
import gc
import sys
from enum import StrEnum
from io import TextIOWrapper
from pathlib import Path
from shlex import join
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from .pipeline.cache.reader import Cache
    from .pipeline.core.manifest import Split
    from .pipeline.runs.saved import SavedModel
    from .pipeline.scoring.matching import Rule

app = typer.Typer(
    help="TriTemp-OR: scene graphs of an operating room. Start with prepare, embed-text, train and report.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class Layout(StrEnum):
    four_d_or = "4d-or"
    mm_or = "mm-or"
    plain = "plain"


class Match(StrEnum):
    boxes = "boxes"
    best = "best"
    names = "names"


CACHE = Path("cache")
CacheDir = Annotated[Path, Option("--cache", help="The Zarr cache.")]
RunCache = Annotated[Path | None, Option("--cache", help="The Zarr cache. [default: the run's]")]
RunDir = Annotated[Path | None, Option("--run", help="The run folder. [default: runs/<the cache's config>]")]
Data = Annotated[Path | None, Option(help="The recordings. [default: as before, else datasets/4D-OR]")]
Labels = Annotated[Path | None, Option(help="A label file, or a folder of them. [default: found near the data]")]
TrueLabels = Annotated[Path | None, Option(help="The label file, or folder, that prediction files are scored against.")]
ManifestFile = Annotated[
    Path | None,
    Option(
        help="Splits and vocabulary: a file, 4d-or or mm-or. [default: manifest.toml in the data, else the dataset's]"
    ),
]
ConfigName = Annotated[
    str | None,
    Option(help="paper, plus, fast, frozen, mm-or, demo, demo-paper or a TOML file. [default: as before, else paper]"),
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="A.B=C", help="Overrides one setting. Can be repeated.")
]
ModelOverrides = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="A.B=C",
        help="A machine setting, or parts.NAME=FILE.py:Class for a class of your own. Can be repeated.",
    ),
]
Workers = Annotated[int | None, Option(min=1, help="Local processes. [default: what the job's cores and memory allow]")]
Trust = Annotated[bool, Option("--trust-geometry", help="Skip the tests of units, floor, poses and cameras.")]
SkipTests = Annotated[
    list[str] | None,
    Option("--skip-test", metavar="NAME", help="Skip one of those tests, as a message names it. Can be repeated."),
]
AllowMissing = Annotated[
    bool, Option("--allow-missing", help="Keep scans that lack a photo or their cloud. The last one stands in.")
]
MatchRule = Annotated[
    Match | None, Option(help="How people are matched. [default: boxes for a run with true boxes, else best]")
]
SplitName = Annotated[str | None, Option(help="train, val or test. [default: test if it has labels, else val]")]


def _rule(match: Match | None) -> "Rule | None":
    return match and match.value  # type: ignore[return-value]


@app.command()
def simulate(
    folder: Annotated[Path, Argument(help="Where to write the takes.")],
    labels: Annotated[
        Path | None, Option(help="A label file to act out. Takes that it lacks follow the script.")
    ] = None,
    scans: Annotated[int, Option(min=1, max=10_000, help="Scans in each scripted take.")] = 160,
    take: Annotated[list[int] | None, Option(help="Write this take only. Can be repeated. [default: all ten]")] = None,
    view: Annotated[
        list[int] | None, Option(help="Write this camera's photos. Can be repeated. [default: 1, 6]")
    ] = None,
    width: Annotated[int, Option(min=64, max=4096, help="Of the photos, in pixels.")] = 512,
    depth: Annotated[bool, Option("--depth", help="Write the views' depth maps in place of clouds.")] = False,
    seed: Annotated[int, Option(min=0, help="Another seed gives other takes.")] = 0,
    manifest: Annotated[
        Path | None, Option(help="A copy of 4D-OR's manifest with other splits, which may list more takes.")
    ] = None,
    layout: Annotated[
        Layout, Option(help="As either download; or plain: videos and a spreadsheet, as a lab would have them.")
    ] = Layout.four_d_or,
    workers: Workers = None,
) -> None:
    """Write simulated takes and their labels."""
    from .pipeline.simulate import writer
    from .pipeline.simulate.filming import Filming

    filming = Filming(seed, width, tuple(view or (1, 6)), depth)
    written = writer.simulate(folder, scans, take or (), labels, filming, workers, manifest, layout.value)
    print(f"{folder} holds {written:,} simulated scans.")


@app.command()
def init(
    folder: Annotated[Path, Argument(help="A room: a folder for each take, with videos and labels.csv.")],
    every: Annotated[float, Option(metavar="SECONDS", help="From one scan to the next.")] = 1.0,
) -> None:
    """Draft the manifest of your own recordings."""
    from .pipeline.sources.layouts.plain.draft import init_room

    path, notes = init_room(folder, every)
    print(*notes, sep="\n")
    if path.name == "manifest.toml":
        print(f"Wrote {path}. Read it, and go on with: {join(['tritemp', 'prepare', '--data', str(folder)])}")
    else:
        print(f"The manifest that is there is kept, and stays in use. Wrote this draft to {path}.")


@app.command()
def check(
    data: Annotated[Path | None, Option(help="Recordings to check. [default: datasets/4D-OR]")] = None,
    cache: Annotated[Path | None, Option(help="A cache whose checksums to verify.")] = None,
    labels: Labels = None,
    manifest: ManifestFile = None,
    config: ConfigName = None,
    overrides: Overrides = None,
    trust_geometry: Trust = False,
    skip_tests: SkipTests = None,
    allow_missing: AllowMissing = False,
    discard_damaged: Annotated[
        bool, Option("--discard-damaged", help="Drop damaged blocks, to be built again.")
    ] = False,
) -> None:
    """List every problem in the recordings or in a cache."""
    if cache is None or data is not None:
        from .pipeline.prepare.check import check_data
        from .pipeline.prepare.job import Job
        from .pipeline.sources.missing import about_missing

        job = Job.resolve(None, data, labels, manifest, config, overrides or (), allow_missing)
        problems, summary = check_data(job, trust_geometry or skip_tests or ())
        print(*summary, sep="\n")
        problems.raise_errors(about_missing(problems))
    if cache is not None:
        from .pipeline.cache.verify import check_cache

        problems, summary = check_cache(cache, discard_damaged)
        print(*summary, sep="\n")
        problems.raise_errors()
    print("No problems found.")


def _stage_command(name: str, description: str, *kinds: str) -> None:
    @app.command(name, help=description)
    def command(
        data: Data = None,
        labels: Labels = None,
        cache: CacheDir = CACHE,
        manifest: ManifestFile = None,
        config: ConfigName = None,
        overrides: Overrides = None,
        workers: Workers = None,
        scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask cluster.")] = None,
        trust_geometry: Trust = False,
        skip_tests: SkipTests = None,
        allow_missing: AllowMissing = False,
    ) -> None:
        from .pipeline.cache.stages import PREPARED_KINDS, Kind
        from .pipeline.prepare.build import build_cache
        from .pipeline.prepare.job import Job

        job = Job.resolve(cache, data, labels, manifest, config, overrides or (), allow_missing)
        wanted = [Kind(kind) for kind in kinds] or PREPARED_KINDS
        scans, built, sources = build_cache(job, cache, wanted, workers, scheduler, trust_geometry or skip_tests or ())
        print(*sources, sep="\n")
        print(f"{cache}: {scans:,} scans; " + (f"built {len(built):,} blocks." if built else "nothing to do."))


_stage_command("prepare", "Run the next four stages, for the blocks that need them.")
_stage_command("extract-frames", "Resize the frames of the chosen views.", "frames")
_stage_command("extract-points", "Make voxel clouds, anchors and neighbourhoods.", "points")
_stage_command("project-cameras", "Project the anchors into each view.", "projections")
_stage_command("build-targets", "Store relations and boxes.", "targets")


@app.command()
def embed_text(
    cache: CacheDir = CACHE,
    model: Annotated[
        str | None, Option(help="A language model or CLIP, by hub id or folder. [default: LLaVA-Med v1.5]")
    ] = None,
) -> None:
    """Embed every triplet and predicate with a language model."""
    from .pipeline.cache.text import LLAVA_MED
    from .pipeline.prepare import text

    model = model or LLAVA_MED
    print(f"{cache} {'now holds' if text.embed_text(cache, model) else 'already holds'} the embeddings of {model}.")


@app.command()
def cache_features(cache: CacheDir = CACHE, config: ConfigName = None, overrides: Overrides = None) -> None:
    """Store backbone features for the frozen and demo presets."""
    from .pipeline import api

    print(f"{cache}: encoded {api.cache_features(cache, config, overrides or ()):,} frames.")


@app.command()
def train(
    cache: Annotated[Path | None, Option(help="The Zarr cache. [default: as before, else cache]")] = None,
    run: Annotated[Path | None, Option(help="The run folder. [default: runs/<config>]")] = None,
    config: ConfigName = None,
    overrides: Overrides = None,
    max_steps: Annotated[int | None, Option(min=1, help="Stop at this step, without changing the schedule.")] = None,
    init_from: Annotated[Path | None, Option(help="Start a new run from this run or weights file.")] = None,
) -> None:
    """Train from the cache. Run it again to resume."""
    from .pipeline import api

    result = api.train(cache, run, config, overrides or (), max_steps, init_from)
    finished = result.step == result.total_steps and not result.interrupted
    state = "finished" if finished else "stopped; run the same command to resume"
    best = "" if result.best_f1 is None else f" Best validation F1: {result.best_f1:.3f}."
    print(f"{result.run}: step {result.step:,} of {result.total_steps:,}, {state}.{best}")
    raise typer.Exit(130 if result.interrupted else 0)


def _model(run: Path | None, cache: Path | None, overrides: list[str] | None) -> "SavedModel":
    from .pipeline.runs.record import default_run
    from .pipeline.runs.saved import open_model

    return open_model(run or default_run(cache), overrides or ())


def _split(name: str | None) -> "Split | None":
    from .pipeline.core.manifest import parse_split

    return parse_split(name) if name else None


@app.command()
def predict(
    run: Annotated[Path | None, Option(help="A run or an exported model. [default: runs/<the cache's config>]")] = None,
    split: SplitName = None,
    data: Annotated[
        Path | None, Option(help="Raw recordings to read in place of a split. They need no labels.")
    ] = None,
    out: Annotated[Path | None, Option(help="[default: RUN/predictions/<split>, or predictions with --data]")] = None,
    cache: RunCache = None,
    manifest: ManifestFile = None,
    overrides: ModelOverrides = None,
    trust_geometry: Trust = False,
    skip_tests: SkipTests = None,
    allow_missing: AllowMissing = False,
) -> None:
    """Write scene graphs, dense scores and event logs."""
    if data and split:
        raise typer.BadParameter("give --split or --data, not both.")
    model = _model(run, cache, overrides)
    if data:
        from .pipeline.predict.opening import open_recordings
        from .pipeline.predict.recordings import predict_recordings

        out = out or Path("predictions")
        opened = open_recordings(model, data, manifest, allow_missing)
        found = predict_recordings(model, *opened, trust_geometry or skip_tests or ())
        found.write(out, model)
        scans = len(found.decoded)
    else:
        from .pipeline.predict.from_cache import write_split
        from .pipeline.runs.saved import open_cache

        scans, out = write_split(model, open_cache(model, cache), _split(split), out)
    print(f"Wrote {scans:,} scene graphs to {out}.")


@app.command()
def report(
    run: RunDir = None,
    split: SplitName = None,
    predictions: Annotated[Path | None, Option(help="An official-format file to score in place of a run.")] = None,
    labels: TrueLabels = None,
    out: Annotated[Path | None, Option(help="[default: RUN/report, or report with --predictions]")] = None,
    match: MatchRule = None,
    cache: RunCache = None,
    manifest: ManifestFile = None,
    overrides: ModelOverrides = None,
) -> None:
    """Score a run or any method's predictions: CSV and HTML."""
    from .pipeline.cache.reader import Cache
    from .pipeline.core.writing import own_folder_or
    from .pipeline.report.evaluate import evaluate_file, evaluate_run
    from .pipeline.report.page import write_report
    from .pipeline.runs.saved import open_cache

    if predictions is None:
        if labels:
            raise typer.BadParameter("--labels goes with --predictions. A run is scored against its cache's labels.")
        model = _model(run, cache, overrides)
        evaluation = evaluate_run(model, open_cache(model, cache), _split(split), _rule(match))
        out = out or own_folder_or(model.folder / "report", "report")
    elif run or split or overrides or not (labels or cache):
        raise typer.BadParameter("--predictions needs --labels or --cache, and takes no --run, --split or --set.")
    else:
        truth = Cache(cache) if cache else None
        evaluation = evaluate_file(predictions, labels, manifest, _rule(match), truth)
    print(write_report(evaluation, out or Path("report")))


@app.command()
def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Runs or prediction files. The first is the reference.")
    ],
    out: Annotated[Path, Option(help="Where to write compare.csv and compare.tex.")] = Path("comparison"),
    split: SplitName = None,
    labels: TrueLabels = None,
    match: MatchRule = None,
    cache: RunCache = None,
    manifest: ManifestFile = None,
    overrides: ModelOverrides = None,
    names: Annotated[list[str] | None, Option("--name", help="Of a row. Give one for each, in order.")] = None,
    per_predicate: Annotated[bool, Option("--per-predicate", help="Show each predicate's F1 too.")] = False,
) -> None:
    """Tabulate runs, averaged over their seeds: CSV and LaTeX."""
    from .pipeline.studies.compare import compare_sources

    sources = runs, out, _split(split), labels, _rule(match), cache, manifest, overrides or ()
    print(compare_sources(*sources, names=names or (), per_predicate=per_predicate).text)


@app.command()
def ablate(
    study: Annotated[str, Argument(help="components, kernels, text, inputs, or a TOML file of variants.")],
    cache: CacheDir = CACHE,
    out: Annotated[Path | None, Option(help="Holds the runs and tables. [default: runs/ablate-<config>]")] = None,
    config: ConfigName = None,
    overrides: Overrides = None,
    seeds: Annotated[int, Option(min=1, help="Runs of each variant.")] = 3,
    split: SplitName = None,
) -> None:
    """Train and compare the variants of a study. Run it again to resume."""
    from .pipeline.core.choices import Request
    from .pipeline.studies.ablate import run_study

    print(run_study(study, cache, out, Request.read(config, overrides or ()), seeds, _split(split)).text)


@app.command()
def summary(
    run: Annotated[Path | None, Option(help="A run or an exported model. [default: runs/<the cache's config>]")] = None,
    split: SplitName = None,
    data: Annotated[Path | None, Option(help="Raw recordings: in place of a split, or those of a file.")] = None,
    predictions: Annotated[Path | None, Option(help="Any method's official-format file, in place of a split.")] = None,
    labels: Annotated[
        Path | None, Option(help="For that file: labels to score against, and other takes' to learn from.")
    ] = None,
    out: Annotated[Path | None, Option(help="[default: RUN/summary for a split, else summary]")] = None,
    match: MatchRule = None,
    cache: RunCache = None,
    manifest: ManifestFile = None,
    overrides: ModelOverrides = None,
    trust_geometry: Trust = False,
    skip_tests: SkipTests = None,
    allow_missing: AllowMissing = False,
) -> None:
    """Say who did what, in which phase and for how long: JSON, CSV and a page for each take."""
    from .pipeline import api
    from .pipeline.core.writing import own_folder_or
    from .pipeline.runs.record import default_run

    run = run or (None if predictions else default_run(cache))
    out = out or (own_folder_or(run / "summary", "summary") if run and not (data or predictions) else Path("summary"))
    options = _rule(match), None, overrides or (), trust_geometry or skip_tests or (), allow_missing
    print(api.summary(out, run, split, data, predictions, labels, cache, manifest, *options).text)


def _show_scene(scene: str, cache: "Cache", model: "SavedModel | None", out: Path | None, as_json: bool) -> None:
    import json

    from .pipeline.report.show import describe_scan, draw_scan, save_picture

    scan = cache.manifest.rules.scan_named(scene)
    if as_json:
        print(json.dumps(describe_scan(cache, scan, model)))
    else:
        out = out or Path(f"{scan}.png")
        save_picture(draw_scan(cache, scan, model), out)
        print(f"Wrote {out}.")


@app.command()
def show(
    scene: Annotated[str | None, Option(help="Take and scan to draw, such as 4_000031.")] = None,
    take: Annotated[str | None, Option(help="A take to write a video of.")] = None,
    cache: Annotated[Path | None, Option(help="The Zarr cache. [default: the run's, else cache]")] = None,
    run: Annotated[Path | None, Option(help="Also draw this model's prediction, with errors in red.")] = None,
    out: Annotated[Path | None, Option(help="[default: <scene>.png, or take_<take>.mp4]")] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print a scene's boxes, relations and bounds in place of drawing.")
    ] = False,
    scans: Annotated[str | None, Option(metavar="FIRST-LAST", help="Only these scans of the take.")] = None,
    data: Annotated[Path | None, Option(help="Raw recordings to read the take from, in place of a cache.")] = None,
    predictions: Annotated[Path | None, Option(help="Draw the take's graphs from this prediction file.")] = None,
    speed: Annotated[float, Option(min=0.1, max=60, help="Scans in a second of video.")] = 4.0,
    manifest: ManifestFile = None,
    overrides: ModelOverrides = None,
    trust_geometry: Trust = False,
    skip_tests: SkipTests = None,
    allow_missing: AllowMissing = False,
) -> None:
    """Draw one scan, or write a video of a take: the views and the graph."""
    from .pipeline.cache.reader import Cache
    from .pipeline.runs.saved import open_cache

    if (scene is None) == (take is None) or (scene and (scans or data or predictions)):
        raise typer.BadParameter("give --scene or --take. --scans, --data and --predictions go with --take.")
    if as_json and (out or take):
        raise typer.BadParameter("--json prints one scene, and takes no --out or --take.")
    if (overrides and not run) or (data and cache) or (manifest and not data):
        raise typer.BadParameter("--set goes with --run, and --manifest with --data, which needs no --cache.")
    model = _model(run, cache, overrides) if run else None

    def opened() -> Cache:
        return open_cache(model, cache) if model else Cache(cache or CACHE)

    if take is None:
        return _show_scene(str(scene), opened(), model, out, as_json)
    from .pipeline.report.footage import Excerpt, from_cache, from_recordings
    from .pipeline.report.video import require_writable, write_video

    out = out or Path(f"take_{take}.mp4")
    require_writable(out)
    excerpt = Excerpt(take, scans)
    if data:
        trust = trust_geometry or skip_tests or ()
        footage = from_recordings(data, excerpt, model, predictions, manifest, trust, allow_missing)
    else:
        footage = from_cache(opened(), excerpt, model, predictions)
    write_video(footage, out, speed)
    print(f"Wrote {out}, of {len(footage.scans):,} scans.")


@app.command()
def export(
    out: Annotated[Path, Option(help="The model folder to write.")],
    run: RunDir = None,
    cache: RunCache = None,
    overrides: ModelOverrides = None,
) -> None:
    """Write a model folder that predicts on another machine."""
    from .pipeline.report.export import export_model
    from .pipeline.runs.saved import open_cache

    model = _model(run, cache, overrides)
    export_model(model, open_cache(model, cache), out)
    parts = [f"--set={override}" for override in overrides or () if override.startswith("parts.")]
    print(f"Wrote {out}. Use it with: {join(['tritemp', 'predict', '--run', str(out), *parts])} --data RECORDINGS")


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # It would list its objects as leaks.
        gc.freeze()


def main() -> None:
    from .pipeline.core.errors import InputError

    # Searching the libraries' objects for cycles, as they load and again at the exit, takes a fifth of a short command.
    gc.set_threshold(10_000, 10, 100)
    atexit.register(_skip_last_collection)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Finished work is kept: give the job more, and run the same command again.")
    except OSError as error:
        kept = (
            " Finished work is kept: make room and run the same command again." if error.errno in (27, 28, 122) else ""
        )
        sys.exit(f"Error: {error.filename or 'input or output'}: {error.strerror or error}.{kept}")
