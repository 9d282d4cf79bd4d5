"""The "processed 4D-OR" of the TriTemp-OR and S2Former-OR authors: numbered images, COCO boxes, no calibration."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, NonNegativeInt

from ...core.errors import InputError, Problems, naming_place
from ...core.files import read_json, reading
from ...core.graphs import Relation, SceneGraph, box_from_xywh, checked_graph
from ...core.manifest import Manifest, Split
from ...core.takes import ScanId
from ..clouds import CloudFile
from ..folders import Folder
from ..recording import Scan, Takes
from .four_d_or.joining import LABEL_ADVICE as LABEL_ADVICE
from .four_d_or.joining import attach_labels as attach_labels

LOOKS_LIKE = "rel.json beside images/ and points/ (the TriTemp-OR authors' processed set)"
BOXES_VIEW = 1


class _Named(BaseModel):
    id: int
    name: str = ""


class _Annotation(BaseModel):
    image_id: int
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class _Coco(BaseModel):
    images: list[_Named]
    annotations: list[_Annotation]
    categories: list[_Named]


class _Relations(BaseModel):
    train: dict[int, list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]]] = {}
    val: dict[int, list[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]]] = {}
    rel_categories: list[str]


def recognise(root: Path) -> bool:
    return (root / "rel.json").exists() and (root / "images").is_dir()


def _graphs(root: Path, split: Split, manifest: Manifest) -> dict[int, SceneGraph]:
    """Graphs by image id."""
    with reading(root / "rel.json", "relation file"):
        relations = _Relations.model_validate(read_json(root / "rel.json", "relation file"))
    path = root / f"{split}.json"
    with reading(path, "COCO file"):
        coco = _Coco.model_validate(read_json(path, "COCO file"))
        categories = {category.id: category.name for category in coco.categories}
        listed = defaultdict(list)
        for annotation in coco.annotations:
            box = box_from_xywh(annotation.bbox, manifest.rig[BOXES_VIEW].size_px)
            listed[annotation.image_id].append((categories[annotation.category_id], box))
    # The official labels list an entity without geometry, the instrument, in every scan.
    formless = dict.fromkeys(name for name, entity in manifest.entities.items() if entity.instance is None)
    graphs = {}
    for image in sorted(image.id for image in coco.images):
        names = [name for name, _ in listed[image]]
        where = f"{root / 'rel.json'}: image {image}"
        try:
            rows = getattr(relations, split).get(image, [])
            triplets = [Relation(names[s], relations.rel_categories[p], names[o]) for s, o, p in rows]
        except IndexError:
            raise InputError(f"{where}: a relation refers to an annotation or predicate that is not listed.") from None
        with naming_place(where):
            graph = checked_graph(names, triplets, manifest)
        graphs[image] = SceneGraph(dict(listed[image]) | formless, graph.relations)
    return graphs


def _photo_name(image: int, view: int) -> str:
    return f"images/{image}.jpg" if view == 1 else f"images/{image}_view{view}.jpg"


def _labelled_takes(root: Path, split: Split, manifest: Manifest) -> Takes:
    """Ids run through the takes in the text order of their folder names, so take 10 comes before take 1."""
    graphs = _graphs(root, split, manifest)
    listed = Folder(root)
    order = sorted(manifest.splits.get(split, ()), key=lambda take: f"{take}_")
    lengths = [manifest.scans.get(take, 0) for take in order]
    images = list(graphs)
    if len(images) != sum(lengths) or (images and images[-1] - images[0] + 1 != len(images)):
        raise InputError(
            f"{root / f'{split}.json'}: cannot recover the takes. Takes {order} should fill {sum(lengths)} consecutive "
            f"ids, but there are {len(images)} ids. If your set differs, give its [scans] in a manifest."
        )
    takes: Takes = {}
    for take, length in zip(order, lengths):
        ids = images[:length]
        images = images[length:]
        # A take starts before the patient is wheeled in.
        if takes and all(manifest.patient in graphs[image].entities for image in (ids[0] - 1, ids[0])):
            raise InputError(
                f"{root / f'{split}.json'}: take {take} should start at id {ids[0]}, but that is in the middle of a "
                "surgery. The takes are in another order or of other lengths than the manifest's [scans]."
            )
        takes[take] = [
            Scan(
                ScanId(take, index),
                index * manifest.interval_s,
                photos={view: listed.file(_photo_name(image, view)) for view in manifest.rig},
                cameras=manifest.rig,
                cloud=CloudFile(listed.file(f"points/{image}.pcd"), manifest.units_per_metre),
                graph=replace(graphs[image], entities=dict.fromkeys(graphs[image].entities)),
                drawn_boxes={BOXES_VIEW: graphs[image].entities},
            )
            for index, image in enumerate(ids)
        ]
    return takes


def _test_takes(folder: Folder, manifest: Manifest) -> Takes:
    points = folder.folder("points_infer")
    images = folder.folder("images_infer")
    stems = {Path(name).stem for name in points.names() if name.endswith(".pcd")}
    stems |= {name.partition("_cam_")[0] for name in images.names() if name.endswith(".jpg")}
    named = {ScanId.parse(stem): stem for stem in stems if re.fullmatch(r"\d{1,4}_0*\d{1,5}", stem)}
    takes: Takes = {}
    for take, last in {scan.take: scan.number for scan in sorted(named)}.items():
        scans = [ScanId(take, index) for index in range(last + 1)]
        takes[take] = [
            Scan(
                scan,
                scan.number * manifest.interval_s,
                photos={view: images.file(f"{named.get(scan, scan)}_cam_{view}.jpg") for view in manifest.rig},
                cameras=manifest.rig,
                cloud=CloudFile(points.file(f"{named.get(scan, scan)}.pcd"), manifest.units_per_metre),
            )
            for scan in scans
        ]
    return takes


def read(root: Path, manifest: Manifest, problems: Problems) -> Takes:
    if BOXES_VIEW not in manifest.rig:
        raise InputError(f"{root} has no calibration files, so its manifest needs a [rig].")
    takes = _test_takes(Folder(root).folder("infer"), manifest)
    splits: tuple[Split, ...] = ("train", "val")
    for split in splits:
        with problems.collect():
            takes |= _labelled_takes(root, split, manifest)
    return takes
