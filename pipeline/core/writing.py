"""Who may write to a folder, and which of its files may be replaced."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from .errors import InputError, short_list
from .files import PARTIAL, reading, write_json
from .progress import tell

NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)
"""The last is the kernel's own ENOTSUPP, which Lustre and GPFS pass on."""


class Busy(InputError):
    """Another command holds a folder, so the same request may succeed later."""


def can_write(path: Path) -> bool:
    return os.access(next(place for place in (path, *path.absolute().parents) if place.exists()), os.W_OK)


def require_writable(folder: Path, kind: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the {kind}.")
    if not can_write(folder):
        raise InputError(f"You may not write to {folder}. Name another folder for the {kind}.")


def own_folder_or(folder: Path, elsewhere: str) -> Path:
    """A run's own folder for an output, unless the user may only read it."""
    return folder if can_write(folder) else Path(elsewhere)


def _has_ended(holder: str) -> bool:
    process, _, host = holder.removeprefix("process ").partition(" on ")
    return host == socket.gethostname() and not Path("/proc", process).exists()


@contextmanager
def _claim(folder: Path) -> Iterator[None]:
    """Stands in for a lock. Unlike one, it outlives a job that is killed."""
    path = folder / ".claim"
    with suppress(FileNotFoundError):
        if _has_ended(path.read_text()):
            path.unlink()
    try:
        with path.open("x") as file:
            file.write(f"process {os.getpid()} on {socket.gethostname()}")
    except FileExistsError:
        raise Busy(
            f"{folder} was claimed by {path.read_text() or 'a process'}, and this file system has no locks to tell "
            f"whether that is still running. If it is not, remove {path}."
        ) from None
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    with (folder / ".lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            has_locks = True
        except BlockingIOError:
            raise Busy(f"Another tritemp command is writing {folder}. Wait for it to end.") from None
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            has_locks = False
        if has_locks:
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # A forked child may still have the file open.
        else:
            with _claim(folder):
                yield


def _marker(folder: Path, kind: str) -> Path:
    return folder / f".tritemp-{kind}"


@contextmanager
def lock_folder(folder: Path, kind: str, writes: Sequence[str] = ()) -> Iterator[None]:
    """Makes this command the only writer of a folder that is new, empty, or ours and of this kind.

    A command that lists what it `writes` may share any folder in which those names are free.
    """
    marker = _marker(folder, kind)
    require_writable(folder, kind)
    others = [folder / name for name in writes] or folder.glob("[!.]*")
    if not marker.exists() and (taken := next((path for path in others if path.exists()), None)):
        raise InputError(f"{folder} is not a tritemp {kind} folder, and holds {taken.name}. Name a new or empty one.")
    folder.mkdir(parents=True, exist_ok=True)
    with _lock(folder):
        if not marker.exists():
            marker.touch()
        for leftover in folder.glob(f"{PARTIAL}*"):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        yield


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _written_before(folder: Path, kind: str, writes: Sequence[str], precious: Sequence[str]) -> dict[str, list[str]]:
    """The checksums of the files that are ours."""
    marker = _marker(folder, kind)
    if not marker.stat().st_size:
        ours = [name for name in writes if name not in precious and (folder / name).exists()]
        return {name: [] for name in precious} | {name: [_checksum(folder / name)] for name in ours}
    with reading(marker, "list of files"):
        return dict(json.loads(marker.read_bytes()))


@contextmanager
def publishing(folder: Path, kind: str, writes: Sequence[str], precious: Sequence[str] = ()) -> Iterator[Path]:
    """Yields a folder to write these files in. They then take the place of all that was published here before.

    A file that the user has edited is never replaced or removed. The last of `writes` marks the set as whole.
    The first release kept no checksums. In its folders, the `precious` files count as edited, and no others do.
    """
    with lock_folder(folder, kind, writes):
        draft = folder / f"{PARTIAL}{uuid4().hex}"
        draft.mkdir()
        try:
            yield draft
            before = _written_before(folder, kind, writes, precious)
            now = {name: [_checksum(draft / name)] for name in writes}
            known = {name: before.get(name, []) + now.get(name, []) for name in before | now}
            edited = [
                name for name in known if (folder / name).exists() and _checksum(folder / name) not in known[name]
            ]
            if lost := [name for name in edited if name not in now or now[name][0] not in before.get(name, [])]:
                raise InputError(
                    f"{folder} holds {short_list(lost)}, which may have been edited by hand and would be lost. "
                    "Move that elsewhere, or name another --out."
                )
            write_json(_marker(folder, kind), known)
            for name in writes[-1], *(before.keys() - now.keys()):
                if name not in edited:
                    (folder / name).unlink(missing_ok=True)
            for name in writes:
                if name in edited:
                    tell(f"{folder / name} is left as you edited it.")
                else:
                    (draft / name).replace(folder / name)
            write_json(_marker(folder, kind), now)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
