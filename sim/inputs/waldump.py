"""Reads the text output of pg_waldump, versions 12 to 18, in one pass and in bounded memory."""

import re
from datetime import datetime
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
from sim.common.text import line_error, quote, read_head, read_lines
from sim.inputs.pasted import as_printed
from sim.inputs.waldump_sample import WINDOW_RECORDS, Sample, Window

#: A longer listing is counted whole, but only a sample of at most this many records is kept.
MAX_KEPT_RECORDS = 1 << 20
_MAX_RECORD_BYTES = 1 << 30
_RECORD_HEADER_BYTES = 24
#: Transactions that log one of this many first records show which began before the listing.
_OPENING_RECORDS = 256
_MAX_OPEN_TRANSACTIONS = 1 << 19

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
_TIME = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}) ([^;]*)", re.ASCII)
#: A commit that drops files, or that asks for it, is flushed whatever else was logged.
_FORCED_FLUSH = re.compile(r"; (?:rels:|sync\b)")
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

_TOO_OLD = "this is from a PostgreSQL older than version 10, whose lengths have another meaning"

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
    head = read_head(path)
    is_pasted = as_printed(head) != head
    for lines in read_lines(path):
        parser.feed(list(map(as_printed, lines)) if is_pasted else lines)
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


class _Commits:
    """What the commit records tell beyond their count: their rate, and which are not flushed.

    PostgreSQL does not wait for the commit of a transaction that logged nothing else, such as one
    that changed only unlogged or temporary tables (`RecordTransactionCommit` in xact.c).
    """

    def __init__(self) -> None:
        #: The transactions that have logged a record and not yet ended.
        self.open: set[str] = set()
        self.newest_at_start = 0
        self._lone = 0
        self._first_lone: list[int] = []
        self._first_line = self._last_line = ""

    def end(self, end: int, xid: str, line: str) -> list[int]:
        """Take a commit or an abort. Returns what it ends besides `xid`."""
        others = _also_ended(xid, line) if xid == "0" or "subxacts" in line else []
        before = len(self.open)
        self.open.discard(xid)
        if others:
            self.open.difference_update(map(str, others))
        logged = len(self.open) < before
        if len(self.open) > _MAX_OPEN_TRANSACTIONS:
            self.open.difference_update(sorted(self.open, key=int)[: len(self.open) // 2])
        if end == COMMIT:
            self._first_line, self._last_line = self._first_line or line, line
            if not logged and xid != "0" and not _FORCED_FLUSH.search(line):
                self._lone += 1
                if len(self._first_lone) < _MAX_OPEN_TRANSACTIONS:
                    self._first_lone.append(int(xid))
        return others

    def unflushed(self) -> int:
        """An older transaction may have logged its work before the listing starts.

        So those count only if such commits go on, in greater numbers, after the start.
        """
        older = sum(xid < self.newest_at_start for xid in self._first_lone)
        return self._lone if self._lone > 2 * older else self._lone - older

    def per_s(self, commits: int) -> float:
        first, last = _TIME.search(self._first_line), _TIME.search(self._last_line)
        # The times are local, so they cannot be compared across a change to summer time.
        if not first or not last or first[2].strip() != last[2].strip():
            return 0.0
        try:
            span = datetime.fromisoformat(last[1]) - datetime.fromisoformat(first[1])
        except ValueError:
            return 0.0
        return (commits - 1) / span.total_seconds() if span.total_seconds() > 0 else 0.0


class _Parser:
    def __init__(self, path: Path, sample: Sample) -> None:
        self.sample = sample
        self._path = path
        self._line = 0
        self._records = self._wal_bytes = self._image_bytes = self._prepares = 0
        self._ends = {COMMIT: 0, ABORT: 0}
        self._commits = _Commits()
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
        return Totals(
            commits,
            aborts,
            self._records,
            self._wal_bytes,
            self._image_bytes,
            # A filter may have removed a transaction's other records.
            unflushed_commits=self._commits.unflushed() if self._gaps * 100 < commits else 0,
            commits_per_s=self._commits.per_s(commits),
        )

    def feed(self, lines: list[str]) -> None:
        match_record, add_open = _RECORD.match, self._commits.open.add
        for line in lines:
            self._line += 1
            match = match_record(line)
            if match is None:
                self._other_line(line)
                continue
            if self._stray:
                raise self._unreadable(*self._stray)
            manager, own, total, xid, lsn, previous, kind = match.groups()
            size = int(total)
            image = 0 if own == total else size - int(own)
            if image < 0 or not _RECORD_HEADER_BYTES <= size <= _MAX_RECORD_BYTES:
                raise line_error(self._path, self._line, f"no record has the lengths {own}/{total}")
            # Before version 10 the first length was that of the main data alone.
            if image and (size - image < _RECORD_HEADER_BYTES or manager == "Transaction"):
                raise line_error(self._path, self._line, _TOO_OLD)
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
            if end:
                also_ended = self._commits.end(end, xid, line)
            else:
                add_open(xid)
                if self._records <= _OPENING_RECORDS:
                    self._commits.newest_at_start = max(self._commits.newest_at_start, int(xid))
            if window := self._window:
                window.add(size, image, end or (NO_TRANSACTION if xid == "0" else 0), int(xid))
                if end:
                    window.add_ended(also_ended)
                initialised = _INITIALISED_BLOCKS.get((manager, kind), ())
                self._initialised = ("0",) if kind.endswith("+INIT") else initialised
                if kind not in _QUOTING:
                    self._add_references(window, line)

    def _other_line(self, line: str) -> None:
        if not self._records:
            # Anything may precede the listing, except a record that cannot be read.
            if "len (rec/tot)" in line or line.lstrip().startswith("rmgr:"):
                raise self._unreadable(self._line, line)
        elif self._last_kind in _QUOTING and "rmgr:" not in line:
            return
        elif line.lstrip().startswith("blkref #"):
            if self._window:
                self._add_references(self._window, line)
        elif not self._stray and ("rmgr:" in line or not _COMMENTARY.search(line)):
            self._stray = self._line, line
        elif self._stray and "rmgr:" in line:
            raise self._unreadable(*self._stray)

    def _unreadable(self, number: int, line: str) -> InputError:
        if ", bkp: " in line:
            return line_error(self._path, number, _TOO_OLD)
        cause = (
            f"expected a pg_waldump record, found {quote(line)}. If the lines were wrapped or "
            "given a prefix, save the listing again with `pg_waldump ... > FILE`"
        )
        return line_error(self._path, number, cause)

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
        "It does not show synchronous_commit either; if that is off, set workload.async_share.",
    ]
    if totals.unflushed_commits:
        notes.append(
            f"{totals.unflushed_commits:,} of its commits logged nothing else, as with unlogged or "
            "temporary tables. PostgreSQL does not wait for those; they set workload.async_share."
        )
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
