"""The 4D-OR download, and RGB-D recordings laid out like it."""

import re
from collections.abc import Mapping
from pathlib import Path

from pydantic import FiniteFloat, NonNegativeInt, TypeAdapter

from ....core.cameras import Camera
from ....core.errors import InputError, Problems, short_list
from ....core.files import read_json, reading
from ....core.manifest import Manifest
from ....core.takes import ScanId
from ....core.timing import seconds_from_start
from ...clouds import CloudFile, DepthMaps, DepthSensor, DepthView
from ...folders import Folder
from ...masks import MaskFile
from ...recording import Scan, Takes
from .calibration import read_camera
from .instances import InstanceFile
from .poses import PoseFile

LOOKS_LIKE = "folders named export_holistic_take<N>_processed (the 4D-OR download)"
TAKE_FOLDER = "export_holistic_take{}_processed"
TIMESTAMPS = "timestamp_to_pcd_and_frames_list.json"
CALIBRATION_FILE = "camera{:02d}.json"
PHOTO = "colorimage/camera{:02d}_colorimage-{:06d}.jpg"
DEPTH = "depthimage/camera{:02d}_depthimage-{:06d}.tiff"
MASK = "segmentation_export_{view}/{photo}.png"
CLOUD = "pcds/{:06d}.pcd"
POSES = "annotations/{:06d}.json"
TRUE_INSTANCES, PREDICTED_INSTANCES = "instance_labels", "instance_labels_pred"
MAX_SCANS = 100_000

_ROWS = TypeAdapter(list[tuple[FiniteFloat, dict[str, object]]])
_COUNTERS = TypeAdapter(dict[str, NonNegativeInt])


def _numbered(folder: Folder, pattern: str) -> dict[int, Path]:
    found: dict[int, Path] = {}
    for name in folder.names():
        if match := re.fullmatch(pattern, name):
            path = folder.file(name)
            if (first := found.setdefault(int(match[1]), path)) != path:
                raise InputError(f"{folder.path} holds both {first.name} and {path.name}. Keep one.")
    return dict(sorted(found.items()))


def recognise(root: Path) -> bool:
    return bool(_numbered(Folder(root), TAKE_FOLDER.format(r"(\d+)")))


def _rows(path: Path, interval_s: float) -> list[tuple[float, dict[str, int]]]:
    """For each scan, its time in seconds; and the number of its cloud and the frame counter of each camera."""
    with reading(path, "timestamp list"):
        rows = _ROWS.validate_python(read_json(path, "timestamp list"))
        if not 0 < len(rows) <= MAX_SCANS:
            raise ValueError(f"it lists {len(rows):,} scans, and the limits are 1 and {MAX_SCANS:,}")
        wanted = re.compile(r"pcd|(color|depth)_[1-9]\d*")
        counters = [_COUNTERS.validate_python({k: row[k] for k in filter(wanted.fullmatch, row)}) for _, row in rows]
        # Labels and poses go by position, so in a trimmed list they would fall on the wrong scans.
        if ahead := [(index, row["pcd"]) for index, row in enumerate(counters) if row.get("pcd", 0) > index]:
            raise ValueError("row {} names cloud {}, so rows are missing before it".format(*ahead[0]))
        return list(zip(seconds_from_start([stamp for stamp, _ in rows], interval_s), counters))


def _views(row: dict[str, int]) -> list[int]:
    return sorted(int(key.removeprefix("color_")) for key in row if key.startswith("color_"))


def read_cameras(folder: Folder, manifest: Manifest, problems: Problems) -> dict[int, Camera]:
    files = _numbered(folder, r"camera(\d+)\.json")
    cameras = {} if files else manifest.own_rig
    for view, path in files.items():
        with problems.collect():
            cameras[view] = read_camera(path)
    return cameras


def depth_maps(
    folder: Folder, counters: Mapping[int, int], cameras: Mapping[int, Camera], photos: Mapping[int, Path]
) -> DepthMaps:
    """Of the calibrated cameras, each at its frame counter."""
    paths = {view: folder.picture(DEPTH.format(view, counters[view])) for view in photos if view in cameras}
    return DepthMaps(tuple(DepthView(DepthSensor(cameras[view]), path, photos[view]) for view, path in paths.items()))


def find_masks(
    folder: Folder, photos: Mapping[int, Path], values: Mapping[str, int], prefix: str = ""
) -> dict[int, MaskFile]:
    """Those that are named `_interpolated` are left out, as in the official code."""
    paths = {view: folder.find(prefix + MASK.format(view=view, photo=photo.stem)) for view, photo in photos.items()}
    return {view: MaskFile(path, values) for view, path in paths.items() if path}


def _instances(root: Folder, scan: ScanId) -> InstanceFile | None:
    for kind in TRUE_INSTANCES, PREDICTED_INSTANCES:
        if path := root.find(f"{kind}/{scan}.npz"):
            return InstanceFile(path, are_true=kind == TRUE_INSTANCES)
    return None


def _read_take(take: int, folder: Folder, root: Folder, manifest: Manifest, problems: Problems) -> list[Scan]:
    cameras = read_cameras(folder, manifest, problems)
    rows = _rows(folder.file(TIMESTAMPS), manifest.interval_s)
    fused = not any(name.endswith(".pcd") for name in folder.folder("pcds").names())
    if fused and not folder.find("depthimage"):
        raise InputError(f"{folder.path} has neither clouds in pcds/ nor depth maps in depthimage/.")
    if fused and (uncalibrated := [view for view in _views(rows[0][1]) if view not in cameras]):
        problems.warnings.append(
            f"{folder.path}: cameras {uncalibrated} have no calibration, and are left out of the cloud."
        )
    poses = _numbered(folder.folder("annotations"), r"(\d+)\.json")
    scans = []
    if not poses and (misnamed := [name for name in folder.folder("annotations").names() if name.endswith(".json")]):
        raise InputError(
            f"{folder.file(f'annotations/{misnamed[0]}')}: name a pose file after its scan, as 000031.json."
        )
    for index, (time_s, row) in enumerate(rows):
        scan_id = ScanId(take, index)
        photos = {view: folder.picture(PHOTO.format(view, row[f"color_{view}"])) for view in _views(row)}
        counters = {view: row.get(f"depth_{view}", row[f"color_{view}"]) for view in photos}
        cloud = (
            depth_maps(folder, counters, cameras, photos)
            if fused
            else CloudFile(folder.file(CLOUD.format(row.get("pcd", index))), manifest.units_per_metre)
        )
        # Instance labels follow the order of a PCD file's points, which a fused cloud does not have.
        instances = None if fused else _instances(root, scan_id)
        posed = PoseFile(poses[index], manifest.patient) if index in poses else None
        masks = find_masks(folder, photos, manifest.mask_values)
        scans.append(Scan(scan_id, time_s, photos, cameras, cloud, poses=posed, masks=masks, instances=instances))
    _name_gaps(scans, folder.path, problems)
    return scans


def _name_gaps(scans: list[Scan], folder: Path, problems: Problems) -> None:
    """A take may have no poses or instance labels at all. If it has some, the missing ones deserve a word."""
    gaps = {
        folder / "annotations": [f"{scan.id.number:06d}.json" for scan in scans if not scan.poses],
        folder.parent / TRUE_INSTANCES: [f"{scan.id}.npz" for scan in scans if not scan.instances],
    }
    for place, missing in gaps.items():
        if 0 < len(missing) < len(scans):
            problems.warnings.append(f"{place} lacks {short_list(missing, 20)}, so those scans will have fewer boxes.")


def read(root: Path, manifest: Manifest, problems: Problems) -> Takes:
    takes: Takes = {}
    listed = Folder(root)
    for take, folder in _numbered(listed, TAKE_FOLDER.format(r"(\d+)")).items():
        with problems.collect():
            takes[take] = _read_take(take, Folder(folder), listed, manifest, problems)
    return takes
