"""`tritemp simulate`: writes simulated takes and their labels in the layout of the 4D-OR download."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import simplejpeg
from PIL import Image

from ..core.arrays import Cloud
from ..core.cluster import run_tasks
from ..core.errors import InputError
from ..core.files import PARTIAL, digest, write_json, write_text
from ..core.manifest import SPLITS, Manifest, is_staff, load_manifest, manifest_path
from ..core.takes import ScanId
from ..core.writing import lock_folder
from ..sources.dataset import MANIFEST_FILE, SIMULATED_FILE
from ..sources.layouts.four_d_or import download
from ..sources.layouts.four_d_or.calibration import calibration_record
from ..sources.layouts.four_d_or.labels import LABEL_FILES, label_record, require_labels
from ..sources.layouts.four_d_or.poses import pose_record
from .open3d_loader import load_open3d
from .performance import perform
from .rendering import Shot
from .script import Cue, write_script


@dataclass(frozen=True)
class Filming:
    seed: int = 0
    width: int = 512
    """Of the photos, in pixels. The real ones have 2,048."""
    views: tuple[int, ...] = (1, 6)
    depth: bool = False
    """Write depth maps of the views in place of clouds and instance labels."""


@dataclass(frozen=True, repr=False)
class _Take:
    root: Path
    number: int
    cues: list[Cue]
    manifest: Manifest
    filming: Filming

    def __repr__(self) -> str:
        return f"take {self.number}"

    @property
    def folder(self) -> Path:
        return self.root / download.TAKE_FOLDER.format(self.number)

    def is_whole(self) -> bool:
        scans = len(self.cues)
        photos = len(self.cues) * len(self.filming.views)
        wanted = {download.TIMESTAMPS: 1, "camera*.json": len(self.manifest.rig)}
        wanted |= {"colorimage/*.jpg": photos, "annotations/*.json": scans}
        if self.filming.depth:
            wanted["depthimage/*.tiff"] = photos
        else:
            wanted |= {"pcds/*.pcd": scans, f"../{download.TRUE_INSTANCES}/{self.number}_*.npz": scans}
        return all(len(list(self.folder.glob(pattern))) >= count for pattern, count in wanted.items())

    def file(self, pattern: str, *numbers: int) -> Path:
        path = self.folder / pattern.format(*numbers)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def write_cloud(path: Path, cloud: Cloud, units_per_metre: float) -> None:
    open3d = load_open3d()
    points = open3d.t.geometry.PointCloud((cloud.points_m * units_per_metre).astype(np.float32))
    points.point.colors = np.ascontiguousarray(cloud.colours)
    if not open3d.t.io.write_point_cloud(str(path), points, compressed=True):
        raise InputError(f"Open3D could not write {path}. Is the disk full?")


def _film(take: _Take) -> None:
    filming, manifest = take.filming, take.manifest
    rng = np.random.default_rng([filming.seed, take.number, 1])
    cameras = {view: camera.resized(filming.width) for view, camera in manifest.rig.items()}
    for view, camera in cameras.items():
        write_json(take.file(download.CALIBRATION_FILE, view), calibration_record(camera))
    light = rng.uniform(0.9, 1.08)
    counters = rng.integers(0, 200, len(filming.views))
    rows = []
    for index, scene in enumerate(perform(take.cues, manifest, rng)):
        shot = Shot(scene.solids, light, rng)
        row = {"pcd": f"{index:06d}"}
        counters = counters + rng.integers(29, 32, len(counters))
        for view, counter in zip(filming.views, counters.tolist()):
            row |= {f"color_{view}": f"{counter:06d}", f"depth_{view}": f"{counter:06d}"}
            jpeg = simplejpeg.encode_jpeg(shot.photo(cameras[view]), 90, colorsubsampling="420")
            take.file(download.PHOTO, view, counter).write_bytes(jpeg)
            if filming.depth:
                depth = Image.fromarray(shot.depth_mm(cameras[view]))
                depth.save(take.file(download.DEPTH, view, counter), compression="tiff_lzw")
        if not filming.depth:
            cloud, instances = shot.cloud(manifest.rig)
            write_cloud(take.file(download.CLOUD, index), cloud, manifest.units_per_metre)
            np.savez_compressed(take.root / download.TRUE_INSTANCES / f"{ScanId(take.number, index)}.npz", instances)
        people = {f"Staff {name[6:]}" if is_staff(name) else name: at for name, at in scene.joints_m.items()}
        write_json(take.file(download.POSES, index), pose_record(people), indent=None)
        rows.append([1_600_000_000 * 10**9 + index * 10**9, row])
    write_json(take.file(download.TIMESTAMPS), rows)  # Last, so that it marks the take as whole.


def _film_what_is_missing(take: _Take) -> None:
    """The files that a finished take still has are kept, since the user may have edited them."""
    if not (take.folder / download.TIMESTAMPS).exists():
        _film(take)
        return
    with TemporaryDirectory(prefix=PARTIAL, dir=take.root) as draft:
        Path(draft, download.TRUE_INSTANCES).mkdir()
        _film(replace(take, root=Path(draft)))
        for path in sorted(Path(draft).glob("*/**/*.*")):
            target = take.root / path.relative_to(draft)
            if not target.exists():
                target.parent.mkdir(exist_ok=True)
                path.rename(target)


def _acted(labels: Path, manifest: Manifest) -> dict[int, list[Cue]]:
    real = require_labels(labels, manifest)
    takes: dict[int, list[Cue]] = {}
    for scan, graph in real.graphs.items():
        # A file with gaps, or that starts late, is played as if its scans followed one another.
        roles = {name: role for name, role in real.roles[scan].items() if role}
        takes.setdefault(int(scan.take), []).append(Cue(graph, roles))
    return takes


def _manifest(path: Path | None) -> Manifest:
    manifest = load_manifest(path)
    own = load_manifest()
    if manifest.vocabulary != own.vocabulary or manifest.model_copy(update={"splits": own.splits}) != own:
        raise InputError(f"{path}: the simulated room has 4D-OR's entities, predicates and rig. Change only [splits].")
    if named := [take for split in manifest.splits.values() for take in split if not isinstance(take, int)]:
        raise InputError(f"{path}: the takes of the 4D-OR layout have numbers, so none can be called {named[0]!r}.")
    return manifest


def simulate(
    root: Path,
    scans: int = 160,
    takes: Sequence[int] = (),
    labels: Path | None = None,
    filming: Filming | None = None,
    workers: int | None = None,
    manifest_file: Path | None = None,
) -> int:
    """Writes the manifest's takes, or those named. Takes in `labels` are acted out, and the rest follow a script of
    `scans` seconds. Returns the number of scans."""
    manifest = _manifest(manifest_file)
    filming = filming or Filming()
    listed_takes = {take for split in manifest.splits.values() for take in split if isinstance(take, int)}
    acted = _acted(labels, manifest) if labels else {}
    if unknown := {*takes, *acted} - listed_takes:
        raise InputError(f"{manifest.name} has no take {min(unknown)}: its takes are {sorted(listed_takes)}.")
    if unknown := set(filming.views) - manifest.rig.keys():
        raise InputError(f"The rig has no camera {min(unknown)}: its cameras are 1 to {len(manifest.rig)}.")
    cues = {
        take: acted.get(take) or write_script(scans, np.random.default_rng([filming.seed, take]))
        for take in sorted(takes or listed_takes)
    }
    records = {
        take: [label_record(ScanId(take, index), cue.graph, cue.roles, manifest) for index, cue in enumerate(script)]
        for take, script in cues.items()
    }
    made_from = digest(records, manifest.splits) if manifest_file else digest(records)
    notice = f"Simulated by tritemp. These are not 4D-OR recordings.\n{filming} {made_from}\n"
    with lock_folder(root, "simulation"):
        if (root / SIMULATED_FILE).exists() and (root / SIMULATED_FILE).read_text() != notice:
            raise InputError(f"{root} holds a simulation with other settings. Remove it, or name another folder.")
        write_text(root / SIMULATED_FILE, notice)
        if manifest_file and not (root / MANIFEST_FILE).exists():
            write_text(root / MANIFEST_FILE, manifest_path(manifest_file).read_text())
        for folder in "labels", download.TRUE_INSTANCES:
            (root / folder).mkdir(exist_ok=True)
        for split in SPLITS:
            if (root / "labels" / LABEL_FILES[split]).exists():  # The user may have edited it.
                continue
            listed = [record for take in records if manifest.split_of(take) == split for record in records[take]]
            write_json(root / "labels" / LABEL_FILES[split], {"simulated": True, "scans": listed}, indent=None)
        todo = [_Take(root.absolute(), take, script, manifest, filming) for take, script in cues.items()]
        todo = [take for take in todo if not take.is_whole()]
        list(run_tasks(_film_what_is_missing, todo, [len(take.cues) for take in todo], "simulate", workers))
    return sum(map(len, cues.values()))
