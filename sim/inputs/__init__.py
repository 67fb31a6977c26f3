"""Users' files, recognised by their content.

Each reader returns what it read and a list of notes: what was assumed and how to set it, and
warnings, which start with "warning: ". What cannot be read raises `InputError`.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from models.devices import BlockProfile
from models.trace import Trace
from sim.common.errors import InputError
from sim.common.text import quote, read_head
from sim.inputs.fio_text import RESULTS
from sim.inputs.pasted import as_printed

Kind = Literal["pg_test_fsync", "fio", "pg_waldump", "a CSV trace", "toml"]
WORKLOAD_KINDS = ("pg_waldump", "a CSV trace")

_METHOD = r"(?:open_datasync|fdatasync|fsync\w{0,20}|open_sync)"
_SIGNS: dict[Kind, str] = {
    "fio": rf'^[^#\n]*(?:"fio version"\s*:|{RESULTS})',
    "pg_waldump": r"^[^#\n]{0,200}rmgr:\s+\S+\s+len \(rec/tot\):",
    "pg_test_fsync": rf"^[^\w\n#]{{0,80}}{_METHOD}[^\S\n]+[-\d]"
    rf"|^[^#=\n]{{0,80}}\b{_METHOD}[\s|*`]{{1,80}}\d+[.,]\d{{3}} \S+/",
}
_TOML = re.compile(r"""\[[\w.\[\]"' -]+\]\s*(#.*)?$|[\w."'-]+\s*=""")
#: Output of the right programs in the wrong form.
_NEAR_MISSES = {
    r"^Type\s+N\s+\(%\)\s+Record size": "pg_waldump's statistics; run it without --stats",
    r"^\d;fio-\d": "fio's terse output; run fio with --output-format=json, or with no format",
    r'\\"fio version\\"': "fio's report inside a JSON string; take it out, as with `jq -r`",
    r": \(g=\d+\): rw=": "the start of fio's output, and no results; did fio finish?",
    r"fsync/fdatasync/sync_file_range:|\b(read|write): IOPS=": "only a part of fio's output; "
    "give all of it, from the line with (g=0) on",
    r"^ *tps = \d": "pgbench's output, which goes into a table of runs for `sim predict`",
    r"^pg_waldump: .*": "only a message of pg_waldump, and no records: {match}",
}


def recognise(path: Path) -> Kind | None:
    """What a file holds, judged by its first megabyte."""
    head = as_printed(read_head(path))
    for kind, sign in _SIGNS.items():
        if re.search(sign, head, re.MULTILINE):
            return kind
    lines = (line.strip() for line in head.split("\n"))
    first = next((line for line in lines if line and not line.startswith("#")), "")
    # Excel names a CSV file's separator in a first line such as `sep=;`.
    if _TOML.match(first) and not re.fullmatch("sep=.?", first):
        return "toml"
    from sim.inputs.record_csv import has_record_header

    return "a CSV trace" if has_record_header(head) else None


def read_device(paths: Sequence[Path], row: str | None = None) -> tuple[BlockProfile, list[str]]:
    """A disk fitted to one output of pg_test_fsync, or to one or more reports of fio."""
    from sim.inputs.fio import read_fio
    from sim.inputs.fsync import read_pg_test_fsync

    kinds = [recognise(path) for path in paths]
    for path, kind in zip(paths, kinds, strict=True):
        if kind not in ("pg_test_fsync", "fio"):
            raise _not_a(path, kind, "the output of pg_test_fsync or fio")
    if kinds == ["pg_test_fsync"]:
        return read_pg_test_fsync(paths[0], row)
    if "pg_test_fsync" in kinds:
        path = paths[kinds.index("pg_test_fsync")]
        raise InputError(f"{path} is from pg_test_fsync; only fio's reports can be combined")
    if row is not None:
        raise InputError(f"{paths[0]} is from fio, and has no row {row!r} to choose")
    return read_fio(paths)


def read_workload(path: Path) -> tuple[Trace, list[str]]:
    """The trace in a listing of pg_waldump, or in a CSV file of records."""
    from sim.inputs.record_csv import read_record_csv
    from sim.inputs.waldump import read_waldump

    kind = recognise(path)
    if kind == "a CSV trace":
        return read_record_csv(path)
    if kind != "pg_waldump":
        raise _not_a(path, kind, "a listing of pg_waldump, or CSV with the columns size and commit")
    return read_waldump(path)


def where_to_give(kind: Kind) -> str:
    """The end of a message about a file that came after the wrong flag."""
    what = kind if kind == "a CSV trace" else f"the output of {kind}"
    return f"{what}: give it to {'--workload' if kind in WORKLOAD_KINDS else '--device'}"


def _not_a(path: Path, kind: Kind | None, expected: str) -> InputError:
    if kind == "toml":
        return InputError(f"{path} is TOML; expected {expected}")
    if kind:
        return InputError(f"{path} is {where_to_give(kind)}")
    head = as_printed(read_head(path))
    for sign, what in _NEAR_MISSES.items():
        if match := re.search(sign, head, re.MULTILINE):
            return InputError(f"{path} holds {what.format(match=quote(match[0]))}")
    for number, line in enumerate(head.split("\n"), 1):
        if line.strip():
            return InputError(
                f"{path} is not TOML or {expected}; it starts at line {number} with {quote(line)}"
            )
    return InputError(f"{path} has only blank lines")
