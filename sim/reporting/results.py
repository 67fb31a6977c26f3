"""Reads results back, checks them, and splits them into scenarios that can be ranked."""

import io
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from sim.common.errors import InputError
from sim.common.install import require_extra
from sim.common.output import RESULTS_FORMAT, from_cell
from sim.common.table import Table, read_table
from sim.common.text import read_text
from sim.config.points import SETTINGS
from sim.running.study import Study

_TEXT_COLUMNS = {
    "design",
    "device",
    "workload",
    "error",
    "source",
    "version",
    "settings",
    "provenance",
}
#: Columns by which the header is found.
_NAMES = ("design", "device", "workload", "clients", "tps", "replay_s")
_DECIMAL = re.compile(r"\d+([.,])\d+")


def read_frame(file: Path) -> pd.DataFrame:
    """A CSV, JSON or Parquet file of results, not yet checked."""
    text = None if file.suffix.lower() == ".parquet" else read_text(file)
    is_csv = text and not text.lstrip().startswith(("[", "{"))
    table = read_table(file, text or "", _NAMES) if is_csv else None
    try:
        if text is None:
            require_extra("pyarrow", "parquet", "Parquet")
            return pd.read_parquet(io.BytesIO(file.read_bytes()))
        if table is not None:
            return _read_csv(table)
        rows = json.loads(text, parse_int=_integer)
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise InputError("not the results of a sweep: expected a list of rows")
        return pd.DataFrame(rows)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: {str(error).strip()}") from None


def _read_csv(table: Table) -> pd.DataFrame:
    """Also as a spreadsheet saves it, with decimal commas."""
    rows = []
    marks: dict[str, str] = {}
    for line, row in table.rows.items():
        if len(row) < len(table.header):
            raise InputError(f"line {line} has {len(row)} cells, expected {len(table.header)}")
        cells = {name: cell for name, cell in zip(table.header, row, strict=True) if name}
        for name, cell in cells.items():
            if name not in _TEXT_COLUMNS and (decimal := _DECIMAL.fullmatch(cell)):
                marks.setdefault(decimal[1], f"{name} is {cell} in line {line}")
        rows.append({name: _cell(name, cell) for name, cell in cells.items()})
    if len(marks) > 1:
        raise InputError(
            f"{' and '.join(marks.values())}: save it with one decimal mark, and without "
            "thousands separators"
        )
    return pd.DataFrame(rows, columns=[name for name in dict.fromkeys(table.header) if name])


def _integer(text: str) -> float:
    """pandas cannot hold a very long integer; as a float it is refused like any wrong number."""
    return int(text) if len(text) <= 20 else float(text)


def _cell(column: str, cell: str) -> object:
    if column in _TEXT_COLUMNS:
        return from_cell(cell)
    words = {"": math.nan, "true": True, "false": False}
    if cell.lower() in words:
        return words[cell.lower()]
    for number in (_integer, float):
        try:
            return number(cell.replace(",", "."))
        except ValueError:
            continue
    return from_cell(cell)


def checked(study: Study, frame: pd.DataFrame) -> pd.DataFrame:
    """`frame`, if it has the study's columns with numbers in them."""
    if "format" in frame and pd.to_numeric(frame["format"], errors="coerce").max() > RESULTS_FORMAT:
        raise InputError(f"the results are in a format newer than {RESULTS_FORMAT}: upgrade pmwal")
    absent = [column for column in (*study.axes, *study.measures) if column not in frame]
    if absent:
        raise InputError(f"not the results of a {study.name}: there is no column {absent[0]!r}")
    if frame.empty:
        raise InputError("the results have no rows")
    frame = frame.reset_index(drop=True)
    scored = frame[study.score].notna()
    for column in map(str, frame.columns):
        if column in (*study.measures, "clients") or column.endswith(("_ci95_us", "_busy")):
            required = scored & ("ci95" not in column) | (column == "clients")
            frame[column] = _numbers(frame, column, required=required)
        elif column in SETTINGS and SETTINGS[column].type in (int, float):
            frame[column] = _numbers(frame, column, required=False)
    if "error" in frame and (unexplained := ~scored & (frame["error"] == "")).any():
        row = int(unexplained.argmax()) + 1
        raise InputError(f"row {row} has neither a {study.score} nor an error")
    return frame


def _numbers(
    frame: pd.DataFrame, column: str, *, required: "pd.Series[bool] | bool"
) -> "pd.Series[float]":
    """A column as numbers. Its cells may be empty where they are not `required`."""
    numbers = pd.to_numeric(frame[column], errors="coerce")
    wrong = (frame[column].notna() | required) & ~numbers.between(-1e-6, 1e300)
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(f"row {row + 1}: {column} is {frame[column][row]}, expected a number")
    return numbers


def finished(study: Study, results: pd.DataFrame) -> pd.DataFrame:
    """The rows that did not fail."""
    frame = checked(study, results)
    frame = frame[frame[study.score] > 0].copy()
    if frame.empty:
        raise InputError("every point of these results failed")
    repeated = frame[frame.duplicated([*study.axes, *swept_keys(frame)])]
    if not repeated.empty:
        point = ", ".join(f"{axis}={repeated.iloc[0][axis]}" for axis in study.axes)
        raise InputError(f"{point} appears twice, and no column of a setting tells the two apart")
    return frame


def swept_keys(frame: pd.DataFrame) -> list[str]:
    """The settings that take more than one value."""
    return [key for key in frame.columns if "." in str(key) and frame[key].nunique() > 1]


def scenarios(frame: pd.DataFrame, without: str = "") -> Iterator[tuple[str, pd.DataFrame]]:
    """A title and the rows for each workload and combination of swept settings but `without`.

    A row with no value for a setting, which only another device has, is in each of its scenarios.
    """

    def split(
        rows: pd.DataFrame, keys: list[str], title: str
    ) -> Iterator[tuple[str, pd.DataFrame]]:
        if not keys:
            yield title, rows
            return
        column = rows[keys[0]]
        if column.isna().all():
            yield from split(rows, keys[1:], title)
        for value in column.dropna().unique():
            longer = f"{title}, {keys[0]} = {value_text(keys[0], value)}"
            yield from split(rows[column.isna() | (column == value)], keys[1:], longer)

    for workload, rows in frame.groupby("workload", sort=False):
        yield from split(rows, [k for k in swept_keys(frame) if k != without], str(workload))


def value_text(key: str, value: Any, digits: int | None = None) -> str:
    """A column's number with its unit."""
    plain = value.item() if hasattr(value, "item") else value
    return SETTINGS[key].format(plain, digits) if key in SETTINGS else str(plain)
