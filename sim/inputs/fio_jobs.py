"""Reads the jobs in fio's `json` and `json+` reports."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sim.common.errors import InputError
from sim.common.text import line_error, quote, read_text

_REPORT_START = re.compile(r'[{\[]\s*("|\{\s*")')
_ASYNC_ENGINES = ("aio", "uring")
#: These do no I/O on a disk, or none that a system call stands for.
_NO_DISK_ENGINES = ("null", "cpuio", "net", "netsplice", "libpmem", "dev-dax", "pmemblk")
_PACING_OPTIONS = ("rate", "rate_iops", "thinktime")

Op = Literal["fdatasync", "dsync", "direct", "read"]


@dataclass(frozen=True)
class Job:
    """The reads or the writes of one entry in a report. With a sync, an operation includes it."""

    name: str
    #: Jobs with the same group ran at the same time.
    group: tuple[str, int, object]
    op: Op
    size_bytes: float
    ops_per_s: float
    latency_ns: float
    #: The 99th and 99.9th percentiles over the mean, if the report has them.
    tail: tuple[float, float] | None


def read_jobs(path: Path, notes: list[str]) -> list[Job]:
    """The jobs that measure a disk. `notes` is told of the others."""
    jobs = []
    for index, report in enumerate(_reports(path, read_text(path))):
        entries = report.get("jobs") or report.get("client_stats")
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise InputError(f"{path}: the report has no jobs; fio may have failed to start them")
        entries = [entry for entry in entries if entry.get("jobname") != "All clients"]
        read = [_Entry(path, index, report, entry, notes) for entry in entries]
        copies = Counter((entry.group, entry.name) for entry in read)
        found = [(entry, entry.jobs(copies[entry.group, entry.name])) for entry in read]
        left_out = {entry.group for entry, own in found if not own and entry.uses_disk()}
        for entry, own in found:
            jobs += own
            if own and entry.group in left_out:
                notes.append(
                    f"warning: {entry.name} ran at the same time as a job that is left out, and "
                    "was slowed by it. Separate the jobs with --stonewall."
                )
    return jobs


def _reports(path: Path, text: str) -> Iterator[dict[str, Any]]:
    """Each JSON report in a text. fio prints notes around them, and users join files."""
    position = 0
    while (version := text.find('"fio version"', position)) >= 0:
        start = _REPORT_START.search(text, position, version + 1)
        if start is None:
            line = text.count("\n", 0, version) + 1
            raise line_error(path, line, "the report's opening brace is missing")
        try:
            value, position = json.JSONDecoder().raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            rest = text[error.pos :].strip()
            cut = "\n" not in rest and not rest.endswith(("}", "]"))
            cause = "the report is cut short" if cut else f"invalid JSON: {error.msg}"
            raise line_error(path, error.lineno, cause) from None
        except (RecursionError, ValueError):
            raise InputError(f"{path} holds JSON that is not a report of fio") from None
        for report in value if isinstance(value, list) else [value]:
            if isinstance(report, dict) and "fio version" in report:
                yield report


class _Entry:
    def __init__(
        self,
        path: Path,
        index: int,
        report: dict[str, Any],
        entry: dict[str, Any],
        notes: list[str],
    ) -> None:
        self._entry = entry
        self._notes = notes
        self.name = f"{path}, job {quote(str(entry.get('jobname', '')))}"
        self._options: dict[str, str] = {}
        for options in (report.get("global options"), entry.get("job options")):
            if isinstance(options, dict):
                self._options |= {key: str(value).strip().lower() for key, value in options.items()}
        # A job can wait its turn without starting a new group.
        turn = [self._options.get(option) for option in ("wait_for", "startdelay")]
        self.group = (str(path), index, str((entry.get("hostname"), entry.get("groupid"), turn)))
        #: How many of fio's processes or threads the entry adds up.
        self._threads = 1

    def jobs(self, copies: int) -> list[Job]:
        """`copies` entries of the group have this name."""
        if self._entry.get("error") not in (None, 0, "0"):
            raise InputError(f"{self.name} failed with error {self._entry['error']}")
        if (engine := self._options.get("ioengine")) in _NO_DISK_ENGINES:
            return self._skip(f"its engine {engine} does not measure a disk")
        if "mixed" in self._entry:
            return self._skip("unified_rw_reporting merges its reads and writes")
        active = self._active_sides()
        if not active:
            return self._skip("it has no reads or writes")
        self._count_threads(copies)
        return [
            job for side in active for job in (self._write() if side == "write" else self._read())
        ]

    def uses_disk(self) -> bool:
        return self._options.get("ioengine") not in _NO_DISK_ENGINES and bool(self._active_sides())

    def _active_sides(self) -> list[str]:
        return [side for side in ("write", "read") if self._number(side, "iops", default=0)]

    def _count_threads(self, copies: int) -> None:
        """Not every version lists `group_reporting`, so it is told from its effects."""
        self._threads = self._count("numjobs") if copies == 1 else 1
        # job_runtime is summed over the threads, and a side's runtime is that of the longest.
        longest_ms = sum(self._number(side, "runtime", default=0) for side in ("write", "read"))
        seen = round(self._number("job_runtime", default=0) / longest_ms) if longest_ms else 0
        if seen > self._threads:
            self._threads = seen
            self._notes.append(
                f"warning: {self.name} adds up several jobs but lists the options of one, so all "
                "are taken to be alike. If they are not, run fio without group_reporting."
            )

    def _skip(self, why: str) -> list[Job]:
        self._notes.append(f"warning: {self.name} is left out: {why}.")
        return []

    def _is_on(self, option: str) -> bool:
        # An option without a value, such as --direct, is on.
        return self._options.get(option, "0") not in ("0", "none", "false")

    def _is_direct(self) -> bool:
        return self._is_on("direct") or self._options.get("buffered") == "0"

    def _find(self, *keys: str) -> Any:
        value: Any = self._entry
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _number(self, *keys: str, default: float | None = None) -> float:
        value = self._find(*keys)
        if value is None and default is not None:
            return default
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not 0 <= number < 1e18:
            found = "missing" if value is None else f"{quote(str(value))}, expected a number"
            raise InputError(f"{self.name}: {'.'.join(keys)} is {found}")
        return number

    def _timing(self, side: str, kind: str) -> tuple[str, float]:
        """The key of a latency and its unit in ns. Before version 3, fio gave microseconds."""
        is_old = self._find(side, kind) is not None and self._find(side, f"{kind}_ns") is None
        return (kind, 1000.0) if is_old else (f"{kind}_ns", 1.0)

    def _mean_ns(self, side: str) -> float:
        key, unit_ns = self._timing(side, "lat")
        return unit_ns * self._number(side, key, "mean", default=0 if side == "sync" else None)

    def _tail(self, side: str, kinds: tuple[str, ...]) -> tuple[float, float] | None:
        for kind in kinds:
            key, _ = self._timing(side, kind)
            mean = self._number(side, key, "mean", default=0)
            p99 = self._number(side, key, "percentile", "99.000000", default=0)
            p999 = self._number(side, key, "percentile", "99.900000", default=0)
            if mean and p99 and p999:
                return p99 / mean, p999 / mean
        return None

    def _size_bytes(self, side: str) -> float:
        # io_bytes was in KiB before version 3, so the size comes from a rate in KiB/s there.
        if self._find(side, "io_kbytes") is not None and self._number(side, "total_ios"):
            return self._number(side, "io_bytes") / self._number(side, "total_ios")
        return 1024 * self._number(side, "bw") / self._number(side, "iops")

    def _job(self, side: str, op: Op, batch: float, sync_ns: float) -> list[Job]:
        """`batch` writes and then a sync make one operation."""
        ops_per_s = self._number(side, "iops") / batch
        latency_ns = batch * self._mean_ns(side) + sync_ns
        tail = self._tail("sync", ("lat",)) if sync_ns else self._tail(side, ("clat", "lat"))
        explicit_sync = self._is_on("fsync") or self._is_on("fdatasync")
        # Old versions, gtod_reduce and asynchronous engines leave some of the time unreported.
        untimed = not self._mean_ns(side) or (
            side == "write" and explicit_sync and (not sync_ns or self._is_async())
        )
        if untimed:
            if any(map(self._is_on, _PACING_OPTIONS)):
                return self._skip("it is paced, and does not report its whole latency")
            latency_ns, tail = self._outstanding(batch) * 1e9 / ops_per_s, None
            self._notes.append(f"{self.name}: its latency is taken from its rate.")
        size_bytes = batch * self._size_bytes(side)
        return [Job(self.name, self.group, op, size_bytes, ops_per_s, latency_ns, tail)]

    def _is_async(self) -> bool:
        return any(part in self._options.get("ioengine", "") for part in _ASYNC_ENGINES)

    def _count(self, option: str) -> int:
        text = self._options.get(option) or "1"
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise InputError(f"{self.name}: the option {option} is {quote(text)}, not a count")
        return max(1, int(text))

    def _outstanding(self, batch: float) -> float:
        return self._threads * max(1, self._count("iodepth") / batch if self._is_async() else 1)

    def _write(self) -> list[Job]:
        sync_ns = self._mean_ns("sync")
        intervals = [self._count(name) for name in ("fdatasync", "fsync") if self._is_on(name)]
        if intervals:
            op: Op = "dsync" if self._is_direct() else "fdatasync"
            return self._job("write", op, min(intervals), sync_ns)
        if self._is_on("sync"):
            return self._job("write", "dsync" if self._is_direct() else "fdatasync", 1, 0)
        if self._is_direct():
            return self._job("write", "direct", 1, 0)
        if not self._options:
            return self._skip("the report does not list its options, so it may not have synced")
        return self._skip("its writes are neither direct nor synced, so they time the page cache")

    def _read(self) -> list[Job]:
        if not self._is_direct():
            return self._skip("its reads are not direct, so they may time the page cache")
        if not self._options.get("rw", self._options.get("readwrite", "")).startswith("rand"):
            return self._skip("its reads are sequential, and only random reads are modelled")
        return self._job("read", "read", 1, 0)
