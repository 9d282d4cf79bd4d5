"""Tells whether the user's code is still the same. It goes by what is running, since a file may be edited under it."""

import inspect
import sys
import sysconfig
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..core.files import digest

PYTHON = "py{}.{}-".format(*sys.version_info[:2])
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_LIBRARIES = ("tritemp", "torch", "torchvision", "timm", "transformers", "builtins", "functools")
_PLAIN = (type(None), bool, int, float, complex, str, bytes, Path)


def _package(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]


def _is_setting(name: str, value: object) -> bool:
    """A list or dict counts only if it is named as a constant. Others are often logs, which grow as the code runs."""
    return not name.startswith("__") and (name.isupper() or not isinstance(value, list | dict | set))


class _Description:
    """Follows the user's classes, functions and constants. Those of libraries are known by their names."""

    def __init__(self, own_package: str) -> None:
        self.own_package = own_package
        self.seen: set[int] = set()

    def _is_users(self, value: object) -> bool:
        package = _package(value)
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        is_library = file.startswith(_INSTALLED) or package in sys.stdlib_module_names
        return package not in _LIBRARIES and (package in (self.own_package, "__main__") or not is_library)

    def _members(self, members: Mapping[str, Any], wanted: Collection[str]) -> object:
        found = []
        for name in sorted(members.keys() & wanted):
            value = members[name]
            if isinstance(value, ModuleType) and self._is_users(value) and id(value) not in self.seen:
                self.seen.add(id(value))
                found.append([name, self._members(vars(value), wanted)])
                self.seen.remove(id(value))
            elif isinstance(value, FunctionType) or _is_setting(name, value):
                found.append([name, self.of(value)])
        return found

    def _function(self, function: FunctionType) -> object:
        code = function.__code__
        enclosed = inspect.getclosurevars(function).nonlocals
        defaults = function.__defaults__, function.__kwdefaults__
        return [
            self.of(code),
            self.of(defaults),
            self.of(enclosed),
            self._members(function.__globals__, _names_in(code)),
        ]

    def _instance(self, value: Any) -> object:
        """Weights are no part of it. A module is its class, its plain attributes and its children."""
        attributes = {
            name: own
            for name, own in getattr(value, "__dict__", {}).items()
            if not name.startswith("_") and name != "training"
        }
        children = getattr(value, "_modules", {})
        return [self.of(type(value)), self._members(attributes, attributes), self.of(dict(children))]

    def of(self, value: Any) -> object:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return [self.of(member) for member in value]
        if isinstance(value, set | frozenset):
            return sorted(str(self.of(member)) for member in value)
        if isinstance(value, dict):
            return [self.of(entry) for entry in value.items()]
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, self.of(value.co_consts)]
        if isinstance(value, partial):
            return self.of((value.func, value.args, value.keywords))
        if isinstance(value, staticmethod | classmethod | property):
            return self.of(value.fget if isinstance(value, property) else value.__func__)
        if (
            inspect.isfunction(value)
            and hasattr(value, "__wrapped__")
            and value.__code__.co_filename.startswith(_INSTALLED)
        ):
            return self.of(value.__wrapped__)  # Within a library's decorator.
        is_named = inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value)
        if id(value) in self.seen or (is_named and not self._is_users(value)) or inspect.ismodule(value):
            return getattr(value, "__qualname__", "")
        self.seen.add(id(value))
        if isinstance(value, type):
            return [self.of(value.__bases__), self._members(vars(value), vars(value))]
        return self._function(value) if isinstance(value, FunctionType) else self._instance(value)


def code_hash(part: object) -> str:
    """Of a class, a function that makes one, or a module. Comments and the place of the file make no difference."""
    root = part.func if isinstance(part, partial) else part
    return PYTHON + digest(_Description(_package(root)).of(part))


def is_other_code(recorded: str | None, now: str) -> bool:
    """Another version of Python compiles the same code otherwise, so nothing can be said across two."""
    return bool(recorded and recorded.startswith(PYTHON) and now.startswith(PYTHON) and recorded != now)
