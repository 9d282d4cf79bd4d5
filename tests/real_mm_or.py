"""An MM-OR download from its real validation labels, and 4D-OR's real calibration and photos. The rest is made up."""

import json
import os
import shutil
from itertools import groupby

import numpy as np
from PIL import Image
from support import MM_OR_LABELS, SHARED

from tritemp.pipeline.sources.layouts.four_d_or.calibration import read_camera

CAMERAS = {1: 1, 2: 6, 3: 1, 4: 6, 5: 1}
"""There are photos from these two only."""
PATIENT_PX = (900, 600, 1300, 800)


def _originals(folder):
    folder.mkdir(parents=True)
    for camera in {*CAMERAS.values()}:
        shutil.copyfile(SHARED / f"photos/take_1_cam_{camera}_clean_bg.jpg", folder / f"{camera}.jpg")
        half = read_camera(SHARED / f"cameras/camera0{camera}.json").resized(1024)
        rays = half.rays()
        floor_m = half.position_m[1] / np.maximum(-rays[..., 1], 1e-3)
        floor_m[np.abs(half.position_m + floor_m[..., None] * rays).max(axis=-1) > 3] = 0
        Image.fromarray((1000 * floor_m).astype(np.uint16)).save(folder / f"{camera}.tiff", compression="tiff_lzw")
    Image.open(folder / "1.jpg").crop((0, 192, 2048, 1344)).resize((1280, 720)).save(folder / "wide.jpg")
    mask = Image.new("L", (2048, 1536))
    mask.paste(5, PATIENT_PX)
    mask.paste(5, (10, 10, 13, 13))
    mask.save(folder / "mask.png")


def _link(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists():
        os.link(source, target)


def _write_take(root, originals, name, rows):
    """Rows are a second apart in 007_TKA, and else mostly six."""
    folder = root / name
    listed = [70 + row if name == "007_TKA" else 70 + 6 * row - 5 * (row // 3) for row in range(rows)]
    records = {}
    for second in sorted({own - back for own in listed for back in range(3)}):
        frame = f"{second + 500:06d}"
        records[second] = {"azure": None if name == "009_TKA" else frame, "simstation": frame, "trackercam": frame}
        for camera in (0, 2, 3) if name == "009_TKA" else ():
            _link(originals / "wide.jpg", folder / f"simstation/camera0{camera}_{frame}.jpg")
        for view, camera in CAMERAS.items() if name != "009_TKA" else ():
            _link(originals / f"{camera}.jpg", folder / f"colorimage/camera0{view}_colorimage-{frame}.jpg")
            _link(originals / f"{camera}.tiff", folder / f"depthimage/camera0{view}_depthimage-{frame}.tiff")
            if view in (1, 4, 5) and second in listed:
                _link(
                    originals / "mask.png", folder / f"segmentation_export_{view}/camera0{view}_colorimage-{frame}.png"
                )
    for view, camera in CAMERAS.items() if name != "009_TKA" else ():
        shutil.copyfile(SHARED / f"cameras/camera0{camera}.json", folder / f"camera0{view}.json")
    listing = [[f"{second:06d}", records[second], "a further item"] for second in listed]
    (folder / "timestamp_to_pcd_and_frames_list.json").write_text(json.dumps(listing))
    (root / "take_jsons").mkdir(exist_ok=True)
    (root / f"take_jsons/{name}.json").write_text(json.dumps({"timestamps": records}))


def write_download(folder, scans=None):
    """The validation takes, and one of them again to train on. With `scans`, so many from the middle of each."""
    root, originals = folder / "MM-OR" / "MM-OR_data" / "MM-OR_processed", folder / "originals"
    _originals(originals)
    real = {name: list(own) for name, own in groupby(json.loads(MM_OR_LABELS.read_text()), lambda r: r["take_name"])}
    files = {"train": [], "validation": real.pop("004_4DOR") + real.pop("008_4DOR")}
    for name, records in {"001_PKA_MMOR": real["002_PKA_MMOR"], **real}.items():
        chosen = records[400 : 400 + scans] if scans else records
        files["train" if name == "001_PKA_MMOR" else "validation"] += [
            record | {"take_name": name, "frame_id": place["frame_id"]} for record, place in zip(chosen, records)
        ]
        _write_take(root, originals, name.removesuffix("_MMOR"), int(records[len(chosen) - 1]["frame_id"]) + 1)
    labels = folder / "code" / "scene_graph_generation" / "data"
    labels.mkdir(parents=True)
    for split, records in files.items():
        (labels / f"relationships_{split}.json").write_text(json.dumps(records))
