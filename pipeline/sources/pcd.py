"""PCD files. Open3D reads a cut one without complaint, aborts on PCL's padding, and drops an integer colour's red."""

import struct
from io import BytesIO
from itertools import accumulate
from typing import BinaryIO, NamedTuple

import lzf
import numpy as np

from ..core.arrays import Array

MAX_POINTS = 20_000_000
ENCODINGS = ("ascii", "binary", "binary_compressed")


class Field(NamedTuple):
    name: str
    type: str
    """As NumPy writes it."""
    values: int

    @property
    def size(self) -> int:
        return int(self.type[2:]) * self.values


class Header(NamedTuple):
    points: int
    encoding: str
    fields: list[Field]

    @property
    def point_bytes(self) -> int:
        return sum(field.size for field in self.fields)

    def wanted(self) -> list[int]:
        """The places of x, y, z and the packed colour among the fields."""
        names = [field.name for field in self.fields]
        wanted = ["x", "y", "z", "rgba" if "rgba" in names else "rgb"]
        if missing := [name for name in wanted if name not in names]:
            raise ValueError(f"it has no {missing[0]} field")
        if self.fields[names.index(wanted[-1])].size != 4:
            raise ValueError("its colour is not packed into four bytes")
        return [names.index(name) for name in wanted]


def read_header(file: BinaryIO) -> Header:
    entries = {}
    for _ in range(64):
        key, *values = file.readline(1024).decode("latin-1").split() or [""]
        entries[key] = values
        if key == "DATA":
            break
    encoding = "".join(entries["DATA"])
    points = int("".join(entries["POINTS"]))
    if encoding not in ENCODINGS:
        raise ValueError(f"its DATA is {encoding!r}, and not one of {', '.join(ENCODINGS)}")
    if not 0 < points <= MAX_POINTS:
        raise ValueError(f"it declares {points:,} points, and the limits are 1 and {MAX_POINTS:,}")
    names = entries["FIELDS"]
    described = names, entries["TYPE"], entries["SIZE"], entries.get("COUNT", ["1"] * len(names))
    if len(set(map(len, described))) > 1:
        raise ValueError("its FIELDS, TYPE, SIZE and COUNT differ in length")
    fields = [Field(name, f"<{kind.lower()}{size}", int(count)) for name, kind, size, count in zip(*described)]
    header = Header(points, encoding, fields)
    if odd := [fields[at] for at in header.wanted() if fields[at].type[1:] not in ("f4", "f8", "i2", "i4", "u2", "u4")]:
        raise ValueError(f"its field {odd[0].name} has an unknown TYPE or SIZE")
    return header


def require_whole(file: BinaryIO, header: Header, file_bytes: int) -> None:
    """Checks the length of what follows the header, and leaves the file where it was."""
    start = file.tell()
    needed = header.points * header.point_bytes
    if header.encoding == "ascii":
        body = file.read().strip()
        last_line = body[body.rfind(b"\n") + 1 :].split()
        whole = body.count(b"\n") + 1 >= header.points and len(last_line) == sum(f.values for f in header.fields)
    elif header.encoding == "binary_compressed":
        packed, unpacked = struct.unpack("<II", file.read(8).ljust(8, b"\xff"))
        whole = file_bytes - start >= packed + 8 and unpacked == needed
    else:
        whole = file_bytes - start >= needed
    if not whole:
        raise ValueError("it is cut short")
    file.seek(start)


def _colour_bits(values: Array) -> Array:
    """Text holds a packed colour as an integer, whatever its declared type, or as the float that has its bits."""
    if ((values == values.round()) & (abs(values) < 2**32)).all():
        return values.astype(np.int64).astype("<u4")
    return values.astype("<f4")


def _text_columns(file: BinaryIO, header: Header) -> list[Array]:
    starts = list(accumulate((field.values for field in header.fields), initial=0))
    table = np.loadtxt(BytesIO(file.read()), usecols=[starts[at] for at in header.wanted()], ndmin=2)
    if len(table) != header.points:
        raise ValueError(f"it declares {header.points:,} points, and holds {len(table):,}")
    *axes, colours = table.T
    if np.isnan(colours[np.isfinite(axes[0])]).any():
        raise ValueError("some colours were written as nan, and are lost. Save the cloud in a binary encoding")
    return [*axes, _colour_bits(np.nan_to_num(colours))]


def _decompress(file: BinaryIO) -> bytes:
    packed, unpacked = struct.unpack("<II", file.read(8))
    try:
        body: bytes | None = lzf.decompress(file.read(packed), unpacked)
    except ValueError:
        body = None
    if body is None or len(body) != unpacked:
        raise ValueError("its data is damaged")
    return body


def _binary_columns(file: BinaryIO, header: Header) -> list[Array]:
    """Plain, one point follows another. Compressed, one field follows another."""
    by_field = header.encoding == "binary_compressed"
    body = _decompress(file) if by_field else file.read()
    starts = list(accumulate((field.size for field in header.fields), initial=0))
    columns = []
    for at in header.wanted():
        field = header.fields[at]
        offset, stride = (starts[at] * header.points, field.size) if by_field else (starts[at], header.point_bytes)
        columns.append(np.ndarray(header.points, field.type, body, offset, (stride,)))
    return columns


def read_points(file: BinaryIO, header: Header) -> tuple[Array, Array]:
    """Positions [N, 3] in the file's unit, and uint8 RGB [N, 3]."""
    *axes, packed = (_text_columns if header.encoding == "ascii" else _binary_columns)(file, header)
    bgra = np.ascontiguousarray(packed).view(np.uint8).reshape(-1, 4)
    return np.column_stack(axes), np.column_stack([bgra[:, channel] for channel in (2, 1, 0)])
