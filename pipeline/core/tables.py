"""Tables as CSV, LaTeX and terminal text. Names from users' files stay text in each."""

from pathlib import Path

import pandas as pd

from .files import write_text

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value


def write_csv(path: Path, table: pd.DataFrame) -> None:
    texts = {str(name): table[name].map(_inert) for name in table.select_dtypes(exclude="number")}
    inert = table.assign(**texts).rename(columns=_inert)
    write_text(path, inert.to_csv(index=False, float_format="%.10g", lineterminator="\n"))


def latex_text(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def terminal_text(table: pd.DataFrame) -> str:
    counts = {str(name): table[name].astype("string").fillna("") for name in table.select_dtypes("Int64")}
    return table.assign(**counts).to_string(index=False, float_format="{:.3f}".format, na_rep="")
