"""Turns a stream's photos and clouds into the network's input, through the code that `prepare` runs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..cache.clips import ScanArrays
from ..core.arrays import Array, Cloud, Neighbourhoods
from ..core.cameras import Camera
from ..core.errors import warn
from ..core.jpeg import decode_jpeg
from ..core.room import GEOMETRY_TESTS
from ..runs.saved import SavedModel
from ..sources.geometry import Finding, photo_findings, room_findings, thinned
from ..sources.recording import BLANK_PX
from ..transforms.frames import Placement, blank_photo, encode_frame, require_aspect
from ..transforms.points import project_anchors, voxelise, without_cloud
from .stream_input import Photo, as_picture, refusing, size_of

TESTED_POINTS = 5000


class Frame(NamedTuple):
    rgb: Array
    placement: Placement


class ScanPreparer:
    """The work that needs no memory of the past, and so can run ahead on other threads."""

    def __init__(self, model: SavedModel, skipped: Collection[str], room_size_m: float | None) -> None:
        self.model = model
        self.settings = model.config.prepare
        self.reads_clouds = model.config.model.point_temp.enabled
        self.skipped = skipped
        self.room_size_m = room_size_m
        self._doubts: set[tuple[str, str]] = set()

    def _require_usual_way_up(self, size_px: tuple[int, int], view: int) -> None:
        """A photo of another shape is put between bars. One that lies on its side would be misread."""
        ways = {width >= height for width, height in self.model.record.source_px.get(view, ())}
        if ways and (size_px[0] >= size_px[1]) not in ways:
            was = "wide" if True in ways else "tall"
            self.test(
                [Finding("cameras", "it is {}x{}, but the model was trained on {} photos.".format(*size_px, was))]
            )

    def frame(self, photo: Photo, view: int, camera: Camera | None) -> Frame:
        """For one of the model's views."""
        frames = self.settings.frames
        with refusing(f"the photo of view {view}"):
            size_px = camera.size_px if camera else size_of(photo)
            placement = Placement.of(size_px, frames)
            rgb = as_picture(photo, camera, placement.photo)
            if not camera:
                require_aspect(rgb, frames, size_px)
                self._require_usual_way_up(size_px, view)
        jpeg = encode_frame(rgb, placement, frames.jpeg_quality)  # The model was trained on the cache's JPEGs.
        return Frame(decode_jpeg(jpeg), placement)

    def blank_frame(self, camera: Camera | None) -> Frame:
        placement = Placement.of(camera.size_px if camera else BLANK_PX, self.settings.frames)
        jpeg = encode_frame(blank_photo(placement), placement, self.settings.frames.jpeg_quality)
        return Frame(decode_jpeg(jpeg), placement)

    def voxels(self, cloud: Cloud | None) -> Cloud | None:
        return voxelise(cloud, self.settings.points.voxel_m) if cloud and self.reads_clouds else None

    def test(self, findings: Iterable[Finding]) -> None:
        """The tests of `tritemp check`. They do not run at all if every one is skipped."""
        for finding in findings if len(self.skipped) < len(GEOMETRY_TESTS) else ():
            if finding.test in self.skipped:
                continue
            if finding.gross:
                raise ValueError(
                    f"{finding.detail} If you know better, pass trust_geometry=[{finding.test!r}] to the Predictor"
                )
            if (finding.test, finding.topic) not in self._doubts:
                warn(finding.detail)
            self._doubts.add((finding.test, finding.topic))

    def tested_sample(self, cloud: Cloud) -> Cloud:
        sample = thinned(cloud, TESTED_POINTS)
        if not len(sample.points_m):
            raise ValueError("the cloud has next to no finite points")
        self.test(room_findings(sample.points_m, "Are the points in metres?", self.room_size_m))
        return sample

    def test_frames(self, frames: Mapping[int, Frame], sample: Cloud, cameras: Mapping[int, Camera]) -> None:
        photos = {view: frame.rgb[frame.placement.region] for view, frame in frames.items() if view in cameras}
        self.test(photo_findings(sample, photos, cameras))

    def arrays(
        self, frames: Sequence[Frame], points: Neighbourhoods | None, cameras: Sequence[Camera | None]
    ) -> ScanArrays:
        """As the cache would give them."""
        views = [frame.rgb for frame in frames]
        if not self.reads_clouds:
            return ScanArrays.without_points(views)
        if points is None:
            points, cameras = without_cloud(self.settings.points), [None] * len(frames)
        pixels = [
            frame.placement.pixels_in_frame(project_anchors(points.anchors_m, camera))
            for frame, camera in zip(frames, cameras, strict=True)
        ]
        return ScanArrays(views, points, np.stack(pixels))
