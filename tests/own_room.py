"""Small rooms in the plain layout, in which a frame's grey tells its number."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image
from support import cli, prepare

from tritemp.pipeline.cache.reader import Cache

HEADER = "subject,predicate,object,start_s,end_s\n"
SHEET = HEADER + "Nurse,Holding,Saw,1,3\nSurgeon,Sawing,Patient,2,5\n"


def grey(number, size_px=(64, 48)):
    return np.full((*size_px[::-1], 3), 4 * number % 256, np.uint8)


def number_of(frame):
    return round(frame.mean() / 4)


def write_video(path, ticks, rate=10, codec="libx264", size_px=(64, 48), draw=None, turns=0, pixel_aspect=None):
    """`ticks` is a number of frames, or the time of each in steps of 1 / `rate`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"crf": "4"} if codec.startswith("lib") else {"qmax": "2"}
    with av.open(f"file:{path}", "w") as container:
        options |= {"g": "16"} | ({"bf": "2"} if codec == "mpeg2video" else {})
        stream = container.add_stream(codec, rate=rate, options=options)
        stream.codec_context.width, stream.codec_context.height = size_px
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if turns:
            stream.set_display_rotation(90 * turns)
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        for tick in range(ticks) if isinstance(ticks, int) else ticks:
            frame = av.VideoFrame.from_ndarray(draw(tick) if draw else grey(tick, size_px))
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_frames(folder, names, size_px=(64, 48)):
    folder.mkdir(parents=True)
    for number, name in enumerate(names):
        Image.fromarray(grey(number, size_px)).save(folder / name)


def small_room(sheet=SHEET, takes=("day 1",)):
    """Six seconds of one camera."""
    room = Path("room").absolute()
    for take in takes:
        write_video(room / take / "cam1.mp4", 60)
        (room / take / "labels.csv").write_text(sheet)
    return room


def edit_manifest(room, old, new):
    text = (room / "manifest.toml").read_text()
    assert f"\n{old}" in text
    (room / "manifest.toml").write_text(text.replace(f"\n{old}", f"\n{new}"))


def prepared(room, *options, cache="cache"):
    cli(*prepare(room, *options, cache=cache))
    return Cache(Path(cache))


def shown(cache, view):
    return [number_of(cache.frame(scan, view)) for scan in cache.scans("train")]
