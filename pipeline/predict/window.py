"""The network's side of a stream: the last few frames, which stay on its device."""

from torch import Tensor

from ...model.tensors import Moments
from ..compute.transfer import Download, map_tensors, upload
from ..compute.tuning import Function, Inputs, Path, Tuned
from .dense import DenseScene
from .inference import Frames, Inference, Scores, join_frames


def _measure(advance: Function, inputs: Inputs) -> dict[str, Tensor]:
    scores: Scores = advance(*inputs)[0]
    return scores.by_name()


class Window:
    def __init__(self, inference: Inference, paths: list[Path]) -> None:
        """The `paths` are tried on the first frame."""
        self.inference, self.tuned = inference, Tuned(self._advance)
        self.untried: list[Path] | None = paths
        self.past: Frames | None = None

    def reset(self) -> None:
        self.past = None

    def _advance(self, now: Moments, past: Frames | None) -> tuple[Scores, Frames]:
        """Before a take began, its first frame stands in."""
        frame = self.inference.encode(now)
        window = join_frames(*[frame] * self.inference.model.window) if past is None else join_frames(past, frame)
        return self.inference.score_frames(window), map_tensors(lambda tensor: tensor[:, 1:], window)

    def push(self, now: Moments) -> DenseScene:
        """`now` is one clip of one frame."""
        now = upload(now, self.inference.hardware.device)
        scores, self.past = self.tuned(now, self.past)
        if self.untried is not None:
            self.tuned.choose(self.untried, [(now, self.past)], _measure)
            self.inference.announce(self.tuned.describe())
            self.untried = None
        scene: DenseScene = Download(scores).wait().scenes()[0]
        return scene
