"""Reading users' files within limits, and writing ours so that a kill loses nothing."""

import hashlib
import json
import os
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import ValidationError

from .errors import InputError

MANIFESTS = Path(__file__).parents[2] / "data_manifests"
DEFAULT_CACHE = Path("cache")
MAX_FILE_BYTES = 512 * 2**20
MAX_TEXT_BYTES = 128 * 2**20
PARTIAL = ".partial-"


@contextmanager
def reading(path: Path, kind: str, max_bytes: int = MAX_FILE_BYTES) -> Iterator[None]:
    """Refuses a missing, empty or huge file, and names the file in any error from parsing it."""
    try:
        size = path.stat().st_size
        if not 0 < size <= max_bytes:
            raise ValueError(f"it is larger than the limit of {max_bytes >> 20} MiB" if size else "it is empty")
        yield
    except FileNotFoundError:
        if not path.parent.exists():  # The same words for each of its files, so that they are said once.
            raise InputError(f"{path.parent}: the folder is missing. Restore it, or correct the path.") from None
        raise InputError(f"{path}: the {kind} is missing.") from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "top level"
        raise InputError(f"{path}: not a valid {kind}: {where}: {fault['msg']}.") from None
    except KeyError as error:
        raise InputError(f"{path}: not a valid {kind}: it lacks {error}.") from None
    except (OSError, ValueError, EOFError, RecursionError) as error:
        raise InputError(f"{path}: cannot read the {kind}: {str(error).rstrip('.')}.") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} occurs twice")
    return mapping


def read_json(path: Path, kind: str) -> Any:
    with reading(path, kind, MAX_TEXT_BYTES):
        return json.loads(path.read_bytes(), object_pairs_hook=_unique_keys)


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    with reading(path, f"{kind} (TOML, in UTF-8)", MAX_TEXT_BYTES):
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to. It becomes `path` only once it is whole and on disk."""
    partial = path.with_name(f"{PARTIAL}{uuid4().hex[:8]}-{path.name}")
    try:
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        if partial.stat().st_mode != mode:  # safetensors ignores the umask.
            partial.chmod(mode)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def digest(*values: Any) -> str:
    """A short hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def require_format(found: object, newest: int, path: Path) -> None:
    if found not in range(1, newest + 1):
        raise InputError(f"{path} has format version {found}, and this tritemp reads up to {newest}. Upgrade tritemp.")
