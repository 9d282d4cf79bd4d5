"""The video table of docs/speed.md: `prepare` on one core, against decoding every frame."""

import os
import time
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from commands import measure
from scipy.ndimage import gaussian_filter

SIZE_PX = (1280, 720)
RATE = 30
CLIP_S = 20
CASES = ((6, 30), (6, 250), (60, 250))
"""Minutes, and the frames from one keyframe to the next."""


def write_clip(path: Path, keyframes: int) -> None:
    """A texture that drifts, with a sensor's noise."""
    rng = np.random.default_rng(0)
    width, height = SIZE_PX
    texture = gaussian_filter(rng.normal(size=(height, width, 3)), (6, 6, 0))
    picture = (128 + 40 * texture / texture.std()).clip(0, 245).astype(np.uint8)
    noises = rng.integers(0, 8, (7, height, width, 1), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=RATE, options={"preset": "veryfast", "g": str(keyframes)})
        stream.codec_context.width, stream.codec_context.height = SIZE_PX
        for number in range(CLIP_S * RATE):
            rgb = np.roll(picture, number, axis=1) + noises[number % len(noises)]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb)))
        container.mux(stream.encode())


def repeat(clip: Path, path: Path, minutes: int) -> None:
    with av.open(path, "w") as container:
        for turn in range(minutes * 60 // CLIP_S):
            with av.open(clip) as source:
                if not turn:
                    stream = container.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(video=0):
                    if packet.pts is not None and packet.dts is not None:
                        shift = int(Fraction(turn * CLIP_S) / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        container.mux(packet)


def decoding_s(path: Path) -> float:
    start = time.perf_counter()
    with av.open(path) as container:
        for _ in container.decode(video=0):
            pass
    return time.perf_counter() - start


def row(clip: Path, minutes: int) -> str:
    with TemporaryDirectory() as temporary:
        take = Path(temporary, "room", "take")
        take.mkdir(parents=True)
        repeat(clip, take / "cam1.mp4", minutes)
        (take / "labels.csv").write_text(f"subject,predicate,object,start_s,end_s\na,b,c,0,{60 * minutes}\n")
        measure(["init", "room"], Path(temporary))
        seconds, memory = measure(["prepare", "--data", "room", "--config", "demo", "--workers", "1"], Path(temporary))
        return f"{decoding_s(take / 'cam1.mp4'):.1f} s | {seconds:.1f} s | {memory:,.0f} MiB"


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print("| Video | Decoding every frame | `prepare` | Its memory |\n|---|---|---|---|")
    with TemporaryDirectory() as clips:
        for minutes, keyframes in CASES:
            clip = Path(clips, f"{keyframes}.mp4")
            if not clip.exists():
                write_clip(clip, keyframes)
            print(f"| {minutes} minutes, a keyframe in {keyframes} | {row(clip, minutes)} |", flush=True)
