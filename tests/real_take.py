"""Takes put together from 4D-OR's real calibration, poses, photos and labels. Only the clouds are made up."""

import json
import shutil

import numpy as np
from support import REAL_LABELS, SHARED, take_folder

from tritemp.pipeline.core.arrays import Cloud
from tritemp.pipeline.simulate.as_four_d_or import write_cloud
from tritemp.pipeline.sources.layouts.four_d_or.poses import read_poses


def _write_take(root, take, poses, records):
    folder, rng = take_folder(root, take), np.random.default_rng(take)
    shutil.copytree(SHARED / "cameras", folder)
    for name in "colorimage", "pcds", "annotations":
        folder.chmod(0o755)
        (folder / name).mkdir()
    for view in 1, 6:
        shutil.copy(
            SHARED / f"photos/take_1_cam_{view}_clean_bg.jpg",
            folder / f"colorimage/camera0{view}_colorimage-00009{view}.jpg",
        )
    for scan, pose in enumerate(poses):
        shutil.copy(SHARED / "poses" / pose, folder / f"annotations/{scan:06d}.json")
        joints_m = np.concatenate(list(read_poses(SHARED / "poses" / pose, "Patient").values()))
        bodies = rng.choice(joints_m, 100_000) + rng.normal(0, 0.05, (100_000, 3))
        points_m = np.vstack([rng.uniform((-3, 0, -3), (3, 0.01, 3), (500_000, 3)), bodies])
        write_cloud(
            folder / f"pcds/{scan:06d}.pcd", Cloud(points_m, rng.integers(120, 180, points_m.shape, np.uint8)), 500
        )
    rows = [
        [str(scan * 10**9), {"pcd": f"{scan:06d}", "color_1": "000091", "color_6": "000096"}]
        for scan in range(len(poses))
    ]
    (folder / "timestamp_to_pcd_and_frames_list.json").write_text(json.dumps(rows))
    return [record | {"take_idx": take, "scan": f"{scan:06d}"} for scan, record in enumerate(records)]


def write_real_takes(folder):
    """Two training and two validation scans, where the authors' repository would have them."""
    root, records = folder / "datasets" / "4D-OR", json.loads(REAL_LABELS.read_text())["scans"][300:302]
    (folder / "data").mkdir()
    for take, split in (1, "train"), (4, "validation"):
        scans = _write_take(root, take, ["000031.json", "000032.json"], records)
        (folder / f"data/relationships_{split}.json").write_text(json.dumps({"scans": scans}))
