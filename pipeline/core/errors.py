"""How the pipeline tells users what is wrong."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from shlex import join


class InputError(Exception):
    """A fault that the user can mend. The command line prints its message without a traceback."""


@dataclass
class Problems:
    """Collects faults, so that one run names them all."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.errors.append(str(error))

    def raise_errors(self, advice: str = "") -> None:
        """Prints the warnings too."""
        warn(*self.warnings)
        self.warnings.clear()
        if errors := list(dict.fromkeys(self.errors)):
            heading = [f"{len(errors)} problems:"] if len(errors) > 1 else []
            raise InputError("\n".join([*heading, *errors, advice]).strip())


@contextmanager
def naming_place(place: object) -> Iterator[None]:
    """Says where an error was found."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    by_lower = {name.lower(): name for name in known}
    if close := get_close_matches(word.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"Known: {', '.join(by_lower.values())}."


def command(*words: object) -> str:
    """A tritemp command that is safe to paste into a shell."""
    return f"`{join(['tritemp', *map(str, words)])}`"


def short_list(items: Iterable[object], most: int = 5) -> str:
    """The first few, and how many more there are."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def first_line(error: object) -> str:
    """Of another library's message, which can run to pages."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".")


def is_out_of_memory(error: BaseException) -> bool:
    """Going by the words of PyTorch, OpenCV, Open3D and the C library."""
    said = f"{type(error).__name__} {error}".lower()
    phrases = "memoryerror", "allocate memory", "out of memory", "insufficient memory", "bad_alloc"
    return any(phrase in said for phrase in phrases)


def warn(*messages: str) -> None:
    for message in messages:
        logging.getLogger("tritemp").warning("Warning: %s", message)
