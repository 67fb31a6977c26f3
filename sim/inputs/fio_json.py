"""Reads the entries of fio's `json` and `json+` reports."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sim.common.errors import InputError
from sim.common.text import line_error, quote
from sim.inputs.fio_entry import MAX_ENTRIES, Entry, Side, Tail

_REPORT_START = re.compile(r'[{\[]\s*("|\{\s*")')
#: Marks an object that gives one key two values, as the options of two `[global]` sections do.
_CONTRADICTS = "\0"


def json_entries(path: Path, text: str) -> list[Entry]:
    runs: list[list[Entry]] = []
    last_ms, total = math.nan, 0
    for index, report in enumerate(_reports(path, text)):
        jobs = report.get("jobs") or report.get("client_stats")
        if not isinstance(jobs, list) or not all(isinstance(job, dict) for job in jobs):
            raise InputError(f"{path}: the report has no jobs; fio may have failed to start them")
        if (total := total + len(jobs)) > MAX_ENTRIES:
            raise InputError(f"{path} has more than {MAX_ENTRIES:,} jobs, the limit")
        jobs = [job for job in jobs if job.get("jobname") != "All clients"]
        entries = [_Job(path, job).entry(index, report) for job in jobs]
        stamps = _Job(path, report)
        now_ms = stamps.number("timestamp_ms") or 1000 * stamps.number("timestamp") or math.nan
        if runs and _continues(runs[-1], entries, now_ms - last_ms):
            runs.pop()
        runs.append(entries)
        last_ms = now_ms
    return [entry for run in runs for entry in run]


def _continues(earlier: list[Entry], later: list[Entry], gap_ms: float) -> bool:
    """Whether both are dumps of one run by `--status-interval`, so the later includes the earlier.

    Another run could not have done its work in the time between the two reports.
    """
    if [(e.jobname, e.options) for e in earlier] != [(e.jobname, e.options) for e in later]:
        return False
    group_ms: dict[str, float] = {}
    for entry in later:
        for side in entry.sides.values():
            group_ms[entry.group] = max(group_ms.get(entry.group, 0), side.runtime_ms)
    return 0 <= gap_ms < sum(group_ms.values())


def _reports(path: Path, text: str) -> Iterator[dict[str, Any]]:
    """Each JSON report in a text. fio prints notes around them, and users join and nest them."""
    position = 0
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    while (version := text.find('"fio version"', position)) >= 0:
        start = _REPORT_START.search(text, position, version + 1)
        if start is None:
            line = text.count("\n", 0, version) + 1
            raise line_error(path, line, "the report's opening brace is missing")
        try:
            value, position = decoder.raw_decode(text, start.start())
            yield from _nested_reports(value)
        except json.JSONDecodeError as error:
            rest = text[error.pos :].strip()
            cut = "\n" not in rest and not rest.endswith(("}", "]"))
            cause = "the report is cut short" if cut else f"invalid JSON: {error.msg}"
            raise line_error(path, error.lineno, cause) from None
        except (RecursionError, ValueError):
            raise InputError(f"{path} holds JSON that is not a report of fio") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and any(found[key] != value for key, value in pairs):
        found[_CONTRADICTS] = True
    return found


def _nested_reports(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "fio version" in value:
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _nested_reports(part)


class _Job:
    def __init__(self, path: Path, job: dict[str, Any]) -> None:
        self._job = job
        self._name = f"{path}, job {quote(str(job.get('jobname', '')))}"

    def entry(self, run: int, report: dict[str, Any]) -> Entry:
        job = self._job
        host = f"{job.get('hostname')}:{job.get('port')}"
        entry = Entry(str(job.get("jobname", "")), run, host, str(job.get("groupid")))
        if job.get("error") not in (None, 0, "0"):
            entry.error = str(job["error"])
            return entry
        shared = report.get("global options")
        if isinstance(shared, list):
            # Since version 3.39 each client has its own.
            clients = (options for options in shared if isinstance(options, dict))
            shared = next(
                (o for o in clients if f"{o.get('hostname')}:{o.get('port')}" == host), {}
            )
        for options in (shared, job.get("job options")):
            if isinstance(options, dict):
                entry.options |= {key: str(value).strip().lower() for key, value in options.items()}
        several_globals = isinstance(shared, dict) and _CONTRADICTS in shared
        entry.options_are_known = bool(entry.options) and not several_globals
        for name in ("write", "read", "mixed"):
            if self.number(name, "iops"):
                entry.sides[name] = self._side(name)
        self._add_syncs(entry)
        # job_runtime is summed over the threads, and a side's runtime is that of the longest.
        longest_ms = max((side.runtime_ms for side in entry.sides.values()), default=0)
        if longest_ms and (seen := round(self.number("job_runtime") / longest_ms)) > 1:
            entry.threads = seen
        entry.context_switches = self.number("ctx") or None
        entry.disk_requests = _disk_requests(report.get("disk_util"))
        return entry

    def _side(self, name: str) -> Side:
        per_s, count = self.number(name, "iops"), self.number(name, "total_ios")
        # io_bytes was in KiB before version 3, so the size comes from a rate in KiB/s there.
        if self._find(name, "io_kbytes") is not None and count:
            size_bytes = self.number(name, "io_bytes", required=True) / count
        else:
            size_bytes = 1024 * self.number(name, "bw", required=True) / per_s
        key, unit_ns = self._timing(name, "lat")
        mean_ns = unit_ns * self.number(name, key, "mean", required=True)
        tail = self._tail(name, "clat") or self._tail(name, "lat")
        return Side(per_s, size_bytes, count, self.number(name, "runtime"), mean_ns, tail)

    def _add_syncs(self, entry: Entry) -> None:
        entry.sync_ns = self.number("sync", "lat_ns", "mean")
        entry.sync_tail = self._tail("sync", "lat")
        # total_ios counts fsync but not fdatasync.
        entry.syncs = self.number("sync", "lat_ns", "N") or self.number("sync", "total_ios") or None
        writes = entry.sides.get("write")
        if "sync" in self._job and not (entry.syncs or entry.sync_ns) and writes and writes.mean_ns:
            entry.syncs = 0

    def _find(self, *keys: str) -> Any:
        value: Any = self._job
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def number(self, *keys: str, required: bool = False) -> float:
        value = self._find(*keys)
        if value is None and not required:
            return 0.0
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not 0 <= number < 1e18:
            found = "missing" if value is None else f"{quote(str(value))}, expected a number"
            raise InputError(f"{self._name}: {'.'.join(keys)} is {found}")
        return number

    def _timing(self, side: str, kind: str) -> tuple[str, float]:
        """The key of a latency and its unit in ns. Before version 3, fio gave microseconds."""
        is_old = self._find(side, kind) is not None and self._find(side, f"{kind}_ns") is None
        return (kind, 1000.0) if is_old else (f"{kind}_ns", 1.0)

    def _tail(self, side: str, kind: str) -> Tail | None:
        key, _ = self._timing(side, kind)
        mean = self.number(side, key, "mean")
        p99 = self.number(side, key, "percentile", "99.000000")
        p999 = self.number(side, key, "percentile", "99.900000")
        return (p99 / mean, p999 / mean) if mean and p99 and p999 else None


def _disk_requests(disks: Any) -> dict[str, float]:
    try:
        return {
            side: max(float(disk[f"{side}_ios"] + disk[f"{side}_merges"]) for disk in disks)
            for side in ("read", "write")
        }
    except (TypeError, KeyError, ValueError, OverflowError):
        return {}
