"""Decides what each entry of a report of fio measured.

What ran counts for more than what the options say: the text output omits them, and JSON merges all
`[global]` sections into one.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sim.common.errors import InputError
from sim.common.text import quote, read_text
from sim.inputs.fio_entry import Entry, Side, Tail, size_bytes
from sim.inputs.fio_json import json_entries
from sim.inputs.fio_text import text_entries
from sim.inputs.pasted import as_printed

_MAX_LINES = 2_000_000
_ASYNC_ENGINES = ("aio", "uring")
#: These do no I/O on a disk, or none that a system call stands for.
_NO_DISK_ENGINES = ("null", "cpuio", "net", "netsplice", "libpmem", "dev-dax", "pmemblk")
_PACING_OPTIONS = ("rate", "rate_iops", "thinktime")
#: A direct write waits once. With O_SYNC it also waits for the flush: 2.2 to 2.8 times on ext4.
_SYNCED_WAITS = 1.8
_ADD_OPTIONS = "Put fio's command line above its text output, or use JSON with one [global] section"

Op = Literal["fdatasync", "dsync", "direct", "read"]


@dataclass(frozen=True)
class Job:
    """The reads or the writes of one entry in a report. With a sync, an operation includes it."""

    name: str
    #: Jobs with the same group ran at the same time.
    group: tuple[object, ...]
    op: Op
    size_bytes: float
    ops_per_s: float
    latency_ns: float
    tail: Tail | None


@dataclass
class Remarks:
    notes: list[str] = field(default_factory=list)
    #: Why each job that measures nothing was left out.
    left_out: list[str] = field(default_factory=list)


def read_jobs(path: Path, remarks: Remarks) -> list[Job]:
    """The jobs that measure a disk. `remarks` is told of the others."""
    read = [_Reading(path, entry, remarks) for entry in _entries(path, remarks)]
    copies = Counter((each.group, each.name) for each in read)
    found = [(each, each.jobs(copies[each.group, each.name])) for each in read]
    left_out = {each.group for each, own in found if not own and each.uses_disk()}
    for each, own in found:
        if own and each.group in left_out:
            remarks.notes.append(
                f"warning: {each.name} ran at the same time as a job that is left out, and "
                "was slowed by it. Separate the jobs with --stonewall."
            )
    return [job for _, own in found for job in own]


def _entries(path: Path, remarks: Remarks) -> list[Entry]:
    raw = read_text(path)
    if raw.count("\n") > _MAX_LINES or raw.count("{") + raw.count("[") > _MAX_LINES:
        raise InputError(f"{path} has over {_MAX_LINES:,} lines or JSON objects, the limit for fio")
    text = as_printed(raw)
    # A backslash means something in JSON, so a report is cleaned only if it has to be.
    entries = json_entries(path, raw if re.search(r'^[ \t]*"fio version"', raw, re.M) else text)
    # `--output-format=normal,json` prints each job twice.
    seen = {_identity(entry) for entry in entries}
    try:
        entries += [entry for entry in text_entries(path, text) if _identity(entry) not in seen]
    except InputError as error:
        if not entries:
            raise
        remarks.notes.append(f"Only the JSON was read. {error}.")
    if not entries:
        raise InputError(f"{path} has no results of a job; did fio finish?")
    return entries


def _identity(entry: Entry) -> tuple[str, float]:
    return entry.jobname, max((side.runtime_ms for side in entry.sides.values()), default=0)


class _Reading:
    def __init__(self, path: Path, entry: Entry, remarks: Remarks) -> None:
        self._entry = entry
        self._options = entry.options
        self._known = entry.options_are_known
        self._remarks = remarks
        self.name = f"{path}, job {quote(entry.jobname)}"
        # A job can wait its turn without starting a new group.
        turn = [self._options.get(option) for option in ("wait_for", "startdelay")]
        self.group = (path, entry.run, entry.host, entry.group, *turn)
        #: How many of fio's processes or threads the entry adds up.
        self._threads = 1

    def jobs(self, copies: int) -> list[Job]:
        """`copies` entries of the group have this name."""
        entry = self._entry
        if entry.error:
            raise InputError(f"{self.name} failed with error {entry.error}")
        if (engine := self._options.get("ioengine")) in _NO_DISK_ENGINES:
            return self._skip(f"its engine {engine} does not measure a disk")
        if set(entry.sides) == {"mixed"}:
            return self._skip("unified_rw_reporting merges its reads and writes")
        if not entry.sides:
            return self._skip("it has no reads or writes")
        self._count_threads(copies)
        writes, reads = entry.sides.get("write"), entry.sides.get("read")
        return (self._write(writes) if writes else []) + (self._read(reads) if reads else [])

    def uses_disk(self) -> bool:
        return self._options.get("ioengine") not in _NO_DISK_ENGINES and bool(self._entry.sides)

    def _count_threads(self, copies: int) -> None:
        """Not every version lists `group_reporting`, so it is told from its effects."""
        asked = self._count("numjobs") if copies == 1 else 1
        self._threads = max(asked, self._entry.threads or 1)
        if self._entry.is_merged or (self._known and self._threads > asked):
            self._warn(
                "adds up several jobs but lists the options of one, so all are taken to be alike. "
                "If they are not, run fio without group_reporting."
            )

    def _write(self, writes: Side) -> list[Job]:
        entry = self._entry
        asked = [self._count(name) for name in ("fdatasync", "fsync") if self._is_on(name)]
        if self._is_on("sync_file_range") and not asked and not self._is_on("sync"):
            return self._skip("sync_file_range does not flush the drive's cache")
        synced = bool(entry.syncs or entry.sync_ns or (asked and entry.syncs is None))
        if self._known and synced != bool(asked):
            self._known = False
            self._warn(
                f"{'synced' if synced else 'never synced'}, whatever its options say. It is read "
                "by what it did; the options may be those of a later [global] section."
            )
        if synced:
            # The text does not show O_DIRECT, but an asynchronous engine is of no use without it.
            direct = self._is_direct() if self._known else self._is_async()
            self._check_overwrite(writes)
            return self._synced(writes, "dsync" if direct else "fdatasync", asked)
        if not self._known:
            return self._write_of_unknown_kind(writes)
        if not (self._is_on("sync") or self._is_direct()):
            return self._skip(
                "its writes are neither direct nor synced, so they time the page cache"
            )
        if self._reached_disk("write", writes) is False:
            self._warn("hardly waited for a disk. Its file may be in memory, or O_DIRECT ignored.")
        if not self._is_on("sync"):
            return self._job(writes, "direct")
        self._check_overwrite(writes)
        return self._job(writes, "dsync" if self._is_direct() else "fdatasync")

    def _write_of_unknown_kind(self, writes: Side) -> list[Job]:
        if (busy := self._busy(writes)) is not None and busy < 0.5 and self._entry.syncs is None:
            return self._skip(
                f"its writes explain {busy:.0%} of its time, and the rest may be syncs that the "
                f"report omits. {_ADD_OPTIONS}"
            )
        if not self._reached_disk("write", writes):
            return self._skip(
                "nothing shows that its writes were direct or synced, so they may time the page "
                f"cache. {_ADD_OPTIONS}"
            )
        waits = self._waits() or 0
        if waits >= _SYNCED_WAITS and not self._is_async():
            self._warn(f"waited {waits:.1f} times a write, so O_SYNC is assumed. {_ADD_OPTIONS}.")
            return self._job(writes, "fdatasync")
        self._note(f"its writes reached the disk, so O_DIRECT is assumed. {_ADD_OPTIONS}.")
        return self._job(writes, "direct")

    def _read(self, reads: Side) -> list[Job]:
        if not self._known and not self._reached_disk("read", reads):
            return self._skip(f"nothing shows that its reads were direct. {_ADD_OPTIONS}")
        if self._known and not self._is_direct():
            return self._skip("its reads are not direct, so they may time the page cache")
        if not self._options.get("rw", self._options.get("readwrite", "")).startswith("rand"):
            return self._skip("its reads are sequential, and only random reads are modelled")
        return self._job(reads, "read")

    def _synced(self, writes: Side, op: Op, asked: list[int]) -> list[Job]:
        """A batch of writes and then a sync make one operation."""
        entry = self._entry
        sync_ns = entry.sync_ns
        if entry.syncs and writes.count:
            batch = max(1, round(writes.count / entry.syncs))
            if self._known and abs(writes.count / min(asked) - entry.syncs) <= 2 * self._threads:
                batch = min(asked)
            # Some versions also sync after each read of a mixed job.
            sync_ns *= max(1, entry.syncs / writes.count)
        elif asked:
            batch = min(asked)
        else:
            between_ns = self._threads * 1e9 / writes.per_s - writes.mean_ns
            batch = max(1, round(sync_ns / between_ns)) if between_ns > 0 else 1
            if batch > 1:
                self._note(f"it does not count its syncs; its rate means one for {batch} writes.")
        if sync_ns and writes.mean_ns and not self._is_async():
            return self._job(writes, op, batch, sync_ns)
        depth = max(1, self._depth() / batch)
        if depth > 1 and self._options.get("ioengine") == "libaio":
            if not writes.mean_ns:
                return self._skip("it does not show whether its syncs ran one at a time")
            # A sync that is queued like a write takes its share of the depth. fio 3.33 instead
            # waits for each, and then the times of writes and syncs do not add up to the depth.
            syncing = writes.per_s / batch * sync_ns / 1e9 / self._threads / self._depth()
            if syncing < 0.01 or syncing + (self._busy(writes) or 0) > 1.005:
                depth = 1
                self._note("this version of fio runs libaio's syncs one at a time.")
        return self._from_rate(writes, op, batch, depth)

    def _job(self, side: Side, op: Op, batch: int = 1, sync_ns: float = 0.0) -> list[Job]:
        if not side.mean_ns:
            return self._from_rate(side, op, batch, self._depth())
        latency_ns = batch * side.mean_ns + sync_ns
        by_rate_ns = self._threads * self._depth() * 1e9 * batch / side.per_s
        is_steady = len(self._entry.sides) == 1 and self._depth() == 1 and not self._is_paced()
        if latency_ns > 1.5 * by_rate_ns or (is_steady and latency_ns < by_rate_ns / 2):
            self._warn(
                f"reports a latency of {latency_ns / 1000:.1f} us, which is used, but its rate "
                f"means {by_rate_ns / 1000:.1f} us. Was it paced, or the machine busy?"
            )
        tail = self._entry.sync_tail if sync_ns else side.tail
        size, per_s = batch * side.size_bytes, side.per_s / batch
        return [Job(self.name, self.group, op, size, per_s, latency_ns, tail)]

    def _from_rate(self, side: Side, op: Op, batch: int, depth: float) -> list[Job]:
        """Old versions, gtod_reduce and asynchronous engines leave some of the time unreported."""
        if self._is_paced():
            return self._skip("it is paced, and does not report its whole latency")
        self._note("its latency is taken from its rate.")
        per_s = side.per_s / batch
        latency_ns = self._threads * depth * 1e9 / per_s
        return [Job(self.name, self.group, op, batch * side.size_bytes, per_s, latency_ns, None)]

    def _check_overwrite(self, writes: Side) -> None:
        why = (
            "a sync of a new file also commits its extents, which took 2 to 3 times as long on "
            "ext4; PostgreSQL overwrites its segments"
        )
        if not self._known and not self._is_on("overwrite"):
            self._note(f"it is assumed to have run with --overwrite=1. Otherwise {why}.")
            return
        file_bytes = size_bytes(self._options.get("size", "")) or float("inf")
        was_written = (
            self._is_on("overwrite")
            or self._options.get("filename", "").startswith("/dev/")
            or "read" in self._entry.sides
            or writes.count * writes.size_bytes > 10 * file_bytes * self._threads
        )
        if not was_written:
            self._warn(f"ran without --overwrite=1, so the disk may look too slow: {why}.")

    def _reached_disk(self, name: str, side: Side) -> bool | None:
        """Whether requests went past the page cache, by the disk's counters or the job's waits."""
        requests = self._entry.disk_requests.get(name)
        # The disk's counters are sampled, and miss the end of a short run.
        if requests and side.runtime_ms >= 900 and requests < side.count / 4:
            return False
        waits = self._waits()
        # A paced job waits too, but outside its requests.
        if waits and waits * self._depth() >= 0.5 and (self._busy(side) or 1) >= 0.25:
            return True
        if requests and side.count and self._is_async():
            return requests >= side.count / 2
        return None if waits is None or self._is_async() or waits >= 0.5 else False

    def _waits(self) -> float | None:
        """Context switches for each request."""
        entry = self._entry
        requests = sum(side.count for name, side in entry.sides.items() if name != "mixed")
        return entry.context_switches / requests if entry.context_switches and requests else None

    def _busy(self, side: Side) -> float | None:
        """The share of the job's threads and depth that these requests kept busy."""
        return side.per_s * side.mean_ns / 1e9 / self._threads / self._depth() or None

    def _depth(self) -> int:
        return self._count("iodepth") if self._is_async() else 1

    def _is_async(self) -> bool:
        return any(part in self._options.get("ioengine", "") for part in _ASYNC_ENGINES)

    def _is_paced(self) -> bool:
        return any(map(self._is_on, _PACING_OPTIONS))

    def _is_direct(self) -> bool:
        return self._is_on("direct") or self._options.get("buffered") == "0"

    def _is_on(self, option: str) -> bool:
        # An option without a value, such as --direct, is on.
        return self._options.get(option, "0") not in ("0", "none", "false")

    def _count(self, option: str) -> int:
        text = self._options.get(option) or "1"
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise InputError(f"{self.name}: the option {option} is {quote(text)}, not a count")
        return max(1, int(text))

    def _note(self, text: str) -> None:
        self._remarks.notes.append(f"{self.name}: {text}")

    def _warn(self, text: str) -> None:
        self._remarks.notes.append(f"warning: {self.name} {text}")

    def _skip(self, why: str) -> list[Job]:
        self._remarks.left_out.append(f"{self.name} is left out: {why}.")
        return []
