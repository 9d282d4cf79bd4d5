"""The network's side of a stream: the last few frames, which stay on its device."""

from torch import Tensor

from ...model.tensors import Clips
from ..core.compute.transfer import Download, map_tensors, upload
from ..core.compute.tuning import Arguments, ExecutionPath, Function, Tuned
from .dense import DenseScan
from .inference import EncodedClips, Inference, WindowScores, join_frames


def _measure(advance: Function, inputs: Arguments) -> dict[str, Tensor]:
    scores: WindowScores = advance(*inputs)[0]
    return scores.by_name()


class Window:
    def __init__(self, inference: Inference, paths: list[ExecutionPath]) -> None:
        """The `paths` are tried on the first frame."""
        self.inference = inference
        self.tuned = Tuned(self._advance)
        self.untried: list[ExecutionPath] | None = paths
        self.past: EncodedClips | None = None

    def reset(self) -> None:
        self.past = None

    def _advance(self, now: Clips, past: EncodedClips | None) -> tuple[WindowScores, EncodedClips]:
        """Before a take began, its first frame stands in."""
        frame = self.inference.encode(now)
        window = join_frames(*[frame] * self.inference.model.window) if past is None else join_frames(past, frame)
        return self.inference.score_frames(window), map_tensors(lambda tensor: tensor[:, 1:], window)

    def push(self, now: Clips) -> DenseScan:
        """`now` is one clip of one frame."""
        now = upload(now, self.inference.hardware.device)
        scores, self.past = self.tuned(now, self.past)
        if self.untried is not None:
            self.tuned.choose(self.untried, [(now, self.past)], _measure)
            self.inference.announce(self.tuned.describe())
            self.untried = None
        scan: DenseScan = Download(scores).wait().scans()[0]
        return scan
