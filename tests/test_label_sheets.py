"""Intervals, as spreadsheets save them and people type them."""

import datetime
from pathlib import Path

import openpyxl
import pytest
from own_room import HEADER

from tritemp.pipeline.core.errors import InputError
from tritemp.pipeline.sources.layouts.plain.spreadsheet import read_label_rows

MEANT = [("Chirurg Müller", "Sawing", "Patient", 1.5, 90.0)]
COLUMNS = HEADER.strip().split(",")


def read(path):
    return [tuple(row)[1:] for row in read_label_rows(Path(path))]


def write_book(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save("labels.xlsx")
    return "labels.xlsx"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        HEADER + "Chirurg Müller,Sawing,Patient,1.5,90\nTotal,,,1.5,90",
        HEADER + 'Chirurg Mu\u0308ller , Sawing,Patient\u00a0,"1,5",1:30\r\n,,,,\r\n\r\n',
        "Knee, day 1;;;;\r\n;;;;\r\nSubject;Predicate;OBJECT;Start (s);End (s)\r\nChirurg Müller;Sawing;Patient;1,5;90",
        "sep=;\nsubject;predicate;object;start_s;end_s\n\nChirurg Müller;Sawing;Patient;00:01,5;0:01:30\n",
        "end\tnote\tstart\tobject\tpredicate\tsubject\n90 s\ta, b; c\t1.5\tPatient\tSawing\tChirurg Müller\n",
    ],
)
def test_every_way_to_save_a_csv_gives_the_same(text, encoding):
    Path("labels.csv").write_bytes(text.encode(encoding))
    assert read("labels.csv") == MEANT


@pytest.mark.parametrize(
    ("start", "end", "number_format"),
    [
        (1.5, 90, None),
        ("1,5", "1:30", None),
        (datetime.time(0, 0, 1, 500_000), datetime.time(0, 1, 30), "mm:ss.0"),
        (datetime.timedelta(seconds=1.5), datetime.timedelta(seconds=90), "[h]:mm:ss"),
        (1.5, datetime.time(1, 30), "h:mm"),
    ],
)
def test_a_workbook_gives_the_times_that_it_shows(start, end, number_format):
    book = openpyxl.load_workbook(write_book([["notes"]], [["Day 1"], [], COLUMNS, [*MEANT[0][:3], start, end]]))
    for cell in book.worksheets[-1][4][3:]:
        if isinstance(cell.value, datetime.time | datetime.timedelta):
            cell.number_format = number_format
    book.save("labels.xlsx")
    assert read("labels.xlsx") == MEANT


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,b,c,1,5,2", "row 2 has more cells"),
        ('a,b,c,"1,500",2000', "thousands or decimals"),
        ("a,b,c,3,2", "row 2: it ends at 2 s"),
        ("a,b,c,1,", "row 2: '' is no time"),
        ("a,b,c,1:75,200", "no time"),
        ("a,b,c,nan,2", "no time"),
        ("a,b,,1,2", "needs a subject, a predicate and an object"),
        ("a,b,A,1,2", "to itself"),
        ('"a,b,c,1,2\nd,e,f,1,2', "quotation marks"),
    ],
)
def test_a_doubtful_row_is_refused(row, cause):
    Path("labels.csv").write_text(HEADER + row)
    with pytest.raises(InputError, match=cause):
        read("labels.csv")


def test_two_sheets_of_labels_are_refused():
    with pytest.raises(InputError, match="several of its sheets"):
        read(write_book([COLUMNS, MEANT[0]], [COLUMNS, MEANT[0]]))


def test_a_merged_cell_holds_for_each_of_its_rows():
    book = openpyxl.load_workbook(write_book([["Day 1"], COLUMNS, ["a", "b", "c", 0, 2], ["a", "b", "c", 5, 8]]))
    for cells in "A1:E1", "B3:B4", "C3:C4":
        book.worksheets[-1].merge_cells(cells)
    book.save("labels.xlsx")
    assert read("labels.xlsx") == [("a", "b", "c", 0, 2), ("a", "b", "c", 5, 8)]
