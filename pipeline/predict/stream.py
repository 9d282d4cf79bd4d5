"""Scene graphs from raw photos and clouds, one moment at a time, through the code that `prepare` runs."""

from collections import deque
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from ...model.network import Parts
from ...model.tensors import Moments
from ..cache.clips import Moment, stack
from ..errors import InputError
from ..graphs import SceneGraph
from ..hardware import compile_in_place
from ..prepare.frames import encode_frame, frame_size
from ..prepare.points import AnchorTracker, project_anchors, voxelise
from ..sources.cameras import Array, Camera, read_camera
from ..sources.clouds import Cloud
from ..sources.images import decode_photo, read_photo
from .decoding import Decoder
from .dense import DenseScene
from .inference import encoded, infer
from .saved import SavedModel

Photo = Array | bytes | Path | str
MAX_GAP_S = 1.5


class Predictor:
    """Holds the last few moments and nothing else, so its memory is constant. Each frame is encoded once."""

    def __init__(
        self,
        model: str | Path | SavedModel,
        cameras: Mapping[int, Camera | Path | str] | None = None,
        parts: Parts | None = None,
        compile: bool = False,
    ) -> None:
        """`model` is a run or an exported folder. `cameras` are calibration files by view; else the rig.

        With `compile`, the first moment waits for `torch.compile`, and a GPU replays the rest as CUDA graphs.
        """
        self.saved = model if isinstance(model, SavedModel) else SavedModel(Path(model), parts=parts)
        self.settings, self.views = self.saved.config.prepare, self.saved.config.model.views
        given = self.saved.manifest.rig if cameras is None else cameras
        self._require_views(given, "calibration")
        self.cameras = {v: c if isinstance(c := given[v], Camera) else read_camera(Path(c)) for v in self.views}
        self.network = self.saved.network
        self.reset()  # First, since fitting the decoding may run the network on clips of other lengths.
        for module in (self.network.backbone, self.network) if compile else ():
            compile_in_place(module, replay=True)

    def _require_views(self, given: Mapping[int, object], what: str) -> None:
        if missing := [view for view in self.views if view not in given]:
            raise InputError(f"The model reads views {list(self.views)}, and has no {what} for {missing}.")

    def reset(self) -> None:
        """Forgets the past. The next moment is treated as the first of a take."""
        self._window: deque[Moments] = deque(maxlen=self.network.window)
        self._tracker = AnchorTracker(self.settings.points)
        self._decoder = Decoder(self.saved.decoding, self.saved.manifest)
        self._time_s: float | None = None

    def _frame(self, photo: Photo, view: int) -> Array:
        size = frame_size(self.settings.frames.short_side)
        if isinstance(photo, Path | str):
            photo = read_photo(Path(photo), self.cameras[view], size)
        elif isinstance(photo, bytes):
            photo = decode_photo(photo, size)
        if photo.dtype != np.uint8 or photo.shape[2:] != (3,):
            raise ValueError(f"view {view} must be uint8 RGB [height, width, 3], not {photo.dtype} {photo.shape}")
        return decode_photo(encode_frame(photo, self.settings.frames))  # The model was trained on the cache's JPEGs.

    def prepare(self, photos: Mapping[int, Photo], cloud: Cloud) -> tuple[Array, Cloud]:
        """The work that needs no memory of the past, and so can run ahead on other threads."""
        self._require_views(photos, "photo")
        points_m, colours = cloud
        try:
            if points_m.shape[1:] != (3,) or colours.shape != points_m.shape or colours.dtype != np.uint8:
                raise ValueError("the cloud needs points [N, 3] in metres and uint8 colours [N, 3]")
            frames = np.stack([self._frame(photos[view], view) for view in self.views])
            return frames, voxelise(cloud, self.settings.points.voxel_m)
        except ValueError as error:
            raise InputError(f"Cannot use this moment: {error}.") from None

    def locate(self, frames: Array, voxels: Cloud) -> Moment:
        """Adds the anchors, their neighbours in the last few clouds and their pixels, as the cache would hold them."""
        points = self._tracker.push(voxels)
        pixels = np.stack([project_anchors(points.anchors_m, self.cameras[view]) for view in self.views])
        return Moment(list(frames), *points, pixels)

    def score(self, moment: Moment) -> DenseScene:
        """Moves the window on by one moment. The window stays on the network's device."""
        now = encoded(self.network.backbone, stack([[moment]]))
        self._window.extend([now] * (1 if self._window else self.network.window))
        return infer(self.network, Moments(*(torch.cat(field, dim=1) for field in zip(*self._window))))[0]

    def push(
        self, photos: Mapping[int, Photo], points_m: Array, colours: Array, time_s: float | None = None
    ) -> SceneGraph:
        """This moment's scene graph. Push one moment a second.

        If `time_s` shows a dropped moment or goes backwards, the past is forgotten first, as by `reset`.
        A moment that is refused leaves the predictor as it was.
        """
        prepared = self.prepare(photos, Cloud(np.asarray(points_m, np.float32), np.asarray(colours)))
        if time_s is not None and self._time_s is not None and not 0 < time_s - self._time_s <= MAX_GAP_S:
            self.reset()
        self._time_s = time_s
        return self._decoder.push(self.score(self.locate(*prepared))).graph
