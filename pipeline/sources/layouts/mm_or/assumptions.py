"""`tritemp check` on MM-OR. The layout has not met the download, so all that it takes on trust is tested.

What would give wrong results is refused when the takes are read. The rest is listed here, as it holds or differs.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ....core.errors import InputError, Problems, short_list
from ....core.manifest import Manifest
from ...clouds import CloudFile
from ...dataset import Dataset
from ...folders import Folder
from ...recording import Scan
from .download import BLANK, BY_SIMSTATION, STAND_INS, WITHOUT_CLOUD, counted_rows, is_in_step
from .joining import raw_graphs
from .lists import LIST, SECOND_LIST, ListedTake, all_takes, read_list, read_rows, read_seconds

SPARSE_CLOUD = "take_point_clouds_sparse/{}/{:06d}.pcd"
SPARSE_POINTS = 5000
NEAR_M, MIN_NEAR_SHARE = 0.1, 0.7
SIMSTATION_PX = (1280, 720)
CLOCK_TOLERANCE_S = 1.5
NOT_READ = r"panoptic_seg_.*|dino_features_l|pose|.*_per_timepoint"


class Trial(NamedTuple):
    """Of one assumption on one take."""

    claim: str
    holds: bool
    detail: str = ""
    matters: bool = False
    """Whether results may be wrong if it does not hold."""


def _is_six_digits(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(r"[0-9]{6}", value) is not None


def _list_trials(rows: list[Any]) -> Iterator[Trial]:
    frames = [row[1].get(kind) for row in rows for kind in ("azure", "simstation", "trackercam")]
    are_strings = all(map(_is_six_digits, [*(row[0] for row in rows), *(own for own in frames if own is not None)]))
    yield Trial("timepoints and frame ids are six-digit strings", are_strings, "read as numbers")
    yield Trial(
        "records have `tracker` and `original_timestamp`",
        all({"tracker", "original_timestamp"} <= row[1].keys() for row in rows),
    )
    clock_s = [row[1].get("original_timestamp") for row in rows]
    if all(isinstance(time_s, int | float) for time_s in clock_s):
        drifts_s = [time_s - int(row[0]) for time_s, row in zip(clock_s, rows)]
        jumps = sum(abs(after - before) > CLOCK_TOLERANCE_S for before, after in pairwise(drifts_s))
        yield Trial("timepoints count the seconds of `original_timestamp`", not jumps, f"{jumps:,} steps", matters=True)


def _time_trials(take: ListedTake, root: Folder, manifest: Manifest) -> Iterator[Trial]:
    rows = counted_rows(take, manifest).values()
    seconds = read_seconds(root, take.name)
    astray = sum(not is_in_step(row, seconds) for row in rows)
    yield Trial("take_jsons names no other frame than the list", not astray, f"{astray:,} rows", matters=True)
    unnamed = sum(row.record.azure is None and seconds.get(row.second, row.record).azure is not None for row in rows)
    yield Trial("a row without a Kinect frame has none in take_jsons", not unnamed, f"{unnamed:,} rows; it is not used")
    if take.name in manifest.scans and not manifest.simulated:
        published = manifest.scans[take.name]
        detail = f"{len(rows):,} for {published:,}"
        yield Trial("there is a row for each published label", len(rows) == published, detail, matters=True)
    if second_list := take.folder.find(LIST.format(SECOND_LIST)):
        ours, theirs = ([row.second for row in read_rows(path)] for path in (take.list_file, second_list))
        unlike = [place for place, (own, other) in enumerate(zip(ours, theirs)) if own != other]
        claim = "the second, `_azure` list, which is not used, has its rows in the same places"
        yield Trial(claim, not unlike, f"rows {short_list(unlike, 2)}", matters=True)


def _cloud_trials(take: ListedTake, scans: list[Scan], root: Folder, manifest: Manifest) -> Iterator[Trial]:
    """The shipped clouds are not used. But one that lies on the fused cloud confirms the calibration and the depth."""
    from scipy.spatial import KDTree

    fused = [scan for scan in scans if scan.cloud]
    shipped = [(scan, root.find(SPARSE_CLOUD.format(take.name, int(scan.time_s)))) for scan in fused]
    found = [(scan, path) for scan, path in shipped if path]
    if not found:
        return
    lacking = len(fused) - len(found)
    yield Trial("sparse clouds exist for the seconds before a row too", not lacking, f"{lacking:,} lack one")
    scan, path = found[len(found) // 2]
    sparse_m = CloudFile(path, manifest.units_per_metre).read().points_m
    sparse_m = sparse_m[np.isfinite(sparse_m).all(axis=1)]
    is_alike = len(sparse_m) == SPARSE_POINTS and sparse_m[:, 1].min() > 0.05
    yield Trial(
        f"a sparse cloud has {SPARSE_POINTS:,} points and no floor", bool(is_alike), f"{len(sparse_m):,} points"
    )
    dense = scan.read_cloud()
    assert dense
    share = np.mean(KDTree(dense.points_m[::4]).query(sparse_m, distance_upper_bound=NEAR_M)[0] < NEAR_M)
    claim = "at 2 mm a unit, a sparse cloud lies on the one fused from the depth maps"
    yield Trial(claim, bool(share > MIN_NEAR_SHARE), f"{share:.0%} of its points", matters=True)


def _sensor_trials(take: ListedTake, scans: list[Scan], manifest: Manifest) -> Iterator[Trial]:
    rows = [scan for scan in scans if not scan.id.offset]
    stood_in = [scan for scan in rows if scan.reduced == BY_SIMSTATION]
    detail = f"{len(stood_in):,} of {len(rows):,} rows do"
    yield Trial(
        f"only takes {short_list(manifest.partial_takes)} lack Kinect frames",
        bool(stood_in) == (take.name in manifest.partial_takes),
        detail,
    )
    if stood_in:
        size_px = stood_in[0].photo_px(min(STAND_INS))
        yield Trial(
            "simstation pictures are {}x{}".format(*SIMSTATION_PX), size_px == SIMSTATION_PX, "{}x{}".format(*size_px)
        )
    unmasked = [view for view in STAND_INS if not any(view in scan.masks for scan in rows)]
    claim = "all takes but 009_TKA have masks for views 1, 4 and 5"
    yield Trial(claim, not unmasked or take.name == "009_TKA", f"none for {unmasked}", matters=True)


def _label_trials(take: ListedTake, scans: list[Scan], dataset: Dataset) -> Iterator[Trial]:
    folder = take.raw_labels()
    yield Trial("there are raw labels, as in the newer export", folder is not None)
    published = {scan.id: scan.graph for scan in scans if scan.graph}
    if folder and published and folder not in dataset.label_files:
        raw = raw_graphs(folder, published, dataset.manifest, Problems())
        unlike = [scan for scan, graph in published.items() if raw.get(scan) != graph]
        yield Trial("the raw labels convert to the published ones", not unlike, short_list(unlike, 2), matters=True)


def _trials(take: ListedTake, dataset: Dataset, root: Folder, problems: Problems) -> list[Trial]:
    scans, manifest = dataset.takes[take.name], dataset.manifest
    trials: list[Trial] = []
    for group in (
        _list_trials(read_list(take.list_file)),
        _time_trials(take, root, manifest),
        _cloud_trials(take, scans, root, manifest),
        _sensor_trials(take, scans, manifest),
        _label_trials(take, scans, dataset),
    ):
        try:
            trials.extend(group)
        except InputError as error:
            problems.warnings.append(f"Not every assumption could be tested: {str(error).splitlines()[0]}")
    return trials


def _counts(takes: list[ListedTake], dataset: Dataset) -> Iterator[str]:
    """What is said to occur, and does no harm."""
    found: dict[str, Counter[str]] = {}
    rows_of = dataset.numbered()
    for take in takes:
        records = [row.record for row in counted_rows(take, dataset.manifest).values()]
        frames = [record.azure for record in records if record.azure is not None]
        counts = {
            "Rows without a simstation frame": sum(record.simstation is None for record in records),
            "Rows that repeat a Kinect frame": len(frames) - len(set(frames)),
            "Rows without calibration or depth": sum(scan.reduced == WITHOUT_CLOUD for scan in rows_of[take.name]),
            "Rows without any picture": sum(scan.reduced == BLANK for scan in rows_of[take.name]),
        }
        for title, count in counts.items():
            found.setdefault(title, Counter())[take.name] = count
    for title, by_take in found.items():
        yield f"  {title}: {short_list(f'{count:,} in {name}' for name, count in (+by_take).items()) or 'none'}."
    folders = [Folder(dataset.root), *(take.folder for take in takes)]
    unread = sorted({name for folder in folders for name in folder.names() if re.fullmatch(NOT_READ, name)})
    yield f"  Not read: {short_list([*unread, 'frames that no list names'], 12)}."


def assumptions(dataset: Dataset, problems: Problems) -> Iterator[str]:
    root = Folder(dataset.root)
    takes = [take for take in all_takes(dataset.root) if take.name in dataset.takes]
    by_claim: dict[str, dict[str, Trial]] = {}
    for take in takes:
        for trial in _trials(take, dataset, root, problems):
            by_claim.setdefault(trial.claim, {})[take.name] = trial
    yield "What is assumed of the download:"
    for claim, trials in by_claim.items():
        failed = {name: trial for name, trial in trials.items() if not trial.holds}
        where = short_list(f"{name} ({trial.detail})" if trial.detail else name for name, trial in failed.items())
        yield f"  Differs in {where}: {claim}." if failed else f"  Holds ({len(trials)} tested): {claim}."
        if any(trial.matters for trial in failed.values()):
            problems.warnings.append(f"It is assumed that {claim}, but not so in {where}.")
    yield from _counts(takes, dataset)
