"""`tritemp simulate`: scripts the takes, and writes whatever a folder lacks of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import numpy as np

from ..core.cluster import run_tasks
from ..core.errors import InputError
from ..core.files import PARTIAL, digest, write_text
from ..core.manifest import Manifest, instance_of, load_manifest
from ..core.writing import lock_folder
from ..sources.dataset import SIMULATED_FILE
from ..sources.layouts.four_d_or.labels import require_labels
from ..sources.layouts.four_d_or.phases import annotations_of
from . import as_four_d_or
from .filming import Filming, ScriptedTake
from .script import Cue, write_script

WRITERS = {"4d-or": "as_four_d_or", "mm-or": "as_mm_or", "plain": "as_plain"}


def _writer(layout: str) -> ModuleType:
    """Each needs libraries that the others do not, and every worker would wait for them."""
    return import_module(f".{WRITERS[layout]}", __package__)


@contextmanager
def _adding_what_is_missing(root: Path) -> Iterator[Path]:
    """Yields a folder to write in. The files that `root` has already are kept, since the user may have edited them."""
    with TemporaryDirectory(prefix=PARTIAL, dir=root) as draft:
        yield Path(draft)
        for path in sorted(Path(draft).rglob("*.*")):
            target = root / path.relative_to(draft)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                path.rename(target)


def _write_take(root: Path, layout: str, take: ScriptedTake) -> None:
    with _adding_what_is_missing(root) as draft:
        _writer(layout).write_take(draft, take)


def _acted(labels: Path, manifest: Manifest) -> dict[int, list[Cue]]:
    real = require_labels(labels, manifest)
    phases = annotations_of(real).phases
    takes: dict[int, list[Cue]] = {}
    for scan, graph in real.graphs.items():
        # A file with gaps, or that starts late, is played as if its scans followed one another.
        roles = {name: role for name, role in real.roles[scan].items() if role}
        takes.setdefault(int(scan.take), []).append(Cue(graph, roles, phases.get(scan)))
    return takes


def _room_of(manifest: Manifest) -> list[object]:
    instances = [instance_of(name, manifest) for name in manifest.slot_names()]
    return [
        manifest.vocabulary,
        instances,
        manifest.patient,
        manifest.rig,
        manifest.units_per_metre,
        manifest.interval_s,
    ]


def _manifest(path: Path | None) -> Manifest:
    manifest = load_manifest(path)
    own = load_manifest()
    if _room_of(manifest) != _room_of(own):
        raise InputError(f"{path}: the simulated room has 4D-OR's entities, predicates and rig. Change only [splits].")
    if named := [take for split in manifest.splits.values() for take in split if not isinstance(take, int)]:
        raise InputError(f"{path}: the takes of the 4D-OR layout have numbers, so none can be called {named[0]!r}.")
    return manifest


def _notice(takes: Sequence[ScriptedTake], has_own_splits: bool, layout: str) -> str:
    """It tells one simulation from another."""
    made_from: list[object] = [{take.number: as_four_d_or.label_records(take) for take in takes}]
    made_from += [takes[0].manifest.splits] * has_own_splits + [layout] * (layout != "4d-or")
    dataset = "MM-OR" if layout == "mm-or" else "4D-OR"
    return f"Simulated by tritemp. These are not {dataset} recordings.\n{takes[0].filming} {digest(*made_from)}\n"


def simulate(
    root: Path,
    scans: int = 160,
    takes: Sequence[int] = (),
    labels: Path | None = None,
    filming: Filming | None = None,
    workers: int | None = None,
    manifest_file: Path | None = None,
    layout: str = "4d-or",
) -> int:
    """Writes the manifest's takes, or those named. Takes in `labels` are acted out, and the rest follow a script of
    `scans` seconds. Returns the number of scans."""
    manifest = _manifest(manifest_file)
    filming = filming or Filming()
    if hasattr(_writer(layout), "check_options"):
        _writer(layout).check_options(filming, manifest_file)
    listed_takes = {take for split in manifest.splits.values() for take in split if isinstance(take, int)}
    acted = _acted(labels, manifest) if labels else {}
    if unknown := {*takes, *acted} - listed_takes:
        raise InputError(f"{manifest.name} has no take {min(unknown)}: its takes are {sorted(listed_takes)}.")
    if unknown := set(filming.views) - manifest.rig.keys():
        raise InputError(f"The rig has no camera {min(unknown)}: its cameras are 1 to {len(manifest.rig)}.")
    scripted = []
    for take in sorted({*takes} or listed_takes):
        cues = acted.get(take) or write_script(scans, np.random.default_rng([filming.seed, take]))
        scripted.append(ScriptedTake(take, cues, manifest, filming))
    notice = _notice(scripted, manifest_file is not None, layout)
    with lock_folder(root, "simulation"):
        if (root / SIMULATED_FILE).exists() and (root / SIMULATED_FILE).read_text() != notice:
            raise InputError(f"{root} holds a simulation with other settings. Remove it, or name another folder.")
        write_text(root / SIMULATED_FILE, notice)
        with _adding_what_is_missing(root) as draft:
            _writer(layout).write_shared_files(draft, scripted, manifest_file)
        todo = [take for take in scripted if not _writer(layout).is_whole(root, take)]
        write = partial(_write_take, root.absolute(), layout)
        list(run_tasks(write, todo, [len(take.cues) for take in todo], "simulate", workers))
    return sum(len(take.cues) for take in scripted)
