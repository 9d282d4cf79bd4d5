"""A table of intervals, from CSV or XLSX as spreadsheets save them."""

import csv
import datetime
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from io import StringIO
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ....core.errors import InputError, Problems
from ....core.files import MAX_FILE_BYTES, MAX_TEXT_BYTES, reading
from ...folders import Folder

MAX_ROWS = 1_000_000
HEADER_WITHIN_ROWS = 50
LABEL_COLUMNS = ("subject", "predicate", "object", "start_s", "end_s")
PHASE_COLUMNS = ("phase", "start_s", "end_s")
_HEADINGS = {"start_s": "start(time)?(s|sec|seconds|mmss)?", "end_s": "end(time)?(s|sec|seconds|mmss)?"}
Columns = Sequence[str]
Rows = list[list[str]]


class LabelRow(NamedTuple):
    """Without a predicate and an object, it says that the subject is there."""

    row: int
    subject: str
    predicate: str
    object: str
    start_s: float
    end_s: float


class PhaseRow(NamedTuple):
    row: int
    phase: str
    start_s: float
    end_s: float


def tidy(text: str) -> str:
    """Without spare spaces, or the mark that keeps a spreadsheet from running a name."""
    return re.sub(r"^'(?=[=+\-@])", "", " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split()))


def name_key(name: str) -> str:
    """The same for names that differ in letter case, spaces or a full stop at the end."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold().rstrip(".")


def _header(rows: Iterable[list[str]], names: Columns) -> tuple[int, list[int]] | None:
    """Its place among the rows, and that of each column."""
    for number, row in enumerate(islice(rows, HEADER_WITHIN_ROWS)):
        keys = [re.sub(r"[\W_]", "", name_key(cell)) for cell in row]
        places = [[at for at, key in enumerate(keys) if re.fullmatch(_HEADINGS.get(name, name), key)] for name in names]
        if all(places):
            if twice := [name for name, found in zip(names, places) if len(found) > 1]:
                raise ValueError(f"two columns are both {twice[0]}")
            return number, [found[0] for found in places]
    return None


def _csv_tables(path: Path, names: Columns) -> list[Rows]:
    """One for each separator with which a header shows."""
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise ValueError('it is not in UTF-8. Save it as "CSV UTF-8", or as .xlsx') from None

    def rows(separator: str, strict: bool) -> Iterator[list[str]]:
        return csv.reader(StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict)

    try:
        return [list(islice(rows(mark, True), MAX_ROWS + 1)) for mark in ",;\t" if _header(rows(mark, False), names)]
    except csv.Error as error:
        raise ValueError(f"its quotation marks do not pair up ({error})") from None


def _cell_text(cell: Any) -> str:
    """Someone who types 1:30 gets a cell of an hour and a half, which shows no seconds. It is read as it is shown."""
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if not isinstance(value, datetime.timedelta):
        return "" if value is None else str(value)
    minutes, seconds = divmod(value.total_seconds(), 60)
    shows_seconds = "s" in cell.number_format.lower()
    return f"{minutes // 60:.0f}:{minutes % 60:02.0f}" + (f":{seconds:09.6f}" if shows_seconds or seconds else "")


def _sheet_rows(sheet: Any) -> Rows:
    """A cell that is merged down over several rows holds for each."""
    import openpyxl

    sheet.reset_dimensions()  # Some programs state them wrongly, which would cut rows off.
    rows = [list(map(_cell_text, row)) for row in islice(sheet.rows, MAX_ROWS + 1)]
    with sheet._get_source() as source:  # openpyxl lists merged cells only if it holds every cell in memory.
        merged = re.findall(rb'mergeCell ref="([A-Z]+[0-9]+:[A-Z]+[0-9]+)"', source.read())
    for column, top, _, bottom in (openpyxl.utils.range_boundaries(cells.decode()) for cells in merged):
        for above, row in pairwise(rows[top - 1 : bottom]):
            row += [""] * (column - len(row))
            row[column - 1] = "".join(above[column - 1 : column])
    return rows


def _xlsx_tables(path: Path, names: Columns) -> list[Rows]:
    """One for each sheet with a header."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"unpacked, it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(path, True, data_only=True)) as book,
        ):
            tables = list(map(_sheet_rows, book.worksheets))
    except (zipfile.BadZipFile, SyntaxError, KeyError):
        raise ValueError("it is damaged, or no XLSX file") from None
    return [rows for rows in tables if _header(rows, names)]


def _seconds(text: str, is_comma_decimal: bool) -> float:
    """From seconds, mm:ss or h:mm:ss."""
    plain = re.sub(r"(?i)\s*(s|sec)$", "", unicodedata.normalize("NFKC", text).strip())
    plain = re.sub(r"(?i)^12(:\d\d:[\d.,]+) ?AM$", r"0\1", plain)
    plain = re.sub(r"(?i)(?<=\d) ?AM$", "", plain)
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}" if is_comma_decimal else r"[1-9]\d{0,2},\d{3}", plain):
        raise ValueError(f"{text!r} could be thousands or decimals. Write times without a separator for thousands")
    if not re.fullmatch(r"(\d+(:[0-5]?\d){0,2}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?", plain, re.ASCII):
        raise ValueError(f"{text!r} is no time. Write seconds, mm:ss or h:mm:ss")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(plain.replace(",", ".").split(":"))))


def _label_row(row: int, words: list[str], start_s: float, end_s: float) -> LabelRow:
    subject, predicate, target = words
    if not subject or bool(predicate) != bool(target):
        raise ValueError("it needs a subject, a predicate and an object; or a subject alone, to say that it is there")
    if name_key(subject) == name_key(target):
        raise ValueError(f"it joins {subject!r} to itself")
    return LabelRow(row, subject, predicate, target, start_s, end_s)


def _phase_row(row: int, words: list[str], start_s: float, end_s: float) -> PhaseRow:
    if not words[0]:
        raise ValueError("it needs the name of a phase")
    return PhaseRow(row, words[0], start_s, end_s)


def _filled_rows(path: Path, names: Columns) -> dict[int, list[str]]:
    """These columns of each row that is not empty, by the number that a spreadsheet shows for it."""
    with reading(path, "label sheet", MAX_TEXT_BYTES):
        tables = (_xlsx_tables if path.suffix.lower() == ".xlsx" else _csv_tables)(path, names)
        header = _header(tables[0], names) if tables else None
        if header is None:
            raise ValueError(f"it has no header with the columns {', '.join(names)}")
        if len(tables) > 1:
            raise ValueError("several of its sheets hold labels. Keep one")
        rows, (place, columns) = tables[0], header
        if len(rows) > MAX_ROWS:
            raise ValueError(f"it has more than the limit of {MAX_ROWS:,} rows")
        filled = {}
        for number, row in enumerate(rows[place + 1 :], start=place + 2):
            if path.suffix.lower() == ".csv" and "".join(row[len(rows[place]) :]).strip():
                raise ValueError(
                    f"row {number} has more cells than the header. A decimal comma needs quotes or semicolons"
                )
            cells = [row[at] if at < len(row) else "" for at in columns]
            words = dict(zip(names, cells[:-2]))
            caption = name_key("".join(words.values())).rstrip(":")
            is_total = not tidy(words.get("predicate", "")) and caption in ("total", "sum")
            if "".join(cells).strip() and not is_total and not _header([row], names):
                filled[number] = cells
        return filled


def _read_rows[Row](path: Path, names: Columns, make: Callable[[int, list[str], float, float], Row]) -> list[Row]:
    """The last two columns are times."""
    rows = _filled_rows(path, names)
    times = [cell.strip() for cells in rows.values() for cell in cells[-2:]]
    is_comma_decimal = any(re.search(r",(\d{1,2}|\d{4,})$|^0,", time) for time in times)
    problems = Problems()
    intervals = []
    for number, (*words, start, end) in rows.items():
        try:
            start_s, end_s = _seconds(start, is_comma_decimal), _seconds(end, is_comma_decimal)
            intervals.append(make(number, list(map(tidy, words)), start_s, end_s))
            if end_s < start_s:
                raise ValueError(f"it ends at {end_s:g} s, before it starts at {start_s:g} s")
        except ValueError as error:
            problems.errors.append(f"{path}, row {number}: {error}.")
    if problems.errors:
        raise InputError("\n".join(problems.errors[:20]))
    return intervals


def read_label_rows(path: Path) -> list[LabelRow]:
    return _read_rows(path, LABEL_COLUMNS, _label_row)


def read_phase_rows(path: Path) -> list[PhaseRow]:
    return _read_rows(path, PHASE_COLUMNS, _phase_row)


def find_sheet(folder: Path, stem: str = "labels") -> Path | None:
    sheets = f"{stem}.csv", f"{stem}.xlsx"
    listed = Folder(folder)
    found = [path for path in map(listed.find, sheets) if path]
    if len(found) > 1:
        raise InputError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one.")
    others = [
        name
        for name in listed.names()
        if name.startswith(stem) and name.endswith((".xls", ".ods", ".numbers", ".tsv", ".csv", ".xlsx"))
    ]
    if others and not found:
        raise InputError(f"{listed.file(others[0])}: save it as {' or '.join(sheets)}.")
    return found[0] if found else None
