"""Reads the pgbench runs that `sim predict` takes, as a script or a spreadsheet saved them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from sim.common.errors import InputError
from sim.common.table import SUMMARIES, Table, read_table
from sim.common.text import line_error, quote, read_text
from sim.inputs.numbers import AmbiguousNumber, decimal_mark, plain_number

MAX_RUNS = 100_000


@dataclass(frozen=True)
class _Column:
    minimum: float
    whole: bool = False
    may_be_empty: bool = False


_NUMBERS = {
    "scale": _Column(1, whole=True, may_be_empty=True),
    "cores": _Column(1, whole=True),
    "sync_us": _Column(0),
    "commit_delay_us": _Column(0),
    "clients": _Column(1, whole=True),
    "tps": _Column(1e-9, may_be_empty=True),
    "commits_per_sync": _Column(1e-9, may_be_empty=True),
}
COLUMNS = ("workload", *_NUMBERS)
_EMPTY = {"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_EMPTY |= {"\N{EN DASH}", "\N{EM DASH}"}

_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Run:
    """One row. `None` is an empty cell."""

    line: int
    workload: str
    scale: int | None
    cores: int
    sync_us: float
    commit_delay_us: float
    clients: int
    tps: float | None
    commits_per_sync: float | None


@dataclass(frozen=True)
class RunsFile:
    runs: list[Run]
    #: Every column in the file's order: ours under their own names, the user's as written.
    header: list[str]
    #: The cells of each run as text, with numbers in their plain form ("1234.5").
    cells: list[list[str]]

    def filled(self, predictions: Sequence[tuple[float, float] | None]) -> list[list[str]]:
        """The cells, with each empty `tps` and `commits_per_sync` taken from its run's pair."""
        places = self.header.index("tps"), self.header.index("commits_per_sync")
        rows = [list(row) for row in self.cells]
        for row, prediction in zip(rows, predictions, strict=True):
            for place, value in zip(places, prediction or (), strict=False):
                row[place] = row[place] or f"{float(f'{value:.5g}'):.12g}"
        return rows


def read_runs(path: Path, text: str | None = None) -> tuple[RunsFile, list[str]]:
    """The runs in a CSV file, or in `text` that goes by that name, and notes for the user."""
    notes: list[str] = []
    text = text or read_text(path, notes)
    if re.search(r"^[> ]{0,9}tps = \d", text[:100_000], re.MULTILINE):
        raise InputError(
            f"{path} is pgbench's output, which lacks the server's cores, its sync time (from "
            "pg_test_fsync) and its commit_delay. Write a CSV file with one row for each run, and "
            f"the columns {', '.join(COLUMNS)}"
        )
    table = read_table(path, text, COLUMNS, _canonical)
    _check_header(path, table)
    if len(table.rows) > MAX_RUNS:
        raise InputError(f"{path} has more than {MAX_RUNS:,} runs, the limit")
    header = list(table.header)
    if "commits_per_sync" not in header:
        notes.append(f"{path} has no column commits_per_sync; it is added.")
        header.append("commits_per_sync")
    notes += _short_rows(path, table)
    rows = [(line, row + [""] * (len(header) - len(row))) for line, row in table.rows.items()]
    rows = _without_summaries(path, header, rows, notes)
    if not rows:
        raise InputError(f"{path} has a header but no runs")
    used = [i for i, name in enumerate(header) if name or any(row[i] for _, row in rows)]
    header = [header[i] for i in used]
    rows = [(line, [row[i] for i in used]) for line, row in rows]
    _make_numbers_plain(path, header, rows, table.separator)
    runs = [_run(path, line, dict(zip(header, row, strict=True))) for line, row in rows]
    return RunsFile(runs, header, [row for _, row in rows]), notes


def _canonical(name: str) -> str:
    """`Sync (µs)` is `sync_us`. A name that is not one of ours is returned as it is."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    letters = re.sub(r"[\W_]", "", folded.replace("\N{GREEK SMALL LETTER MU}", "u"))
    return next((ours for ours in COLUMNS if ours.replace("_", "") == letters), name)


def _without_summaries(
    path: Path, header: list[str], rows: list[_Row], notes: list[str]
) -> list[_Row]:
    kept = []
    for line, row in rows:
        label = (row[header.index("workload")] or next(filter(None, row))).strip(" :")
        if label.casefold() in SUMMARIES:
            notes.append(f"{path}, line {line}: the row {quote(label)} is not a run; left out.")
        else:
            kept.append((line, row))
    return kept


def _check_header(path: Path, table: Table) -> None:
    header, line = table.header, table.header_line
    for name in COLUMNS:
        if header.count(name) > 1:
            raise line_error(path, line, f"there are two columns named {name}")
        if name not in header and name != "commits_per_sync":
            others = [other.lower() for other in header if other not in COLUMNS]
            close = get_close_matches(name, others, n=1, cutoff=0.7)
            hint = f" (found {quote(close[0])})" if close else ""
            raise line_error(
                path, line, f"no column {name}{hint}; the columns are {', '.join(COLUMNS)}"
            )


def _short_rows(path: Path, table: Table) -> list[str]:
    """A run to predict may end before its results. In any other, a cell may have been skipped."""
    header, rows = table.header, table.rows.items()
    needed = 1 + max(index for index, name in enumerate(header) if name in COLUMNS)
    lines = [line for line, row in rows if len(row) < needed and header[len(row)] != "tps"]
    if not lines:
        return []
    return [
        f"warning: {path}, line {lines[0]}: fewer cells than columns, so the last ones are taken "
        "as empty. An empty cell in the middle, such as a scale, needs its separator."
    ]


def _make_numbers_plain(path: Path, header: list[str], rows: list[_Row], separator: str) -> None:
    columns = [[row[index] for _, row in rows] for index in range(len(header))]
    ours = [cell for name in _NUMBERS for cell in columns[header.index(name)]]
    file_mark = decimal_mark(ours) or decimal_mark(cell for cells in columns for cell in cells)
    for index, name in enumerate(header):
        mark = decimal_mark(columns[index]) or file_mark
        if name not in _NUMBERS:
            if mark == "," and all(re.fullmatch(r"(-?\d+(,\d+)?)?", c) for c in columns[index]):
                # The result is written with decimal points, so it should have no other kind.
                for _, row in rows:
                    row[index] = row[index].replace(",", ".")
            continue
        for line, row in rows:
            cell = row[index]
            # Where commas separate the cells, an unquoted 1.234 has a decimal point.
            cell_mark = mark or ("." if separator == "," and "," not in cell else None)
            try:
                row[index] = "" if cell.casefold() in _EMPTY else plain_number(cell, cell_mark)
            except AmbiguousNumber:
                cause = "which may have decimals or thousands; save numbers without grouping"
                raise line_error(path, line, f"{name} is {quote(cell)}, {cause}") from None
            except ValueError:
                raise line_error(path, line, f"{name} is {quote(cell)}, not a number") from None


def _run(path: Path, line: int, cells: dict[str, str]) -> Run:
    if not cells["workload"]:
        raise line_error(path, line, "workload is empty")
    values = {}
    for name, column in _NUMBERS.items():
        if not cells[name]:
            if not column.may_be_empty:
                raise line_error(path, line, f"{name} is empty")
            continue
        values[name] = value = float(cells[name])
        if not column.minimum <= value < 1e12 or (column.whole and not value.is_integer()):
            expected = "a positive number" if column.minimum else "zero or more"
            expected = "a whole number from 1" if column.whole else expected
            raise line_error(path, line, f"{name} is {quote(cells[name])}, expected {expected}")
    return Run(
        line=line,
        workload=cells["workload"],
        scale=int(values["scale"]) if "scale" in values else None,
        cores=int(values["cores"]),
        sync_us=values["sync_us"],
        commit_delay_us=values["commit_delay_us"],
        clients=int(values["clients"]),
        tps=values.get("tps"),
        commits_per_sync=values.get("commits_per_sync"),
    )
