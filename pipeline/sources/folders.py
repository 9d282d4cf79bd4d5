"""Finds files whatever the letter case of their names, as the machines that recorded them often do."""

from pathlib import Path

from ..core.errors import InputError

SUFFIXES = {"jpg": ("jpg", "jpeg", "png"), "png": ("png",), "tiff": ("tiff", "tif")}


class Folder:
    """Each folder is listed once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._names: dict[str, list[str]] = {}
        self._children: dict[str, Folder] = {}
        for name in sorted(entry.name for entry in path.iterdir()) if path.is_dir() else ():
            self._names.setdefault(name.lower(), []).append(name)

    def names(self) -> list[str]:
        """In lower case, without hidden files."""
        return [name for name in self._names if not name.startswith(".")]

    def has(self, name: str) -> bool:
        return name.lower() in self._names

    def find(self, relative: str) -> Path | None:
        name, _, rest = relative.partition("/")
        if rest:
            return self.folder(name).find(rest)
        found = self._names.get(name.lower(), [])
        if len(found) > 1:
            raise InputError(f"{self.path} holds both {found[0]} and {found[1]}. Keep one.")
        return self.path / found[0] if found else None

    def file(self, relative: str) -> Path:
        """Where it is, or else where it should be."""
        name, _, rest = relative.partition("/")
        return self.folder(name).file(rest) if rest else self.find(name) or self.path / name

    def picture(self, relative: str) -> Path:
        """As `file`, under any suffix that its kind of picture goes by."""
        stem, _, suffix = relative.rpartition(".")
        found = (self.find(f"{stem}.{other}") for other in SUFFIXES[suffix])
        return next(filter(None, found), None) or self.file(relative)

    def folder(self, name: str) -> "Folder":
        if name not in self._children:
            self._children[name] = Folder(self.file(name))
        return self._children[name]
