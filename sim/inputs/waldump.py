"""Reads the text output of pg_waldump, versions 12 to 18, in one pass and in bounded memory."""

import re
from pathlib import Path

from models.trace import (
    ABORT,
    COMMIT,
    HAS_IMAGE,
    NO_TRANSACTION,
    WILL_INIT,
    Totals,
    Trace,
)
from sim.common.errors import InputError
from sim.common.text import line_error, quote, read_lines
from sim.inputs.waldump_sample import WINDOW_RECORDS, Sample, Window

#: A longer listing is counted whole, but only a sample of at most this many records is kept.
MAX_KEPT_RECORDS = 1 << 20
_MAX_RECORD_BYTES = 1 << 30
_RECORD_HEADER_BYTES = 24

_RECORD = re.compile(
    r"\s*rmgr:\s+(\S+)\s+len \(rec/tot\):\s*(\d{1,10})/\s*(\d{1,10}),\s+tx:\s*(\d{1,10}),"
    r"\s+lsn: (\w+/\w+),\s+prev (\w+/\w+),\s+desc: (\S+)",
    re.ASCII,
)
_REFERENCE = re.compile(
    r"blkref #(\d{1,3}): rel (\d+/\d+/\d+)(?: fork (\w+))? blk (\d{1,10})"
    r"( \(?FPW(?! for WAL verification))?",
    re.ASCII,
)
_REFERENCE_START = re.compile(r"blkref #\d*(?::|$)")
_SUBTRANSACTIONS = re.compile(r"subxacts:((?: \d{1,10})+)", re.ASCII)
_PREPARED_XID = re.compile(r"_PREPARED (\d{1,10}):", re.ASCII)
#: The command itself, its messages in any language, and what a paste puts around them.
#: Only "first record is after LSN, at LSN" lacks the command's name.
_COMMENTARY = re.compile(
    r"pg_(wal|xlog)dump|^\s*(#|```|$)|^[^/:]{0,60}/[0-9A-F]{1,8}\b[^/:]{1,60}/[0-9A-F]{1,8}\b[^/:]+$",
    re.ASCII,
)
#: Their descriptions quote a name that the application chose, which may hold anything, even a
#: line break. None of them refers to a block.
_QUOTING = {"PREPARE", "MESSAGE", "RESTORE_POINT"}

_ENDS = {"COMMIT": COMMIT, "COMMIT_PREPARED": COMMIT, "ABORT": ABORT, "ABORT_PREPARED": ABORT}
_FORKS = {"": 0, "main": 0, "fsm": 1, "vm": 2, "init": 3}
# pg_waldump does not print which blocks redo builds from nothing; it follows from the record type.
_INITIALISED_BLOCKS = {
    ("Btree", "SPLIT_L"): ("1",),
    ("Btree", "SPLIT_R"): ("1",),
    ("Btree", "NEWROOT"): ("0", "2"),
    ("Btree", "INSERT_META"): ("2",),
    ("Sequence", "LOG"): ("0",),
    ("Gin", "INSERT_LISTPAGE"): ("0",),
    ("Gin", "UPDATE_META_PAGE"): ("0",),
    ("Hash", "INIT_META_PAGE"): ("0",),
    ("Hash", "INIT_BITMAP_PAGE"): ("0",),
    ("Hash", "ADD_OVFL_PAGE"): ("0",),
    ("Hash", "SPLIT_ALLOCATE_PAGE"): ("1",),
    ("BRIN", "CREATE_INDEX"): ("0",),
    ("BRIN", "REVMAP_EXTEND"): ("1",),
}


def read_waldump(path: Path, max_records: int = MAX_KEPT_RECORDS) -> tuple[Trace, list[str]]:
    """The trace in a listing, and notes for the user."""
    parser = _Parser(path, Sample(max_records))
    for lines in read_lines(path):
        parser.feed(lines)
    totals = parser.totals()
    if not totals.records:
        raise InputError(f"{path} has no pg_waldump record, a line that starts with 'rmgr:'")
    if not totals.commits:
        raise InputError(
            f"{path} has {totals.records:,} records but no COMMIT, so no transaction to simulate; "
            "list a longer stretch of the log, without a filter such as --rmgr"
        )
    trace, unowned_bytes = parser.sample.to_trace(path, totals)
    return trace, _describe(path, trace, unowned_bytes) + parser.warnings()


class _Parser:
    def __init__(self, path: Path, sample: Sample) -> None:
        self.sample = sample
        self._path = path
        self._line = 0
        self._records = self._wal_bytes = self._image_bytes = self._prepares = 0
        self._ends = {COMMIT: 0, ABORT: 0}
        self._window: Window | None = None
        self._files: dict[tuple[str, str], int] = {}
        #: The numbers of the blocks that the latest record initialises.
        self._initialised: tuple[str, ...] = ()
        self._last_lsn = self._last_kind = ""
        self._gaps = self._first_gap_line = 0
        #: The first line since the latest record that is not pg_waldump's. Only the last may be.
        self._stray: tuple[int, str] | None = None

    def totals(self) -> Totals:
        commits, aborts = self._ends[COMMIT], self._ends[ABORT]
        return Totals(commits, aborts, self._records, self._wal_bytes, self._image_bytes)

    def feed(self, lines: list[str]) -> None:
        match_record = _RECORD.match
        for line in lines:
            self._line += 1
            match = match_record(line)
            if match is None:
                self._other_line(line)
                continue
            if self._stray:
                number, text = self._stray
                cause = f"expected a pg_waldump record, found {quote(text)}"
                raise line_error(self._path, number, cause)
            manager, own, total, xid, lsn, previous, kind = match.groups()
            size = int(total)
            image = 0 if own == total else size - int(own)
            if image < 0 or not _RECORD_HEADER_BYTES <= size <= _MAX_RECORD_BYTES:
                raise line_error(self._path, self._line, f"no record has the lengths {own}/{total}")
            if previous != self._last_lsn and self._records:
                self._gaps += 1
                self._first_gap_line = self._first_gap_line or self._line
            self._last_lsn, self._last_kind = lsn, kind
            if self._records % WINDOW_RECORDS == 0:
                self._window = self.sample.next_window()
            self._records += 1
            self._wal_bytes += size
            self._image_bytes += image
            end = 0
            if manager == "Transaction":
                self._prepares += kind == "PREPARE"
                if end := _ENDS.get(kind, 0):
                    self._ends[end] += 1
            if window := self._window:
                window.add(size, image, end or (NO_TRANSACTION if xid == "0" else 0), int(xid))
                if end:
                    window.add_ended(_also_ended(xid, line))
                initialised = _INITIALISED_BLOCKS.get((manager, kind), ())
                self._initialised = ("0",) if kind.endswith("+INIT") else initialised
                if kind not in _QUOTING:
                    self._add_references(window, line)

    def _other_line(self, line: str) -> None:
        if not self._records:
            # Anything may precede the listing, except a record that cannot be read.
            if "len (rec/tot)" in line or line.lstrip().startswith("rmgr:"):
                raise line_error(self._path, self._line, f"cannot read the record {quote(line)}")
        elif self._last_kind in _QUOTING and "rmgr:" not in line:
            return
        elif line.lstrip().startswith("blkref #"):
            if self._window:
                self._add_references(self._window, line)
        elif not self._stray and ("rmgr:" in line or not _COMMENTARY.search(line)):
            self._stray = self._line, line
        elif self._stray and "rmgr:" in line:
            raise line_error(self._path, self._stray[0], f"cannot read {quote(self._stray[1])}")

    def _add_references(self, window: Window, line: str) -> None:
        references = _REFERENCE.findall(line)
        found = len(references)
        if found != line.count("blkref #") and found != len(_REFERENCE_START.findall(line)):
            self._stray = self._stray or (self._line, line)
        for number, relation, fork, block, image in references:
            if fork not in _FORKS or int(block) >> 32:
                raise line_error(self._path, self._line, f"cannot read blkref #{number}")
            file = self._files.setdefault((relation, fork or "main"), len(self._files))
            flags = _FORKS[fork] | (HAS_IMAGE if image else 0)
            if number in self._initialised:
                flags |= WILL_INIT
            window.add_reference(file << 32 | int(block), flags)

    def warnings(self) -> list[str]:
        warnings = []
        if self._stray:
            number, text = self._stray
            warnings.append(
                f"warning: {self._path}, line {number}: the listing ends with {quote(text)}, which "
                "is not a whole record. What could not be read was left out."
            )
        if self._gaps:
            warnings.append(
                f"warning: {self._path}: {self._gaps:,} of the records do not follow the one "
                f"before, first at line {self._first_gap_line}. If the listing was filtered, "
                "the load is understated."
            )
        if self._prepares:
            warnings.append(
                f"warning: {self._path} has {self._prepares:,} two-phase commits. Each is "
                "simulated with one flush, though PREPARE waits for another."
            )
        return warnings


def _also_ended(xid: str, line: str) -> list[int]:
    """What a commit or abort ends besides its own id: subtransactions, or a prepared one."""
    prepared = _PREPARED_XID.search(line) if xid == "0" else None
    children = _SUBTRANSACTIONS.search(line)
    return [int(each) for found in (prepared, children) if found for each in found[1].split()]


def _describe(path: Path, trace: Trace, unowned_bytes: int) -> list[str]:
    totals = trace.totals
    notes = [
        f"{path}: pg_waldump listing of {totals.commits:,} commits, {totals.aborts:,} aborts, "
        f"{totals.records:,} records and {totals.wal_bytes:,} bytes, of which "
        f"{totals.image_bytes:,} are page images.",
        "A listing has no CPU times or row locks, so they are assumed: set "
        "workload.cpu_per_txn, or fit it to pgbench runs with `sim predict --save`. "
        "Every commit is taken to be synchronous.",
    ]
    if totals.image_bytes > totals.wal_bytes / 2:
        notes.append(
            f"warning: page images are {totals.image_bytes / totals.wal_bytes:.0%} of {path}. "
            "They are replayed as listed. They peak just after a checkpoint, so list a whole "
            "checkpoint cycle for a typical load."
        )
    kept_bytes = sum(trace.record_bytes)
    if unowned_bytes > kept_bytes / 2:
        notes.append(
            f"warning: {unowned_bytes / kept_bytes:.0%} of the bytes in {path} belong to no "
            "transaction that ends in it (vacuum, hint images, unfinished work). They are "
            "simulated as part of the commits that follow them."
        )
    if len(trace.record_bytes) < totals.records:
        drift = kept_bytes / trace.record_flags.count(COMMIT) * totals.commits / totals.wal_bytes
        notes.append(
            f"{'warning: ' if abs(drift - 1) > 0.05 else ''}{path} is long, so "
            f"{len(trace.record_bytes):,} records from evenly spaced stretches stand for it. "
            f"Their bytes per commit differ from the whole listing's by {drift - 1:+.1%}."
        )
    return notes
