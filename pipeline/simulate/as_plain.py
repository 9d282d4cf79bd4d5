"""Writes simulated takes as a lab would have them: videos, a spreadsheet and COCO files, with people named by role."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomlkit
from PIL import Image

from ..core.arrays import Array
from ..core.cameras import Camera
from ..core.files import write_json, write_text
from ..core.graphs import Box, Relation, events_of
from ..core.manifest import SPLITS, Manifest, instance_of
from ..core.tables import write_csv
from ..core.takes import ScanId
from ..core.timing import EVEN
from ..sources.dataset import MANIFEST_FILE
from ..sources.layouts.plain.calibration import CALIBRATION_FILE, calibration_table
from ..sources.layouts.plain.draft import phrase_of
from ..sources.layouts.plain.spreadsheet import PHASE_COLUMNS
from ..transforms.boxes import bounds
from .filming import ScriptedTake, cameras_of, film
from .performance import Scene, cast_of
from .script import Cue

Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
"""From the room's world to Pose2Sim's."""
VIDEO_OPTIONS = {"crf": "12", "preset": "veryfast", "g": "16", "threads": "1"}


def _name(take: ScriptedTake) -> str:
    return f"take{take.number:02d}"


def _files(take: ScriptedTake) -> dict[str, int]:
    """How many there are of each pattern."""
    views = take.filming.views
    wanted = {"labels.csv": 1, "cam*.mp4": len(views), "cam*_boxes.json": len(views)}
    return wanted | ({"cam*_depth/*.png": len(views) * len(take.cues)} if take.filming.depth else {})


def is_whole(root: Path, take: ScriptedTake) -> bool:
    return all(len(list((root / _name(take)).glob(pattern))) >= count for pattern, count in _files(take).items())


def _intervals(take: ScriptedTake) -> pd.DataFrame:
    """Each entity also has rows of its own, which say when it is in the room."""
    graphs = {}
    for number, cue in enumerate(take.cues):
        names = {name: name for name in cue.graph.entities} | cast_of(cue)
        rows = [
            Relation(names[subject], predicate, names[target]) for subject, predicate, target in cue.graph.relations
        ]
        rows += [Relation(name, "", "") for name in names.values()]
        graphs[ScanId(take.number, number)] = rows
    events = [(*relation, scans[0].number, scans[-1].number + 1) for relation, scans in events_of(graphs, EVEN)]
    return pd.DataFrame(events, columns=["subject", "predicate", "object", "start_s", "end_s"]).sort_values(
        "start_s", kind="stable"
    )


def _boxes(scene: Scene, cue: Cue, camera: Camera, manifest: Manifest) -> dict[str, Box]:
    """Around people's joints, as in 4D-OR, and around the whole of a piece of furniture."""
    roles = cast_of(cue)
    boxes = {}
    for name in cue.graph.entities:
        instance = instance_of(name, manifest)
        if instance is not None:
            solids = [solid.triangles_m.reshape(-1, 3) for solid in scene.solids if solid.instance == instance]
            boxes[roles.get(name, name)] = bounds(
                camera, scene.joints_m[name] if name in scene.joints_m else np.concatenate(solids)
            )
    return {name: box for name, box in boxes.items() if box}


def _coco(frames: list[dict[str, Box]], size_px: tuple[int, int]) -> dict[str, Any]:
    ids = {name: number for number, name in enumerate(sorted({name for boxes in frames for name in boxes}), start=1)}
    width, height = size_px
    drawn = [(frame, name, box) for frame, boxes in enumerate(frames) for name, box in boxes.items()]
    return {
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "images": [
            {"id": frame, "file_name": f"frame_{frame:06d}.PNG", "width": width, "height": height}
            for frame in range(len(frames))
        ],
        "annotations": [
            {
                "id": number,
                "image_id": frame,
                "category_id": ids[name],
                "bbox": np.multiply([x0, y0, x1 - x0, y1 - y0], size_px * 2).round(2).tolist(),
            }
            for number, (frame, name, (x0, y0, x1, y1)) in enumerate(drawn)
        ],
    }


@contextmanager
def _video(path: Path, size_px: tuple[int, int]) -> Iterator[Callable[[Array], None]]:
    """Yields a function that adds a second's frame."""
    import av

    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream("libx264", rate=1, options=VIDEO_OPTIONS)
        stream.codec_context.width, stream.codec_context.height = size_px
        stream.codec_context.pix_fmt = "yuv444p" if any(side % 2 for side in size_px) else "yuv420p"
        yield lambda rgb: container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
        container.mux(stream.encode())


def write_take(root: Path, take: ScriptedTake) -> None:
    folder = root / _name(take)
    folder.mkdir()
    cameras = {view: camera for view, camera in cameras_of(take).items() if view in take.filming.views}
    boxes: dict[int, list[dict[str, Box]]] = {view: [] for view in cameras}
    with ExitStack() as stack:
        videos = {
            view: stack.enter_context(_video(folder / f"cam{view}.mp4", cameras[view].size_px)) for view in cameras
        }
        for number, (cue, filmed) in enumerate(zip(take.cues, film(take))):
            for view, camera in cameras.items():
                videos[view](filmed.photos[view])
                boxes[view].append(_boxes(filmed.scene, cue, camera, take.manifest))
            for view, depth_mm in filmed.depths_mm.items():
                (folder / f"cam{view}_depth").mkdir(exist_ok=True)
                Image.fromarray(depth_mm).save(folder / f"cam{view}_depth/{number:06d}.png", compress_level=1)
    for view, camera in cameras.items():
        write_json(folder / f"cam{view}_boxes.json", _coco(boxes[view], camera.size_px), indent=None)
    write_csv(folder / "labels.csv", _intervals(take))
    if phases := [(phase, first, last + 1) for phase, first, last in take.phases()]:
        write_csv(folder / "phases.csv", pd.DataFrame(phases, columns=PHASE_COLUMNS))


def write_shared_files(root: Path, takes: Sequence[ScriptedTake], _: Path | None) -> None:
    manifest, filming = takes[0].manifest, takes[0].filming
    roles = sorted({role for take in takes for cue in take.cues for role in cast_of(cue).values()})
    phrases = {name: entity.phrase for name, entity in manifest.entities.items()} | {
        role: phrase_of(role) for role in roles
    }
    content: dict[str, Any] = {
        "name": "Simulated room",
        "splits": {
            split: [_name(take) for take in takes if manifest.split_of(take.number) == split] for split in SPLITS
        },
        "room": {"views": list(filming.views)} | ({"up": "z", "floor": 0} if filming.depth else {}),
        "entities": {name: {"phrase": phrase} for name, phrase in phrases.items()},
        "predicates": manifest.predicates,
    }
    write_text(root / MANIFEST_FILE, tomlkit.dumps(content))
    if filming.depth:
        cameras = {f"cam{view}": cameras_of(takes[0])[view].moved(Z_UP, np.zeros(3)) for view in filming.views}
        tables = {name: calibration_table(name, camera) for name, camera in cameras.items()}
        write_text(root / CALIBRATION_FILE, tomlkit.dumps(tables))
