"""The 4D-OR download, and RGB-D recordings laid out like it."""

import re
from pathlib import Path

from pydantic import NonNegativeInt, TypeAdapter

from ...errors import InputError, Problems, some
from ...files import read_json, reading
from ...graphs import SceneId
from ...manifest import Manifest
from ..cameras import Camera, read_camera
from ..clouds import CloudFile, DepthMaps, DepthView
from ..recording import Scan, Takes

LOOKS_LIKE = "folders named export_holistic_take<N>_processed (the 4D-OR download)"
TAKE_FOLDER = "export_holistic_take{}_processed"
TIMESTAMPS = "timestamp_to_pcd_and_frames_list.json"
CALIBRATION = "camera{:02d}.json"
PHOTO = "colorimage/camera{:02d}_colorimage-{:06d}.jpg"
DEPTH = "depthimage/camera{:02d}_depthimage-{:06d}.tiff"
CLOUD = "pcds/{:06d}.pcd"
POSES = "annotations/{:06d}.json"
TRUE_INSTANCES, PREDICTED_INSTANCES = "instance_labels", "instance_labels_pred"
MAX_SCANS = 100_000

_ROWS = TypeAdapter(list[tuple[float, dict[str, object]]])
_COUNTERS = TypeAdapter(dict[str, NonNegativeInt])


def _numbered(folder: Path, pattern: str) -> dict[int, Path]:
    found = ((re.fullmatch(pattern, path.name), path) for path in folder.iterdir())
    return dict(sorted((int(match[1]), path) for match, path in found if match))


def _names(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()} if folder.is_dir() else set()


def recognise(root: Path) -> bool:
    return bool(_numbered(root, TAKE_FOLDER.format(r"(\d+)")))


def _counters(path: Path) -> list[dict[str, int]]:
    """For each scan, the number of its cloud and the frame counter of each camera."""
    with reading(path, "timestamp list"):
        rows = _ROWS.validate_python(read_json(path, "timestamp list"))
        if not 0 < len(rows) <= MAX_SCANS:
            raise ValueError(f"it lists {len(rows):,} scans, and the limits are 1 and {MAX_SCANS:,}")
        wanted = re.compile(r"pcd|(color|depth)_[1-9]\d*")
        counters = [_COUNTERS.validate_python({k: row[k] for k in filter(wanted.fullmatch, row)}) for _, row in rows]
        # Labels and poses go by position, so in a trimmed list they would fall on the wrong scans.
        if ahead := [(index, row["pcd"]) for index, row in enumerate(counters) if row.get("pcd", 0) > index]:
            raise ValueError("row {} names cloud {}, so rows are missing before it".format(*ahead[0]))
        return counters


def _views(row: dict[str, int]) -> list[int]:
    return sorted(int(key.removeprefix("color_")) for key in row if key.startswith("color_"))


def _cameras(folder: Path, manifest: Manifest, problems: Problems) -> dict[int, Camera]:
    files = _numbered(folder, r"camera(\d+)\.json")
    # 4D-OR's rig is no guide to another take's calibration; a rig that users wrote for their own room is.
    cameras = dict(manifest.rig) if not files and manifest.name != "4D-OR" else {}
    for view, path in files.items():
        with problems.collect():
            cameras[view] = read_camera(path)
    return cameras


def _depth_maps(folder: Path, row: dict[str, int], cameras: dict[int, Camera], photos: dict[int, Path]) -> DepthMaps:
    counters = {view: row.get(f"depth_{view}", row[f"color_{view}"]) for view in photos if view in cameras}
    return DepthMaps(tuple(DepthView(cameras[v], folder / DEPTH.format(v, n), photos[v]) for v, n in counters.items()))


def _read_take(take: int, folder: Path, manifest: Manifest, problems: Problems) -> list[Scan]:
    cameras, rows = _cameras(folder, manifest, problems), _counters(folder / TIMESTAMPS)
    fused = not any(name.endswith(".pcd") and name[0] != "." for name in _names(folder / "pcds"))
    if fused and not (folder / "depthimage").is_dir():
        raise InputError(f"{folder} has neither clouds in pcds/ nor depth maps in depthimage/.")
    if fused and (uncalibrated := [view for view in _views(rows[0]) if view not in cameras]):
        problems.warnings.append(
            f"{folder}: cameras {uncalibrated} have no calibration, and are left out of the cloud."
        )
    # Instance labels follow the order of a PCD file's points, which a fused cloud does not have.
    kinds = [] if fused else [folder.parent / TRUE_INSTANCES, folder.parent / PREDICTED_INSTANCES]
    instance_files, pose_files = {kind: _names(kind) for kind in kinds}, _names(folder / "annotations")
    scans = []
    for index, row in enumerate(rows):
        scene, number = SceneId(take, index), row.get("pcd", index)
        photos = {view: folder / PHOTO.format(view, row[f"color_{view}"]) for view in _views(row)}
        cloud = (
            _depth_maps(folder, row, cameras, photos)
            if fused
            else CloudFile(folder / CLOUD.format(number), manifest.units_per_metre)
        )
        poses = folder / POSES.format(index)
        labelled = next((kind / f"{scene}.npz" for kind in kinds if f"{scene}.npz" in instance_files[kind]), None)
        is_true = labelled is not None and labelled.parent.name == TRUE_INSTANCES
        scans.append(
            Scan(scene, cameras, photos, cloud, poses if poses.name in pose_files else None, labelled, is_true)
        )
    _name_gaps(scans, folder, problems)
    return scans


def _name_gaps(scans: list[Scan], folder: Path, problems: Problems) -> None:
    """A take may have no poses or instance labels at all. If it has some, the missing ones deserve a word."""
    gaps = {
        folder / "annotations": [f"{scan.id.scan:06d}.json" for scan in scans if not scan.poses],
        folder.parent / TRUE_INSTANCES: [f"{scan.id}.npz" for scan in scans if not scan.instances],
    }
    for place, missing in gaps.items():
        if 0 < len(missing) < len(scans):
            problems.warnings.append(f"{place} lacks {some(missing, 20)}, so those scans will have fewer boxes.")


def read(root: Path, manifest: Manifest, problems: Problems) -> Takes:
    takes = {}
    for take, folder in _numbered(root, TAKE_FOLDER.format(r"(\d+)")).items():
        with problems.collect():
            takes[take] = _read_take(take, folder, manifest, problems)
    return takes
