"""Frames come out by their time, whatever the container, and each is decoded about once."""

import random
from fractions import Fraction

import av
import numpy as np
import pytest
from own_room import grey, number_of, write_video

from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.sources.video import keeping_videos_open, open_video, read_frame

KINDS = [
    ("mp4", "libx264"),
    ("MOV", "libx265"),
    ("mkv", "libx264"),
    ("ts", "libx264"),
    ("avi", "libx264"),
    ("avi", "mpeg4"),
    ("avi", "mjpeg"),
    ("mpg", "mpeg2video"),
    ("webm", "libvpx-vp9"),
]


@pytest.mark.parametrize(("suffix", "codec"), KINDS)
def test_any_frame_is_found_in_any_order(tmp_path, suffix, codec):
    video = open_video(write_video(tmp_path / f"a b:c.{suffix}", 60, codec=codec))
    assert video.times_s == pytest.approx(np.arange(60) / 10, abs=1e-3)
    for order in range(60), range(0, 60, 7), random.Random(0).choices(range(60), k=30):
        with keeping_videos_open():
            assert [number_of(read_frame(video.frame(number))) for number in order] == list(order)


def test_a_variable_rate_keeps_its_times(tmp_path):
    ticks = [0, 1, 2, 9, 10, 30, 31, 32, 33, 50]
    video = open_video(write_video(tmp_path / "v.mp4", ticks))
    assert video.times_s == pytest.approx(np.array(ticks) / 10)
    assert [number_of(read_frame(video.frame(number))) for number in range(10)] == ticks


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotation_tag_turns_the_frame(tmp_path, turns):
    stored = grey(0)
    stored[:16, :16] = 255
    video = open_video(write_video(tmp_path / "v.mp4", 3, draw=lambda _: stored, turns=turns))
    shown = np.rot90(stored, turns)
    assert video.size_px == shown.shape[1::-1]
    assert np.abs(read_frame(video.frame(1)).astype(int) - shown).mean() < 3


def test_wide_pixels_widen_the_frame(tmp_path):
    video = open_video(write_video(tmp_path / "v.mp4", 3, pixel_aspect=Fraction(3, 2)))
    assert read_frame(video.frame(0)).shape == (48, 96, 3)


def test_a_clip_that_was_cut_without_encoding_starts_where_a_player_does(tmp_path):
    with av.open(write_video(tmp_path / "whole.mp4", 40)) as whole, av.open(tmp_path / "cut.mp4", "w") as cut:
        source = whole.streams.video[0]
        stream = cut.add_stream_from_template(source)
        shift = int(0.5 / source.time_base)
        for packet in whole.demux(source):
            if packet.dts is not None:
                packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
                cut.mux(packet)
    video = open_video(tmp_path / "cut.mp4")
    assert [number_of(read_frame(video.frame(number))) for number in (0, 1, 34)] == [5, 6, 39]


@pytest.mark.parametrize("keep", [0, 40, 900])
def test_a_file_that_is_cut_short_is_named(tmp_path, keep):
    path = write_video(tmp_path / "v.mp4", 60)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"v\.mp4"):
        open_video(path)
