"""The user's own classes. Only what the present command names is imported, and never what a stored file does."""

import ast
import importlib.util
import inspect
import shlex
import sys
import textwrap
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..core.choices import PartName
from ..core.errors import InputError, suggestion
from ..core.files import digest

if TYPE_CHECKING:
    from ...model.network import Parts

OwnParts = Mapping[str, Any]
"""The user's classes, by their field in `Parts`."""
_LIBRARIES = ("tritemp", "torch", "torchvision", "timm", "transformers", "builtins", "abc", "typing")


def class_name(part: object) -> str:
    return getattr(part, "__name__", type(part).__name__)


@cache
def source_hash(part: Any) -> str:
    """Of the class and those bases that are the user's too, without comments. Empty if there is no source file.

    It is taken once, since the file may be edited while the class is in use.
    """
    bases = getattr(part, "__mro__", [part])
    own = [base for base in bases if getattr(base, "__module__", "").partition(".")[0] not in _LIBRARIES]
    try:
        return digest([ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(base)))) for base in own])
    except (OSError, TypeError, SyntaxError):
        return ""


def _import_module(module: str) -> ModuleType:
    """The current folder, or the file's own, is searched last."""
    is_file = module.endswith(".py")
    folder = str(Path(module).parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    if not is_file:
        return importlib.import_module(module)
    name = f"{Path(module).stem}-{digest(module, Path(module).read_bytes().hex())}"
    if name not in sys.modules:
        specification = importlib.util.spec_from_file_location(name, module)
        assert specification and specification.loader
        sys.modules[name] = importlib.util.module_from_spec(specification)
        try:
            specification.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def import_class(name: PartName) -> Any:
    from ...model.network import Parts

    setting = f"{name.origin}: parts.{name.part}"
    if name.part not in Parts._fields:
        raise InputError(f"{setting}: there is no such part. {suggestion(name.part, Parts._fields)}")
    try:
        module = _import_module(name.module)
    except (ImportError, OSError, SyntaxError, TypeError) as error:
        raise InputError(f"{setting}: cannot import {name.module}: {error}.") from None
    if not callable(getattr(module, name.attribute, None)):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(
            f"{setting}: {name.module} has no class {name.attribute}. {suggestion(name.attribute, classes)}"
        )
    return getattr(module, name.attribute)


def import_parts(names: Sequence[PartName], given: "Parts | None" = None) -> OwnParts:
    """Those `given` from Python, and in their place those that settings name. The last name of a part wins."""
    named = {part: import_class(name) for part, name in {name.part: name for name in names}.items()}
    own = (given.substitutes() if given else {}) | named
    for part in own.values():
        source_hash(part)
    return own


def require_named(wanted: Mapping[str, str], own: OwnParts, subject: str, only: Collection[str] = ()) -> None:
    """`wanted` has the names of classes, by part."""
    missing = {part: name for part, name in wanted.items() if part not in own and (not only or part in only)}
    if missing:
        classes = " and ".join(f"the {part} {name}" for part, name in missing.items())
        options = shlex.join(
            word for part, name in missing.items() for word in ("--set", f"parts.{part}=FILE.py:{name}")
        )
        raise InputError(
            f"{subject} {classes}, and code is imported only if you name it. "
            f"Add {options}, or pass `parts` from Python."
        )
