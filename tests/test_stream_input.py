"""`Predictor.push` reads a pushed rightly, or says why it cannot."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

import tritemp
from tritemp.pipeline.core.errors import InputError, Problems
from tritemp.pipeline.sources.dataset import open_dataset


@pytest.fixture(scope="module")
def scan(data):
    return open_dataset(data, Problems()).takes[2][9]


@pytest.fixture(scope="module")
def loaded(run, scan):
    return tritemp.Predictor(run, scan.cameras)


@pytest.fixture
def predictor(loaded):
    loaded.reset()
    return loaded


@pytest.fixture
def pushed(scan):
    points_m, colours = scan.cloud.read()
    photos = {view: np.asarray(Image.open(path)) for view, path in scan.photos.items()}
    return {"photos": photos, "points_m": points_m, "colours": colours}


def each(change):
    return lambda pushed: {"photos": {view: change(photo) for view, photo in pushed["photos"].items()}}


def encoded(rgb, form="JPEG", orientation=1):
    exif, content = Image.Exif(), BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(rgb).save(content, form, exif=exif, quality=100, subsampling=0)
    return content.getvalue()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda m: {"points_m": m["points_m"] * 1000}, "in metres|floor"),
        (lambda m: {"points_m": m["points_m"][:, [0, 2, 1]]}, "upward axis"),
        (lambda m: {"photos": {1: m["photos"][6], 6: m["photos"][1]}}, "agree with camera 6's calibration"),
        (each(lambda rgb: rgb[..., ::-1]), "BGR"),
        (lambda m: {"colours": m["colours"][:, ::-1]}, "BGR"),
        (lambda m: {"points_m": m["points_m"] * [-1, 1, 1]}, "x the other way"),
        (lambda m: {"points_m": m["points_m"] / 2}, "twice its size"),
        (each(lambda rgb: rgb[::-1, ::-1]), "upside down"),
        (each(lambda rgb: rgb[:108]), "192x108, but its camera"),
        (each(np.rot90), "144x192, but its camera"),
        (each(lambda rgb: encoded(rgb[:108])), "192x108, but its camera"),
        (each(lambda rgb: rgb[:0]), "192x0"),
        (each(lambda _: None), "no photo for"),
        (each(lambda _: b""), "not a JPEG"),
        (lambda _: {"photos": None}, "has no photo"),
        (lambda _: {"points_m": None, "colours": None}, "needs points"),
        (lambda m: {"points_m": m["points_m"][:0], "colours": m["colours"][:0]}, "needs points"),
        (lambda m: {"points_m": m["points_m"] * np.nan}, "finite"),
        (lambda _: {"time_s": 1.8e12}, "seconds"),
        (lambda _: {"time_s": "noon"}, "seconds"),
        (lambda _: {"time_s": np.timedelta64(3, "s")}, "seconds"),
    ],
)
def test_a_scan_that_would_be_misread_is_refused(predictor, pushed, fault, cause):
    with pytest.raises(InputError, match=cause):
        predictor.push(**pushed | fault(pushed))


@pytest.mark.parametrize(
    "form",
    [
        Image.fromarray,
        lambda rgb: Image.fromarray(rgb).convert("RGBA"),
        lambda rgb: encoded(rgb, "PNG"),
        lambda rgb: encoded(np.rot90(rgb), "PNG", 6),
        lambda rgb: Image.open(BytesIO(encoded(np.rot90(rgb, 2), "PNG", 3))),
    ],
)
def test_every_form_of_a_photo_gives_the_same_graph(predictor, pushed, form):
    expected = predictor.push(**pushed)
    predictor.reset()
    assert predictor.push(**pushed | each(form)(pushed)) == expected


@pytest.mark.parametrize(
    ("times_s", "cause"),
    [
        ([0, 1000], "milliseconds"),
        (np.arange(13) * 1.4, "1.4 s apart"),
        ([0, 0.2], "every 1 s"),
        ([0, 3, 6, 9], "too far apart"),
    ],
)
def test_scans_at_another_rate_are_refused_until_the_rate_is_right(predictor, pushed, times_s, cause):
    for time_s in times_s[:-1]:
        predictor.push(**pushed, time_s=time_s)
    with pytest.raises(InputError, match=cause):
        predictor.push(**pushed, time_s=times_s[-1])
    assert predictor.push(**pushed, time_s=-1).entities


@pytest.mark.parametrize("cameras", [None, {1: {"value0": {}}, 6: {}}, ["camera01.json"]])
def test_a_stream_needs_its_calibration_files(run, cameras):
    with pytest.raises(InputError, match="calibration"):
        tritemp.Predictor(run, cameras)
