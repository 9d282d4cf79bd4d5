"""Blocks that one worker builds in a row, so that a video with few keyframes is still decoded about once."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..cache.stages import POINTS
from ..sources.video import keeping_videos_open
from .worker import BlockTask, build_block

MAX_REPEATED_SHARE = 0.1


@dataclass(frozen=True, repr=False)
class Chain:
    tasks: list[BlockTask]

    def __repr__(self) -> str:
        return f"scans {self.tasks[0].plan.scans[0].id} to {self.tasks[-1].plan.scans[-1].id}"


def _is_worth_a_new_start(chain: Chain, task: BlockTask) -> bool:
    """Whether that would decode few frames again, next to those that the chain has covered."""
    starts = {frame.path: frame.number for frame in chain.tasks[0].plan.scans[0].video_frames()}
    ends = {frame.path: frame.number for frame in chain.tasks[-1].plan.scans[-1].video_frames()}
    first = (task.plan.lead_in if POINTS in task.stages else []) + task.plan.scans
    return all(
        ends[frame.path] - frame.keyframe <= MAX_REPEATED_SHARE * (ends[frame.path] - starts[frame.path])
        for frame in first[0].video_frames()
        if frame.path in ends
    )


def chained(tasks: Sequence[BlockTask]) -> list[Chain]:
    chains: list[Chain] = []
    for task in tasks:
        if not chains or _is_worth_a_new_start(chains[-1], task):
            chains.append(Chain([]))
        chains[-1].tasks.append(task)
    return chains


def build_chain(chain: Chain) -> list[str]:
    """Returns the faults in its files."""
    with keeping_videos_open():
        return [fault for task in chain.tasks for fault in build_block(task)]
