"""Reads the entries of fio's normal output, from version 2 on.

The text lists only four of a job's options. The others are taken from fio's command line, if that
was pasted above the output.
"""

import re
import shlex
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from sim.common.errors import InputError
from sim.common.text import line_error, quote
from sim.inputs.fio_entry import MAX_ENTRIES, Entry, Side, Tail, size_bytes

#: The first line of a job's results.
RESULTS = r": \(groupid=(\d{1,9}), jobs=(\d{1,9})\): err=\s*(\d{1,9})"

_MAX_ENTRY_CHARS = 20_000
_NUMBER = r"(\d{1,20}(?:\.\d{1,9})?)"
_START = re.compile(
    rf"^(?P<name>[^\n]{{0,200}}?)(?:: \(g=(?P<group>\d{{1,9}})\): (?=rw=)|{RESULTS})"
    r"|^[^\n]{0,200}?\bfio[ \t]+(?=-)",
    re.MULTILINE,
)
_HEADER = re.compile(r"rw=(\w+),\s+bs=(.{1,200}?),\s+ioengine=(\S+),\s+iodepth=(\d+)", re.DOTALL)
_BLOCK_SIZES = re.compile(r"([\d.]+\w*)-([\d.]+\w*)")
_SIDE = re.compile(r"\b(read|write|trim|mixed) ?: (?=IOPS=|io=)")
_SYNCS = "fsync/fdatasync/sync_file_range:"
_RATES = re.compile(rf"\biops={_NUMBER}([km]?)", re.IGNORECASE)
_BANDWIDTH = re.compile(r"\bbw=([\d.]+ ?\w*)/s", re.IGNORECASE)
_RUNTIME = re.compile(r"(?:/|runt=\s*)(\d{1,15})\s?msec")
_ISSUED = re.compile(r"issued[ a-z]*: total=(\S+)\s+short=(\S+)")
_DISK = re.compile(r"ios=(\d+)/(\d+),(?:\s+sectors=\S+)?\s+merge=(\d+)/(\d+)")
_UNIT_NS = {"n": 1.0, "u": 1e3, "m": 1e6}


@dataclass
class _Run:
    """What precedes the results of one run of fio."""

    index: int
    #: The options of each job on the command line, by its name.
    commanded: dict[str, dict[str, str]] = field(default_factory=dict)
    #: The line that fio prints as it starts each job, by name and group.
    headers: dict[tuple[str, str], re.Match[str]] = field(default_factory=dict)
    #: A later dump of `--status-interval` includes the earlier, and takes its place.
    entries: dict[object, Entry] = field(default_factory=dict)


def text_entries(path: Path, text: str) -> list[Entry]:
    if not re.search(RESULTS, text):
        return []
    starts = list(islice(_START.finditer(text), MAX_ENTRIES + 1))
    if len(starts) > MAX_ENTRIES:
        raise InputError(f"{path} has more than {MAX_ENTRIES:,} jobs, the limit")
    runs = [_Run(0)]
    line, counted = 1, 0
    for start, end in zip(starts, [*(s.start() for s in starts[1:]), len(text)], strict=True):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        body = text[start.end() : min(end, start.end() + _MAX_ENTRY_CHARS)]
        run, name = runs[-1], (start["name"] or "").strip()
        if start[3] and name == "All clients":
            cause = "the text does not say which client ran each job; use --output-format=json"
            raise line_error(path, line, cause)
        if start[3]:
            pid = re.search(r"pid=(\d+)", body)
            entry = _entry(path, line, run, name, start, body)
            run.entries[name, entry.group, pid[1] if pid else line] = entry
            if disks := _DISK.findall(body):
                _add_disks(run, disks)
            continue
        if run.entries:
            runs.append(run := _Run(len(runs)))
        if start["name"] is None:
            run.commanded = _command(body)
        elif header := _HEADER.match(body):
            # A client prints its server's name before each line of the start.
            run.headers[re.sub(r"^<\S+> ", "", name), start["group"]] = header
    return [entry for run in runs for entry in run.entries.values()]


def _command(text: str) -> dict[str, dict[str, str]]:
    """The options of each job in the arguments of fio."""
    try:
        words = shlex.split(re.sub(r"\\\s*\n", " ", text).partition("\n")[0])
    except ValueError:
        return {}
    jobs: dict[str, dict[str, str]] = {}
    shared: dict[str, str] = {}
    options = shared
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if not word.startswith("-"):
            continue
        key, has_value, value = word.lstrip("-").partition("=")
        value = value if has_value or following.startswith("-") else following
        if key != "name":
            options[key] = value.lower()
        elif value == "global":
            options = shared
        elif value in jobs:
            return {}
        else:
            options = jobs[value] = dict(shared)
    return jobs


def _entry(path: Path, line: int, run: _Run, name: str, start: re.Match[str], body: str) -> Entry:
    group, threads, error = start[3], int(start[4]), start[5]
    entry = Entry(name, run.index, "text", group, "" if int(error) == 0 else error, threads=threads)
    entry.options = dict(run.commanded.get(name, {}))
    # An option may be a shell's variable.
    entry.options_are_known = name in run.commanded and not any(
        "$" in entry.options.get(key, "") for key in ("direct", "sync", "fsync", "fdatasync")
    )
    entry.options = {key: value for key, value in entry.options.items() if "$" not in value}
    entry.is_merged = threads > 1 and sum(g == group for _, g in run.headers) > 1
    if header := run.headers.get((name, group)):
        entry.options |= {"rw": header[1], "ioengine": header[3], "iodepth": header[4]}
    elif "slat (" in body and (depth := re.search(r"\bdepth=(\d+)", body)):
        # Only an asynchronous engine has a time to submit.
        entry.options = {"ioengine": "aio", "iodepth": depth[1], **entry.options}
    body, _, syncs = body.partition(_SYNCS)
    rest = syncs or body
    issued = _ISSUED.search(rest)
    total, short = map(_counts, issued.groups() if issued else ("", ""))
    _, *parts = _SIDE.split(body)
    sizes = _BLOCK_SIZES.findall(header[2]) if header else []
    for side, figures in zip(parts[::2], parts[1::2], strict=True):
        index = int(side == "write")
        low, high = sizes[index] if index < len(sizes) else ("", "?")
        block_bytes = size_bytes(low) if low == high else None
        # With `unified_rw_reporting=both`, "mixed" only repeats the others.
        if side == "trim" or (side == "mixed" and entry.sides):
            continue
        if read := _side(path, line, figures, block_bytes, total[index]):
            entry.sides[side] = read
    if not parts and not entry.error and not issued:
        raise line_error(path, line, "the job's results are cut short")
    if syncs:
        entry.sync_ns = _mean_ns(syncs, "sync")
        entry.sync_tail = _tail(syncs, "sync")
    # fio counts an fdatasync as a short read, and a sync_file_range as a short write.
    if syncs and short[1] and not (total[3] or short[0]):
        entry.options.setdefault("sync_file_range", "write")
    if issued and issued[0].startswith("issued rwts"):
        entry.syncs = total[3] or (short[0] if total[1] else 0) or (None if syncs else 0)
    if switches := re.search(r"\bctx=(\d{1,15})", rest):
        entry.context_switches = float(switches[1]) or None
    return entry


def _counts(text: str) -> list[float]:
    """Reads, writes, trims and syncs."""
    return [*map(float, re.findall(r"\d{1,18}", text)), 0, 0, 0, 0]


def _side(path: Path, line: int, text: str, block_bytes: float | None, count: float) -> Side | None:
    rate, bandwidth, runtime = (p.search(text[:300]) for p in (_RATES, _BANDWIDTH, _RUNTIME))
    if rate and rate[1] == "0" and not (bandwidth and count):
        return None
    # Version 2 wrote KB for 1,024 bytes.
    k_bytes = 1024 if text.startswith("io=") else 1000
    bytes_per_s = size_bytes(bandwidth[1], k_bytes=k_bytes) if bandwidth else None
    if not (rate and runtime and bytes_per_s and int(runtime[1])):
        first = quote(text.partition("\n")[0])
        raise line_error(path, line, f"cannot read the job's IOPS, bandwidth and time in {first}")
    per_s = float(rate[1]) * {"": 1, "k": 1e3, "m": 1e6}[rate[2].lower()]
    # The count has more digits than the printed rate, which some versions also round wrongly.
    exact_per_s = 1000 * count / int(runtime[1])
    if abs(exact_per_s - per_s) <= 1 + 0.12 * per_s:
        per_s = exact_per_s
    if block_bytes and abs(bytes_per_s / block_bytes - per_s) > 1 + 0.15 * per_s:
        raise line_error(path, line, "the job's IOPS, bandwidth and block size disagree")
    if not per_s:
        return None
    tail = _tail(text, "clat") or _tail(text, "lat")
    block_bytes = block_bytes or bytes_per_s / per_s
    return Side(per_s, block_bytes, count, float(runtime[1]), _mean_ns(text, "lat"), tail)


def _mean_ns(text: str, kind: str) -> float:
    pattern = rf"\b{kind} \(([num])sec\): min=[^=]+=[^=]+avg=\s*{_NUMBER},"
    return float(match[2]) * _UNIT_NS[match[1]] if (match := re.search(pattern, text)) else 0.0


def _tail(text: str, kind: str) -> Tail | None:
    table = re.search(rf"\b{kind} percentiles \(([num])sec\):([\s|\d.th=\[\],]*)", text)
    mean_ns = _mean_ns(text, kind)
    if not table or not mean_ns:
        return None
    values = dict(re.findall(r"(99\.[09]0)th=\[\s*(\d{1,15})\]", table[2]))
    p99, p999 = (float(values.get(key, 0)) * _UNIT_NS[table[1]] for key in ("99.00", "99.90"))
    return (p99 / mean_ns, p999 / mean_ns) if p99 and p999 else None


def _add_disks(run: _Run, disks: list[tuple[str, ...]]) -> None:
    requests = {
        side: max(float(disk[index]) + float(disk[index + 2]) for disk in disks)
        for index, side in enumerate(("read", "write"))
    }
    for entry in run.entries.values():
        entry.disk_requests = requests
