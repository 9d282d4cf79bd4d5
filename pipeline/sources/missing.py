"""`--allow-missing`: scans that lack a photo or their cloud are kept, with what their sensors last gave."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from ..core.errors import Problems, short_list
from ..core.outages import CLOUD, Sensor, bridged
from .clouds import CloudFile, DepthMaps, DepthView
from .dataset import Dataset
from .photos import PhotoSource, file_of, inspect_source
from .recording import Scan


def _exist(*sources: PhotoSource) -> bool:
    return all(file_of(source).exists() for source in sources)


class _Take:
    def __init__(self, scans: list[Scan], starts: list[bool], problems: Problems) -> None:
        self.scans, self.starts, self.problems = scans, starts, problems
        self.lacks: dict[int, set[Sensor]] = defaultdict(set)
        """By place."""

    def _bridge[Reading](
        self, sensor: Sensor, title: str, listed: list[Reading | None], is_there: Callable[[Reading], bool]
    ) -> list[Reading | None]:
        """A sensor that gave nothing in the whole take is left as it is, and so stays a fault."""
        found = [reading if reading and is_there(reading) else None for reading in listed]
        lacking = [at for at, scan in enumerate(self.scans) if not found[at] and (listed[at] or not scan.reduced)]
        if not lacking or not any(found):
            return listed
        stand_ins = list(bridged(found, self.starts))
        for at in lacking:
            self.lacks[at].add(sensor)
            found[at] = stand_ins[at]
        repeats = sum(found[at] is not None for at in lacking)
        self.problems.warnings.append(
            f"{len(lacking):,} of {len(found):,} scans lack {title}: {short_list(self.scans[at].id for at in lacking)}."
            f" {repeats:,} repeat the last one, and {len(lacking) - repeats:,} go without."
        )
        return found

    def _photos(self, view: int) -> list[PhotoSource | None]:
        return self._bridge(view, f"the photo of camera {view}", [scan.photos.get(view) for scan in self.scans], _exist)

    def _depth_views(self, listed: list[DepthView | None], example: Path) -> list[DepthView | None]:
        """One camera's. Once its last photo is too old, a depth map goes without colours."""
        title = f"a depth map with its photo, of the camera that has {example.name}"
        found = self._bridge(CLOUD, title, listed, lambda view: _exist(*DepthMaps((view,)).files()))
        grey = {
            at: own._replace(photo=None)
            for at, own in enumerate(listed)
            if own and not found[at] and own.depth.exists()
        }
        if grey:
            self.problems.warnings[-1] += f" Of those, {len(grey):,} keep their depth map, in grey."
        return [grey.get(at, view) for at, view in enumerate(found)]

    def _depth_maps(self) -> list[DepthMaps | None]:
        """Each camera's is bridged alone, so a cloud is lost only if all are."""
        by_scan = [
            {view.sensor: view for view in scan.cloud.views} if isinstance(scan.cloud, DepthMaps) else {}
            for scan in self.scans
        ]
        examples = {sensor: view.depth for views in reversed(by_scan) for sensor, view in views.items()}
        columns = [
            self._depth_views([views.get(sensor) for views in by_scan], example) for sensor, example in examples.items()
        ]
        return [DepthMaps(tuple(filter(None, views))) if any(views) else None for views in zip(*columns)]

    def _clouds(self) -> Sequence[CloudFile | DepthMaps | None]:
        clouds = [scan.cloud for scan in self.scans]
        if any(isinstance(cloud, DepthMaps) and cloud.views for cloud in clouds):
            return self._depth_maps()
        return self._bridge(CLOUD, "their cloud", clouds, lambda cloud: _exist(*cloud.files()))

    def with_stand_ins(self, views: Sequence[int]) -> list[Scan]:
        photos = {view: self._photos(view) for view in views}
        clouds = self._clouds()
        scans = list(self.scans)
        for at, lacks in self.lacks.items():
            own = {**scans[at].photos, **{view: photos[view][at] for view in views}}
            scans[at] = replace(
                scans[at],
                photos={view: photo for view, photo in own.items() if photo},
                cloud=clouds[at],
                instances=None if CLOUD in lacks else scans[at].instances,
                lacks=frozenset(lacks),
            )
        return scans


def with_stand_ins(dataset: Dataset, views: Sequence[int], problems: Problems) -> Dataset:
    timeline = dataset.timeline()
    takes = {
        take: _Take(scans, [timeline.stretch(scan.id) == scan.id for scan in scans], problems).with_stand_ins(views)
        for take, scans in dataset.takes.items()
    }
    return replace(dataset, takes=takes)


def about_missing(problems: Problems) -> str:
    """Advice, if it applies."""
    faults = tuple(f": the {kind} is missing." for kind in ("photo", "PCD", "depth map"))
    applies = any(error.endswith(faults) for error in problems.errors)
    return "If they were never recorded, --allow-missing keeps their scans." * applies


def require_photos(scans: Sequence[Scan], views: Sequence[int]) -> None:
    """For a command that reads nothing else of these scans."""
    problems = Problems()
    for scan, view in product(scans, views):
        if view in scan.photos:
            with problems.collect():
                inspect_source(scan.photos[view], None)
    problems.raise_errors(about_missing(problems))
