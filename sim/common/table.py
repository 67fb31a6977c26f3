"""The one reader of tables: CSV as a script or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from sim.common.errors import InputError
from sim.common.text import line_error

MAX_LINES = 2_000_000
MAX_CELLS = 20_000_000
#: A spreadsheet's width.
MAX_COLUMNS = 16_384
#: The labels of a spreadsheet's rows that sum up the others.
SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean", "median"}
_MAX_TITLE_LINES = 200
#: What a spreadsheet saves for a formula that failed. It looks like a comment, and is a cell.
_SHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


@dataclass(frozen=True)
class Table:
    separator: str
    header_line: int
    header: list[str]
    #: Each row's stripped cells, by the line on which it starts. It may be shorter than the header.
    rows: dict[int, list[str]]


def read_table(
    path: Path, text: str, columns: Collection[str], name: Callable[[str], str] = str.lower
) -> Table:
    """The table in `text`, the content of `path`. `name` turns a heading into a column's name.

    The header is the line that names the most of `columns`, and at least two. A title above it,
    blank rows, rules, comments and repeats of the header are skipped.
    """
    matches = [
        (len({name(cell.strip(' "')) for cell in cells} & {*columns}), number, separator)
        for number, line in enumerate(text.split("\n", _MAX_TITLE_LINES)[:_MAX_TITLE_LINES], 1)
        for separator in ",;\t|"
        for cells in [{*line[:20_000].split(separator)}]
    ]
    count, header_line, separator = max(matches, key=lambda match: match[0])
    if count < 2:
        raise InputError(
            f"{path} has no header row; expected the columns {', '.join(columns)}, "
            "separated by commas, semicolons or tabs"
        )
    rows = _rows(path, text.split("\n", header_line - 1)[-1], separator, header_line)
    headings = rows.pop(header_line, [])
    width = len(headings)
    if width * len(rows) > MAX_CELLS:
        raise InputError(f"{path} has more than {MAX_CELLS:,} cells, the limit")
    for line, row in rows.items():
        if any(row[width:]):
            cure = "a cell that holds the separator, such as a decimal comma, needs quotation marks"
            raise line_error(path, line, f"{len(row)} cells under {width} column names; {cure}")
    rows = {line: row[:width] for line, row in rows.items() if row != headings}
    return Table(separator, header_line, [name(heading) for heading in headings], rows)


def _rows(path: Path, text: str, separator: str, first_line: int) -> dict[int, list[str]]:
    if text.count("\n") > MAX_LINES or text.count(separator) > MAX_CELLS:
        raise InputError(f"{path} is over the limit of {MAX_LINES:,} lines or {MAX_CELLS:,} cells")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, line = {}, first_line
    try:
        for raw in reader:
            if len(raw) > MAX_COLUMNS:
                raise line_error(path, line, f"more than {MAX_COLUMNS:,} columns, the limit")
            cells = [cell.strip() for cell in raw]
            if any("\n" in cell and _holds_row(cell, separator) for cell in cells):
                raise line_error(path, line, "a quotation mark is not closed")
            is_rule = not "".join(cells).strip("-:+= ")
            if not is_rule and not _is_comment(cells):
                rows[line] = cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise line_error(path, line, f"{error}; is a quotation mark not closed?") from None
    return rows


def _is_comment(cells: list[str]) -> bool:
    """A row may start with `#` too, but it has five cells, or a number after a label like `#12`."""
    joined = "".join(cells)
    if not joined.startswith(("#", "```")) or _SHEET_ERROR.fullmatch(cells[0]):
        return False
    is_labelled = re.match(r"#\w", joined) and any(cell.isdigit() for cell in cells)
    return sum(map(bool, cells)) < 5 and not is_labelled


def _holds_row(cell: str, separator: str) -> bool:
    """Whether a cell of several lines holds a row of numbers, as after an unclosed quote."""
    lines = (line.split(separator) for line in cell.split("\n"))
    return any(sum(part.strip().isdigit() for part in parts) >= 3 for parts in lines)
