"""Tables of results as CSV, JSON or Parquet, chosen by the file's suffix."""

import json
import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from sim.common.errors import InputError
from sim.common.install import require_extra

if TYPE_CHECKING:
    import pandas as pd

#: The `format` column of results. Raise it only when an old reader would misread a new file.
RESULTS_FORMAT = 1
HTML_SUFFIXES = (".html", ".htm")
TABLE_SUFFIXES = (".csv", ".json", ".parquet")

# A spreadsheet runs a cell that starts like this. Quotes that are already there count too, so
# that taking one quote off always gives the text back.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-=+@])")
_NUMBER = re.compile(r"[-+]?\d+[.,]?\d*(?:[eE][-+]?\d+)?")


def check_path(path: str | os.PathLike[str], suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> None:
    """Refuse, before any work, a file that could not be written after it."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"cannot write {target}: it is a folder")
    if _is_stream(target):
        return
    if target.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {target}: its name must end in {' or '.join(suffixes)}")
    if target.suffix.lower() == ".parquet":
        require_extra("pyarrow", "parquet", "Parquet")
    # Renaming a draft over it would succeed.
    if target.exists() and not target.stat().st_mode & 0o222:
        raise InputError(f"cannot write {target}: it is read-only")
    folder = target.resolve().parent
    if not folder.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None


def check_distinct(
    outputs: Iterable[str | os.PathLike[str] | None], inputs: Iterable[Path] = ()
) -> None:
    """Refuse an output that would replace an input or another output."""
    taken = dict.fromkeys((path.resolve() for path in inputs), "an input")
    for path in filter(None, outputs):
        target = Path(path).resolve()
        if target in taken and not _is_stream(target):
            raise InputError(f"cannot write {path}: it is also {taken[target]}")
        taken[target] = "another output"


def write(frame: "pd.DataFrame", path: str | os.PathLike[str]) -> None:
    """Write a table. JSON is a list with one object for each row."""
    check_path(path)
    suffix = Path(path).suffix.lower()
    if suffix == ".parquet":
        write_bytes(frame.to_parquet(index=False), path)
    elif suffix == ".json":
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
        write_bytes((json.dumps(rows, indent=1) + "\n").encode(), path)
    else:
        safe = frame.rename(columns=_as_text)
        for position, dtype in enumerate(frame.dtypes):
            if dtype.kind not in "biuf":
                safe.isetitem(position, safe.iloc[:, position].astype(object).map(_as_text).array)
        write_bytes(safe.to_csv(index=False, lineterminator="\n").encode(errors="replace"), path)


def write_bytes(data: bytes, path: str | os.PathLike[str]) -> None:
    """Replace a file whole: a kill or a second run never leaves half of one."""
    if _is_stream(Path(path)):
        Path(path).write_bytes(data)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".pmwal-{os.urandom(8).hex()}")
    try:
        draft.write_bytes(data)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def from_cell(cell: str) -> str:
    """Undo what `write` does to keep a cell from running as a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()
