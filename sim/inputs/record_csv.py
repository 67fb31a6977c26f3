"""Any engine's log as CSV: a row for each record, with its size and whether it commits."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeVar

from models.trace import COMMIT, Totals, Trace
from sim.common.errors import InputError
from sim.common.table import MAX_LINES, SUMMARIES, Table, read_table
from sim.common.text import line_error, quote, read_text
from sim.common.units import parse_size_bytes
from sim.inputs.numbers import plain_number
from sim.inputs.waldump_sample import WINDOW_RECORDS, Sample

T = TypeVar("T")

MAX_RECORD_BYTES = 1 << 30
#: Each column's headings, without their case, spaces and punctuation.
_HEADINGS = {
    "size": r"(record)?(size|length|len|bytes)(in)?(bytes|b)?",
    "commit": r"(is)?commit(s|ted)?",
    "transaction": r"(transaction|txn|tx)(id)?|xid",
}
_COMMITS = dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "t", "x", "commit"), True)
_COMMITS |= dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", "f", ""), False)


class _Record(NamedTuple):
    size_bytes: int
    commits: bool
    transaction: int


def has_record_header(head: str) -> bool:
    """Whether a file's start has a row that names the columns `size` and `commit`."""
    rows = (re.split(r"[,;\t|]", line[:2000]) for line in head.split("\n", 200)[:200])
    return any({"size", "commit"} <= set(map(_column_name, row)) for row in rows)


def read_record_csv(path: Path) -> tuple[Trace, list[str]]:
    """The trace in a table with the columns `size`, `commit` and optionally `transaction`."""
    notes: list[str] = []
    table = read_table(path, read_text(path, notes), _HEADINGS, _column_name)
    for name in _HEADINGS:
        if table.header.count(name) > 1:
            raise line_error(path, table.header_line, f"two columns give the {name}")
    while table.rows and _is_summary(table.rows[line := next(reversed(table.rows))]):
        del table.rows[line]
        notes.append(f"{path}, line {line}: this row sums up the others, and is left out.")
    records, unfinished = _records(path, table)
    commits = sum(record.commits for record in records)
    if not commits:
        raise InputError(f"{path} has no commit: put 1 under `commit` at each transaction's end")
    total_bytes = sum(record.size_bytes for record in records)
    totals = Totals(commits=commits, records=len(records), wal_bytes=total_bytes)
    notes += [
        f"{path}: CSV trace of {commits:,} commits, {len(records):,} records "
        f"and {total_bytes:,} bytes.",
        "A trace has no CPU times, so they are assumed, and the log's settings are PostgreSQL's: "
        "set workload.cpu_per_txn, workload.statements, host.round_trip, wal.page_size and "
        "wal.append. Every commit waits for its flush, unless workload.async_share is set.",
    ]
    if unfinished:
        notes.append(
            f"warning: {path}: no commit ends the transaction of {unfinished:,} of the records. "
            "They are simulated as part of the nearest commit."
        )
    if ignored := [quote(name) for name in table.header if name and name not in _HEADINGS]:
        notes.append(f"{path}: columns that are not used: {', '.join(ignored[:10])}.")
    return _to_trace(path, records, totals), notes


def _column_name(heading: str) -> str:
    letters = re.sub(r"[\W_]", "", heading.casefold())
    return next((name for name, form in _HEADINGS.items() if re.fullmatch(form, letters)), heading)


def _is_summary(row: list[str]) -> bool:
    return next(filter(None, row), "").strip(" :").casefold() in SUMMARIES


def _records(path: Path, table: Table) -> tuple[list[_Record], int]:
    """The records in order, and how many of them no commit follows."""
    sizes = _column(path, table, "size", _size_reader(_cells(table, "size")))
    commits = _column(path, table, "commit", _commits)
    records: list[_Record] = []
    numbers = count(1)
    #: By the user's name for it: an open transaction's number, and the indexes of its records.
    begun: dict[str, tuple[int, list[int]]] = {}
    rows = zip(table.rows, sizes, commits, _cells(table, "transaction"), strict=True)
    for line, size_bytes, ends, name in rows:
        number, own = begun.get(name) or begun.setdefault(name, (next(numbers), []))
        if size_bytes:
            own.append(len(records))
            records.append(_Record(size_bytes, ends, number))
        elif ends and own:
            records[own[-1]] = records[own[-1]]._replace(commits=True)
        else:
            cause = "a commit without records" if ends else "a record without a size"
            raise line_error(path, line, f"{cause}; expected a size of at least 1 byte")
        if ends:
            del begun[name]
    return records, sum(len(own) for _, own in begun.values())


def _cells(table: Table, name: str) -> list[str]:
    index = table.header.index(name) if name in table.header else len(table.header)
    return [row[index] if index < len(row) else "" for row in table.rows.values()]


def _column(path: Path, table: Table, name: str, read: Callable[[str], T]) -> list[T]:
    cells, values = _cells(table, name), {}
    for line, cell in zip(table.rows, cells, strict=True):
        if cell not in values:
            try:
                values[cell] = read(cell)
            except ValueError as error:
                raise line_error(path, line, f"{name} is {quote(cell)}, {error}") from None
    return [values[cell] for cell in cells]


def _commits(cell: str) -> bool:
    if cell.casefold() not in _COMMITS:
        raise ValueError("expected 1 or 0")
    return _COMMITS[cell.casefold()]


def _size_reader(cells: Sequence[str]) -> Callable[[str], int]:
    """Sizes are whole, so one cell such as `1,234` tells the decimal mark of all."""
    readings = [_whole_readings(cell) for cell in set(cells) if not cell.isdigit()]
    marks = {mark for found in readings if len(found) == 1 for mark in found}

    def read(cell: str) -> int:
        found = _whole_readings(cell or "0")
        sizes = {found[mark] for mark in found.keys() & marks or found}
        if len(sizes) > 1:
            raise ValueError("which has two readings; write it without separators")
        if not sizes:
            with suppress(InputError):
                sizes = {parse_size_bytes(cell, "size")}
        if not sizes or not 0 <= min(sizes) <= MAX_RECORD_BYTES:
            raise ValueError("expected a whole number of bytes, up to 1GiB")
        return sizes.pop()

    return read


def _whole_readings(cell: str) -> dict[str, int]:
    """The whole number that a cell stands for, under each decimal mark that makes it one."""
    found = {}
    for mark in ".,":
        with suppress(ValueError):
            if (number := float(plain_number(cell, mark))).is_integer():
                found[mark] = int(number)
    return found


def _to_trace(path: Path, records: Sequence[_Record], totals: Totals) -> Trace:
    sample = Sample(MAX_LINES + WINDOW_RECORDS)
    for first in range(0, len(records), WINDOW_RECORDS):
        window = sample.next_window()
        assert window is not None
        for size_bytes, commits, transaction in records[first : first + WINDOW_RECORDS]:
            window.add(size_bytes, 0, COMMIT if commits else 0, transaction)
    return sample.to_trace(path, totals)[0]
