"""Reads a sweep's results back, and splits them into scenarios that can be ranked."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from models.devices import BlockProfile, PmemProfile
from models.settings.workloads import WORKLOADS
from sim.common.errors import InputError
from sim.common.install import require_extra
from sim.common.output import RESULTS_FORMAT, from_cell
from sim.common.text import read_text
from sim.config.points import AXES, MEASURES, PLAIN_SECTIONS
from sim.config.settings import Declared, declared

Row = Mapping[Any, Any]

_TEXT_COLUMNS = (*AXES[:3], "error", "source", "version", "settings", "provenance")
_DECIMAL = re.compile(r"\d+([.,])\d+")
_EXAMPLES: list[tuple[str, object]] = [
    *PLAIN_SECTIONS.items(),
    ("workload", WORKLOADS["tpcb"]),
    ("device", PmemProfile()),
    ("device", BlockProfile()),
]
#: Every setting by dotted key, for its unit and its meaning.
SETTINGS: Mapping[str, Declared] = {
    f"{section}.{key}": setting
    for section, example in _EXAMPLES
    for key, setting in declared(example).items()
}


def read_results(path: str | os.PathLike[str]) -> pd.DataFrame:
    """What `sweep` or `replay` wrote as CSV, JSON or Parquet, as the DataFrame that it returns."""
    file = Path(path)
    if file.suffix.lower() == ".parquet":
        require_extra("pyarrow", "parquet", "Parquet")
    try:
        frame = _read(file)
        if is_replay(frame):
            from sim.studies.replay import columns as results

            return results.checked(frame)
        return checked(frame)
    except (ValueError, csv.Error, RecursionError) as error:
        cause = str(error).strip()
        raise InputError(cause if cause.startswith(str(file)) else f"{file}: {cause}") from None


def _read(file: Path) -> pd.DataFrame:
    if file.suffix.lower() == ".parquet":
        return pd.read_parquet(io.BytesIO(file.read_bytes()))
    text = read_text(file).lstrip()
    if text.startswith(("[", "{")):
        rows = json.loads(text)
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise InputError("not the results of a sweep: expected a list of rows")
        return pd.DataFrame(rows)
    return _read_csv(text)


def _read_csv(text: str) -> pd.DataFrame:
    """Also as a spreadsheet saves it: semicolons or tabs, decimal commas, a title on top."""
    lines = text.splitlines(keepends=True)
    start = next((i for i, line in enumerate(lines[:20]) if "_ci95" in line.lower()), None)
    if start is None:
        raise InputError("not the results of a sweep: there is no header with tps_ci95")
    delimiter = max(",;\t", key=lines[start].count)
    rows = csv.reader(lines[start:], delimiter=delimiter)
    header = [name.strip().lower() for name in next(rows, [])]
    cells = []
    marks: dict[str, str] = {}
    for row in rows:
        if not any(cell.strip() for cell in row):
            continue
        if len(row) < len(header) or any(row[len(header) :]):
            raise InputError(
                f"line {start + rows.line_num} has {len(row)} cells, expected {len(header)}"
            )
        for name, cell in zip(header, row, strict=False):
            if name not in _TEXT_COLUMNS and (decimal := _DECIMAL.fullmatch(cell.strip())):
                marks.setdefault(decimal[1], f"{name} is {cell} in line {start + rows.line_num}")
        if len(marks) > 1:
            raise InputError(
                f"{' and '.join(marks.values())}: save it with one decimal mark, and without "
                "thousands separators"
            )
        cells.append({n: _cell(n, cell.strip()) for n, cell in zip(header, row, strict=False) if n})
    return pd.DataFrame(cells, columns=[name for name in dict.fromkeys(header) if name])


def _cell(column: str, cell: str) -> object:
    if column in _TEXT_COLUMNS:
        return from_cell(cell)
    words = {"": math.nan, "true": True, "false": False}
    if cell.lower() in words:
        return words[cell.lower()]
    for number in (int, float):
        try:
            return number(cell.replace(",", "."))
        except ValueError:
            continue
    return from_cell(cell)


def is_replay(frame: pd.DataFrame) -> bool:
    """Whether `sim replay` made these results. Its modules build on these, so they load late."""
    return "replay_s" in frame


def check_format(frame: pd.DataFrame) -> None:
    if (
        "format" in frame
        and (pd.to_numeric(frame["format"], errors="coerce") > RESULTS_FORMAT).any()
    ):
        raise InputError(f"the results are in a format newer than {RESULTS_FORMAT}: upgrade pmwal")


def checked(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame`, if it has a sweep's columns with numbers in them."""
    check_format(frame)
    absent = [column for column in (*AXES, *MEASURES) if column not in frame]
    if absent:
        raise InputError(f"not the results of a sweep: there is no column {absent[0]!r}")
    if frame.empty:
        raise InputError("the results have no rows")
    frame = frame.reset_index(drop=True)
    others = [c for c in frame.columns if str(c).endswith(("_ci95_us", "_busy"))]
    for column in ("clients", *MEASURES, *others):
        required = frame["tps"].notna() & ("ci95" not in column) | (column == "clients")
        frame[column] = numbers_in(frame, column, required=required)
    for key in frame.columns.intersection(list(SETTINGS)):
        if SETTINGS[key].type in (int, float):
            frame[key] = numbers_in(frame, key, required=False)
    if "error" in frame and (unexplained := frame["tps"].isna() & (frame["error"] == "")).any():
        raise InputError(f"row {int(unexplained.argmax()) + 1} has neither a tps nor an error")
    return frame


def numbers_in(
    frame: pd.DataFrame, column: str, *, required: "pd.Series[bool] | bool"
) -> "pd.Series[float]":
    """A column as numbers. Its cells may be empty where they are not `required`."""
    numbers = pd.to_numeric(frame[column], errors="coerce")
    wrong = (frame[column].notna() | required) & ~numbers.between(-1e-6, 1e300)
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(f"row {row + 1}: {column} is {frame[column][row]}, expected a number")
    return numbers


def finished(results: pd.DataFrame) -> pd.DataFrame:
    """The rows that did not fail."""
    frame = checked(results)
    frame = frame[frame["tps"] > 0].copy()
    if frame.empty:
        raise InputError("every point of these results failed")
    repeated = frame[frame.duplicated([*AXES, *swept_keys(frame)])]
    if not repeated.empty:
        first = repeated.iloc[0]
        raise InputError(
            f"{first['design']} on {first['device']} appears twice at {first['clients']} clients, "
            "and no column of a setting tells the two apart"
        )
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


def stored(row: Row, column: str) -> dict[str, Any]:
    """A row's `settings` or `provenance`; empty if the column was dropped."""
    text = row.get(column)
    if not isinstance(text, str) or not text:
        return {}
    try:
        found = json.loads(text)
    except ValueError:
        found = None
    if not isinstance(found, dict):
        raise InputError(f"the column {column} of {row['design']} on {row['device']} is damaged")
    return found
