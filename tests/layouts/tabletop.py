"""A layout that shares nothing with 4D-OR's: a JSON file for each take, with its photos, relations and drawn boxes."""

from tritemp.pipeline.core.files import read_json
from tritemp.pipeline.core.graphs import Relation, checked_graph
from tritemp.pipeline.core.takes import ScanId
from tritemp.pipeline.sources.recording import Scan

LOOKS_LIKE = "files named <take>.tabletop"


def recognise(root):
    return any(root.glob("*.tabletop"))


def read(root, manifest, problems):
    return {path.stem: list(_scans(path, manifest)) for path in root.glob("*.tabletop")}


def _scans(path, manifest):
    for number, row in enumerate(read_json(path, "take")):
        yield Scan(
            ScanId(path.stem, number),
            row["time_s"],
            photos={int(view): path.parent / name for view, name in row["photos"].items()},
            graph=checked_graph(manifest.entities, map(Relation._make, row["relations"]), manifest),
            drawn_boxes={int(view): boxes for view, boxes in row["boxes"].items()},
        )
