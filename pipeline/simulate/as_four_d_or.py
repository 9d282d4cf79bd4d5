"""Writes simulated takes in the layout of the 4D-OR download."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

from ..core.arrays import Array, Cloud
from ..core.errors import InputError
from ..core.files import write_json, write_text
from ..core.manifest import SPLITS, STAFF, manifest_path
from ..core.takes import ScanId
from ..sources.dataset import MANIFEST_FILE
from ..sources.label_files import LABEL_FILES
from ..sources.layouts.four_d_or import download
from ..sources.layouts.four_d_or.calibration import calibration_record
from ..sources.layouts.four_d_or.labels import label_record
from ..sources.layouts.four_d_or.phases import PHASE_FILE, phase_record
from ..sources.layouts.four_d_or.poses import pose_record
from .filming import ScriptedTake, cameras_of, film
from .open3d_loader import load_open3d


def write_cloud(path: Path, cloud: Cloud, units_per_metre: float) -> None:
    open3d = load_open3d()
    points = open3d.t.geometry.PointCloud((cloud.points_m * units_per_metre).astype(np.float32))
    points.point.colors = np.ascontiguousarray(cloud.colours)
    if not open3d.t.io.write_point_cloud(str(path), points, compressed=True):
        raise InputError(f"Open3D could not write {path}. Is the disk full?")


def write_photo(path: Path, rgb: Array) -> None:
    path.write_bytes(simplejpeg.encode_jpeg(rgb, 90, colorsubsampling="420"))


def write_depth(path: Path, depth_mm: Array) -> None:
    Image.fromarray(depth_mm).save(path, compression="tiff_lzw")


def is_whole(root: Path, take: ScriptedTake) -> bool:
    scans = len(take.cues)
    photos = scans * len(take.filming.views)
    wanted = {download.TIMESTAMPS: 1, "camera*.json": len(take.manifest.rig)}
    wanted |= {"colorimage/*.jpg": photos, "annotations/*.json": scans}
    if take.filming.depth:
        wanted["depthimage/*.tiff"] = photos
    else:
        wanted |= {"pcds/*.pcd": scans, f"../{download.TRUE_INSTANCES}/{take.number}_*.npz": scans}
    folder = root / download.TAKE_FOLDER.format(take.number)
    return all(len(list(folder.glob(pattern))) >= count for pattern, count in wanted.items())


def write_take(root: Path, take: ScriptedTake) -> None:
    def file(pattern: str, *numbers: int) -> Path:
        path = root / download.TAKE_FOLDER.format(take.number) / pattern.format(*numbers)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    (root / download.TRUE_INSTANCES).mkdir(exist_ok=True)
    for view, camera in cameras_of(take).items():
        write_json(file(download.CALIBRATION_FILE, view), calibration_record(camera))
    rows = []
    for index, filmed in enumerate(film(take)):
        row = {"pcd": f"{index:06d}"}
        for view, counter in filmed.counters.items():
            row |= {f"color_{view}": f"{counter:06d}", f"depth_{view}": f"{counter:06d}"}
            write_photo(file(download.PHOTO, view, counter), filmed.photos[view])
            if take.filming.depth:
                write_depth(file(download.DEPTH, view, counter), filmed.depths_mm[view])
        if not take.filming.depth:
            cloud, instances = filmed.shot.cloud(take.manifest.rig)
            write_cloud(file(download.CLOUD, index), cloud, take.manifest.units_per_metre)
            np.savez_compressed(root / download.TRUE_INSTANCES / f"{ScanId(take.number, index)}.npz", instances)
        people = {name.replace(f"{STAFF}_", "Staff "): at for name, at in filmed.scene.joints_m.items()}
        write_json(file(download.POSES, index), pose_record(people), indent=None)
        rows.append([1_600_000_000 * 10**9 + index * 10**9, row])
    write_json(file(download.TIMESTAMPS), rows)


def label_records(take: ScriptedTake) -> list[dict[str, object]]:
    return [
        label_record(ScanId(take.number, at), cue.graph, cue.roles, take.manifest) for at, cue in enumerate(take.cues)
    ]


def write_shared_files(root: Path, takes: Sequence[ScriptedTake], manifest_file: Path | None) -> None:
    if manifest_file:
        write_text(root / MANIFEST_FILE, manifest_path(manifest_file).read_text())
    (root / "labels").mkdir()
    for split in SPLITS:
        own = [take for take in takes if take.manifest.split_of(take.number) == split]
        records = [record for take in own for record in label_records(take)]
        write_json(root / "labels" / LABEL_FILES[split], {"simulated": True, "scans": records}, indent=None)
    for take in takes:
        if take.phases():
            write_json(root / "labels" / PHASE_FILE.format(take.number), phase_record(take.phases()), indent=None)
