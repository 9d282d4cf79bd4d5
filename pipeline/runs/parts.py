"""The user's own classes. Only what the present command names is imported, and never what a stored file does."""

import importlib
import inspect
import shlex
import sys
import traceback
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..core.choices import PartName
from ..core.errors import InputError, naming_place, suggestion
from ..core.files import digest

if TYPE_CHECKING:
    from ...model.network import Parts

OwnParts = Mapping[str, Any]
"""The user's classes, by their field in `Parts`."""


def class_name(part: object) -> str:
    return getattr(part, "__name__", type(part).__name__)


def _run_file(path: Path) -> ModuleType:
    """Afresh, and with the modules beside it, though another folder may have had some of the same names."""
    module = ModuleType(f"{path.stem}-{digest(str(path))}")
    module.__file__ = str(path)
    before = set(sys.modules)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
        beside = {
            name
            for name in sys.modules.keys() - before
            if (path.parent / name.partition(".")[0]).is_dir() or (path.parent / f"{name}.py").is_file()
        }
        for name in beside:
            if Path(getattr(sys.modules[name], "__file__", None) or path).is_relative_to(path.parent):
                del sys.modules[name]
    return module


def _import_module(name: str) -> ModuleType:
    """The current folder, or the file's own, stays among those that are searched last."""
    is_file = name.endswith(".py")
    folder = str(Path(name).parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    return _run_file(Path(name)) if is_file else importlib.import_module(name)


def _checked(part: str, own: Any) -> Any:
    from torch import nn

    from ...model.network import PART_ARGUMENTS

    if not callable(own) or isinstance(own, nn.Module):
        raise InputError(f"The {part} must be a class, or a function that makes a module, not a {type(own).__name__}.")
    arguments = PART_ARGUMENTS[part]
    try:
        with suppress(ValueError):  # Some callables have no signature.
            inspect.signature(own).bind(*arguments)
    except TypeError as error:
        raise InputError(f"The {part} {class_name(own)} must take ({', '.join(arguments)}): {error}.") from None
    return own


def import_class(name: PartName) -> Any:
    from ...model.network import Parts

    with naming_place(f"{name.origin}: parts.{name.part}"):
        if name.part not in Parts._fields:
            raise InputError(f"there is no such part. {suggestion(name.part, Parts._fields)}")
        try:
            module = _import_module(name.module)
        except Exception as error:  # The user's file may raise anything.
            last = traceback.extract_tb(error.__traceback__)[-1]
            line = f" (line {last.lineno})" * (last.filename == name.module)
            raise InputError(f"cannot import {name.module}{line}: {type(error).__name__}: {error}.") from None
        if not hasattr(module, name.attribute):
            classes = [key for key, value in vars(module).items() if isinstance(value, type)]
            raise InputError(f"{name.module} has no class {name.attribute}. {suggestion(name.attribute, classes)}")
        return _checked(name.part, getattr(module, name.attribute))


def given_parts(given: "Parts | None") -> OwnParts:
    if given is not None and not hasattr(given, "substitutes"):
        raise InputError(f"Give parts as tritemp.Parts(...), not as a {type(given).__name__}.")
    return {part: _checked(part, own) for part, own in given.substitutes().items()} if given else {}


def import_parts(names: Sequence[PartName], given: "Parts | None" = None) -> OwnParts:
    """Those `given` from Python, and in their place those that settings name. The last name of a part wins."""
    last = {name.part: name for name in names}
    return {**given_parts(given), **{part: import_class(name) for part, name in last.items()}}


def require_named(wanted: Mapping[str, str], own: OwnParts, subject: str, only: Collection[str] = ()) -> None:
    """`wanted` has the names of classes, by part."""
    missing = {part: name for part, name in wanted.items() if part not in own and (not only or part in only)}
    if missing:
        classes = " and ".join(f"the {part} {name}" for part, name in missing.items())
        options = shlex.join(
            word
            for part, name in missing.items()
            for word in ("--set", f"parts.{part}=FILE.py:{'NAME' if name == 'partial' else name}")
        )
        raise InputError(
            f"{subject} {classes}, and code is imported only if you name it. "
            f"Add {options}, or pass `parts` from Python."
        )
