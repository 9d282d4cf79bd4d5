"""A block: one Zarr group with a row for each scan, which appears whole or not at all."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import numpy as np
import zarr
from pydantic import BaseModel
from zarr.codecs import BloscCodec, Crc32cCodec

from ..core.arrays import Array
from ..core.errors import InputError, command
from ..core.files import PARTIAL, write_json
from .stages import Stage

METADATA = "zarr.json"
SMALL_BYTES = 2**16
"""An array up to this size is one chunk: Zarr takes longer over each chunk than over so many bytes."""
Columns = Mapping[str, Sequence[Array]]
"""For each array, a value for each row. Values may differ in their last dimension."""


class Record(BaseModel):
    fingerprint: str
    """Of the settings and inputs that the block was made from."""
    content: str
    """A hash of its values."""
    files: dict[str, int]
    """The size of each file. Zarr would read a missing one as zeros."""
    lengths: dict[str, list[int]]
    """Each row's true length, for arrays that are padded."""
    notes: dict[str, Any] = {}


def write_group(path: Path, attributes: Mapping[str, Any]) -> None:
    """Replaces a Zarr group's metadata in one step."""
    path.mkdir(parents=True, exist_ok=True)
    write_json(path / METADATA, {"zarr_format": 3, "node_type": "group", "attributes": attributes}, indent=None)


def read_group(path: Path) -> Any:
    return json.loads((path / METADATA).read_bytes())["attributes"]


def _write_array(path: Path, rows: Sequence[Array]) -> Array:
    table = np.zeros((len(rows), *rows[0].shape[:-1], max(1, *(row.shape[-1] for row in rows))), rows[0].dtype)
    for padded, row in zip(table, rows):
        padded[..., : row.shape[-1]] = row
    shuffle: Literal["shuffle", "noshuffle"] = "shuffle" if table.itemsize > 1 else "noshuffle"
    zarr.create_array(
        path,
        shape=table.shape,
        dtype=table.dtype,
        chunks=table.shape if table.nbytes <= SMALL_BYTES else (1, *table.shape[1:]),
        shards=table.shape,
        compressors=[BloscCodec(cname="zstd", clevel=1, shuffle=shuffle), Crc32cCodec()],
        config={"write_empty_chunks": True},
    )[:] = table
    return table


def write_block(path: Path, columns: Columns, fingerprint: str, notes: Mapping[str, Any] | None = None) -> None:
    partial = path.with_name(f"{PARTIAL}{uuid4().hex}")
    content = hashlib.sha256()
    try:
        for name, rows in sorted(columns.items()):
            content.update(_write_array(partial / name, rows).data)
        lengths = {name: [row.shape[-1] for row in rows] for name, rows in columns.items()}
        record = Record(
            fingerprint=fingerprint,
            content=content.hexdigest()[:16],
            files={f.relative_to(partial).as_posix(): f.stat().st_size for f in partial.rglob("*") if f.is_file()},
            lengths={name: own for name, own in lengths.items() if min(own) < max(1, *own)},
            notes=dict(notes or {}),
        )
        if len(record.files) != 2 * len(columns):  # Each array has its metadata and one shard.
            raise InputError(f"Files vanished while {path} was being written. Run the command again.")
        write_group(partial, record.model_dump())
        discard(path)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def discard(path: Path) -> None:
    """Removes a block in one step, so that a kill cannot leave part of it under its name."""
    if path.exists():
        shutil.rmtree(path.rename(path.with_name(f"{PARTIAL}{uuid4().hex}")))


class Block:
    def __init__(self, cache: Path, name: str) -> None:
        """`name` is its path within the cache."""
        self.cache = cache
        self.path = cache / name
        self._arrays: dict[str, Any] = {}

    @cached_property
    def record(self) -> Record | None:
        """None unless the block is there with all of its files."""
        try:
            record = Record.model_validate(read_group(self.path))
            whole = all((self.path / name).stat().st_size == size for name, size in record.files.items())
        except (OSError, ValueError, KeyError):
            return None
        return record if whole else None

    def matches(self, fingerprint: str) -> bool:
        return self.record is not None and self.record.fingerprint == fingerprint

    def has(self, name: str) -> bool:
        return self.record is not None and f"{name}/{METADATA}" in self.record.files

    def _damaged(self, cause: object) -> InputError:
        cure = command("check", "--cache", self.cache, "--discard-damaged")
        return InputError(f"{self.path} is damaged ({cause}). Run {cure}.")

    def table(self, name: str, rows: slice = slice(None)) -> Array:
        """Rows of an array as they are stored, with any padding."""
        if self.record is None:
            raise self._damaged("files are missing or cut")
        try:
            if name not in self._arrays:
                self._arrays[name] = zarr.open_array(self.path / name, mode="r")
            return np.asarray(self._arrays[name][rows])
        except (ValueError, RuntimeError, KeyError, TypeError, OSError) as error:
            raise self._damaged(f"{name}: {type(error).__name__}, {str(error).partition('.')[0]}") from None
        finally:
            self._require_unchanged(self.record)

    def _require_unchanged(self, record: Record) -> None:
        """Readers hold no lock, so that text and features can be added beside a run. `prepare` may replace a block."""
        with suppress(OSError, ValueError, KeyError):
            if read_group(self.path)["content"] == record.content:
                return
        raise InputError(f"{self.path} changed while it was in use. Give `prepare` another --cache for new settings.")

    def rows(self, name: str, rows: Sequence[int]) -> list[Array]:
        """Ascending rows without their padding, in one read: Zarr's cost is mostly per call."""
        table = self.table(name, slice(rows[0], rows[-1] + 1))
        lengths = self.record.lengths.get(name) if self.record else None
        return [table[row - rows[0]][..., : lengths[row] if lengths else None] for row in rows]

    def verify(self) -> None:
        """Reads everything, which tests each chunk's checksum, and compares the values with those written."""
        if self.record is None:
            raise self._damaged("files are missing or cut")
        content = hashlib.sha256()
        for name in sorted({file.partition("/")[0] for file in self.record.files}):
            content.update(np.ascontiguousarray(self.table(name)).data)
        if content.hexdigest()[:16] != self.record.content:
            raise self._damaged("its values are not those that were written")


def block_in(cache: Path, stage: Stage, name: str) -> Block:
    return Block(cache, f"{stage.folder}/{name}")
