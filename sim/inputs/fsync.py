"""Reads the output of pg_test_fsync, in any language.

Only the names of the sync methods are never translated, so the tables are found by those: the first
is for one write before each sync, and the second for two.
"""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from models.devices import BlockProfile
from models.params import Origin
from sim.common.errors import InputError, unknown
from sim.common.text import line_error, quote, read_text
from sim.common.units import format_time
from sim.devicefit.block import (
    MAX_LATENCY_NS,
    Measurement,
    fit_block,
    with_unmeasured_queue,
    with_values,
)
from sim.inputs.numbers import plain_number
from sim.inputs.pasted import as_printed

#: In the order in which they are printed.
METHODS = ("open_datasync", "fdatasync", "fsync", "fsync_writethrough", "open_sync")
# Where fsync_writethrough exists, the other rows may stop at the drive's cache.
_PREFERENCE = ("fsync_writethrough", "fdatasync", "open_datasync", "fsync", "open_sync")

_LABEL = rf"({'|'.join(METHODS)}|write)"
#: A log's time or host may stand before the label.
_ROW = re.compile(rf"(?:\W*|.*[\d:\]]Z?\s+){_LABEL}\s+(\S.*)")
#: The rows of the later tests: open_sync at several sizes, and fsync on another descriptor.
_LATER_ROW = re.compile(r"\d\s*[*\N{MULTIPLICATION SIGN}]\s*\d|\d\s?kB open_sync|\bclose\b")
_RATE = re.compile(r"\d[.,]\d{3}\s{0,9}[^\W\d][^\d/]{0,20}/")
#: A mail breaks a long row after its label.
_WRAPPED_ROW = re.compile(rf"{_LABEL}[ \t]*\n(?=[ \t]*(?:\d+[.,]\d{{3}} |n/a))(.*)")
_MARKUP = re.compile(r"\*\*|[`|]")
_FIGURES = re.compile(r"(\d[\d.,]*)\s*[^\W\d][^\d/]*/[^\d]+(?:(\d+)[^\d]*)?")
_LOOKS_MEASURED = re.compile(r"[-+]?\d\S*(\s+\S+/|\s*$|\s+\S{1,4}$)|\S+\s+\S+/\S+\s+\d")
_PAGE_SIZE = re.compile(r"(?<!\d)(\d{1,2})\s?(?:kB|KB|Ko|КБ|კბ)")
_TWO = re.compile(
    r"\b(two|zwei|δύο|dos|deux|due|ორი|duas|två|два|dvou|dwóch|iki|hai)\b|двух?крат|２個|두\s?개|两|兩"
)
#: A method that beats fdatasync by this factor probably does not flush the drive's cache.
_IMPLAUSIBLE_GAIN = 5
#: One run prints 2 KB, but may be part of a longer log.
_MAX_BYTES = 4 << 20
_MAX_LINES = 50_000
#: Two writes take from this much of the time of one to this much, with noise.
_TWO_WRITES_RANGE = (0.8, 2.5)
#: Faster than any disk: a memory file system, or syncs that are ignored.
_SUSPICIOUS_NS = 8000
#: The two tables differ by about this much from noise alone.
_NOISE = 0.05
#: No disk transfers more slowly than this. A larger gap between the tables is the syncs' drift.
SLOWEST_BYTES_PER_S = 100e6


@dataclass
class _Table:
    line: int
    #: The nearest line above that names a size, as in "using one 8kB write".
    heading: str
    #: `None` is a method that the platform lacks.
    times_ns: dict[str, float | None] = field(default_factory=dict)


def read_pg_test_fsync(path: Path, row: str | None = None) -> tuple[BlockProfile, list[str]]:
    """A disk on which one page's write and sync take the time of `row`, and notes for the user."""
    text = read_text(path, max_bytes=_MAX_BYTES)
    if text.count("\n") > _MAX_LINES:
        raise InputError(f"{path} has over {_MAX_LINES:,} lines, the limit for pg_test_fsync")
    unread: list[str] = []
    tables, unsynced_ns = _parse(path, text, unread)
    one = {name: time_ns for name, time_ns in tables[0].times_ns.items() if time_ns}
    two = {name: t for table in tables[1:] for name, t in table.times_ns.items() if t}
    method = _choose(path, one, row)
    size = _PAGE_SIZE.search(tables[0].heading)
    page_bytes = 1024 * (int(size[1]) or 8) if size else 8192

    source = f"pg_test_fsync in {path.name}, row {method}"
    profile = _starting_profile(path, source, page_bytes, unsynced_ns, one[method])
    points = [Measurement("fdatasync", page_bytes, 1, one[method])]
    if extra_ns := _second_page_ns(profile, one, two, method, page_bytes):
        points.append(Measurement("fdatasync", 2 * page_bytes, 1, one[method] + extra_ns))
    profile = fit_block(profile, points, source)
    if extra_ns:
        rate = profile.write_bandwidth_bytes_per_s
        why = f"{source}: the small gap between two noisy times"
        origin = Origin("fitted", why, (round(rate / 2), round(rate * 4)))
        profile = with_values(profile, origin, write_bandwidth_bytes_per_s=rate)
    notes = _notes(path, profile, one, method, page_bytes, chosen=row is not None)
    if two and not tables[1].heading:
        notes.append(
            f"warning: {path}, line {tables[1].line}: these rows have no heading, and are taken as "
            "the table for two writes. If they are another run, keep one run in each file."
        )
    return profile, notes + unread[:5] + _cautions(path, one, method)


def _second_page_ns(
    profile: BlockProfile,
    one: dict[str, float],
    two: dict[str, float],
    method: str,
    page_bytes: int,
) -> float | None:
    """What a second page adds to a synced write, unless noise hides it."""
    # The open_* methods sync each write, so their second row says nothing about size.
    sized = [m for m in (method, *_PREFERENCE[1:]) if m in one and m in two and "open" not in m]
    if not sized:
        return None
    gap_ns = two[sized[0]] - one[sized[0]]
    if not _NOISE * one[sized[0]] < gap_ns <= page_bytes * 1e9 / SLOWEST_BYTES_PER_S:
        return None
    # A second page cannot cost more than the first did.
    extra_ns = min(gap_ns - profile.write_call_ns, 0.8 * (one[method] - profile.sync_call_ns))
    return extra_ns if extra_ns > 1.5e9 * page_bytes / profile.copy_bytes_per_s else None


def _parse(path: Path, text: str, unread: list[str]) -> tuple[list[_Table], float | None]:
    """The one or two tables of methods, and the time of a write that is not synced.

    `unread` gets a warning for each other line that has a rate.
    """
    tables: list[_Table] = []
    unsynced_ns = None
    heading = ""
    past_tables = False
    text = _WRAPPED_ROW.sub(r"\1 \2\n", _MARKUP.sub(" ", as_printed(text)))
    for number, line in enumerate(text.split("\n"), 1):
        has_rate = _RATE.search(line)
        if has_rate and _LATER_ROW.search(line):
            past_tables = bool(tables)
            continue
        match = _ROW.fullmatch(line.strip()) if len(line) < 300 else None
        time_ns = _time_ns(path, number, match[1], match[2]) if match else None
        if match and match[1] == "write" and time_ns:
            if unsynced_ns:
                raise _second_run(path, number)
            unsynced_ns, past_tables = time_ns, bool(tables)
        elif match and match[1] != "write" and (time_ns or len(match[2]) <= 16):
            if past_tables and time_ns:
                raise _second_run(path, number)
            if not tables or match[1] in tables[-1].times_ns or heading:
                tables.append(_Table(number, heading))
            tables[-1].times_ns[match[1]] = time_ns
            heading = ""
        elif has_rate:
            unread.append(
                f"warning: {path}, line {number}: {quote(' '.join(line.split()))} has a rate but "
                "is not a row of pg_test_fsync, and was left out."
            )
        elif _PAGE_SIZE.search(line):
            heading = line.strip()
    return _one_run(path, [t for t in tables if any(t.times_ns.values())]), unsynced_ns


def _one_run(path: Path, tables: list[_Table]) -> list[_Table]:
    if not tables:
        raise InputError(f"{path} has no pg_test_fsync row with a time; give each row its own line")
    first = tables[0]
    if _TWO.search(first.heading):
        cause = "this table is for two writes; the first table, for one write, is missing"
        raise line_error(path, first.line, cause)
    for index, table in enumerate(tables[1:], 1):
        if index > 1 or not _is_for_two_writes(table, first):
            raise _second_run(path, table.line)
    return tables


def _is_for_two_writes(table: _Table, first: _Table) -> bool:
    """Whether `table` belongs to the run of `first`, and is not the first table of another."""
    if table.heading:
        differs = first.heading not in ("", table.heading)
        return bool(_TWO.search(table.heading)) or (differs and "one " not in table.heading)
    # Without headings, as after `grep`, only the times can tell.
    low, high = _TWO_WRITES_RANGE
    pairs = [(first.times_ns.get(name), two) for name, two in table.times_ns.items() if two]
    return all(one and low <= two / one <= high for one, two in pairs)


def _second_run(path: Path, number: int) -> InputError:
    cause = (
        "a second run of pg_test_fsync starts here; keep one run in each file, with its headings"
    )
    return line_error(path, number, cause)


def _time_ns(path: Path, number: int, label: str, figures: str) -> float | None:
    """The time in a row, or `None` if the text has no figures, like "n/a"."""
    match = _FIGURES.fullmatch(figures)
    if not match and not _LOOKS_MEASURED.match(figures):
        return None
    try:
        # The rate always has three decimals, so its last mark is the decimal one.
        mark = "," if match and match[1].rfind(",") > match[1].rfind(".") else "."
        time_ns = 1e9 / float(plain_number(match[1] if match else "", mark))
    except (ValueError, ZeroDivisionError):
        cause = f"the row {label} has {quote(figures)}, expected a rate such as '8327.984 ops/sec'"
        raise line_error(path, number, cause) from None
    if not 10 <= time_ns <= MAX_LATENCY_NS / 2:
        raise line_error(path, number, f"no disk has the rate in {quote(figures)}")
    if match and match[2] and abs(time_ns / 1000 - int(match[2])) > 1 + time_ns / 1000 * 0.02:
        raise line_error(path, number, f"the rate and the time disagree in {quote(figures)}")
    return time_ns


def _choose(path: Path, measured: dict[str, float], row: str | None) -> str:
    if row is None:
        return next(method for method in _PREFERENCE if method in measured)
    if row not in METHODS:
        raise unknown("pg_test_fsync row", row, measured)
    if row not in measured:
        raise InputError(f"{path} has no time for {row}; choose from: {', '.join(measured)}")
    return row


def _starting_profile(
    path: Path, source: str, page_bytes: int, unsynced_ns: float | None, synced_ns: float
) -> BlockProfile:
    profile = BlockProfile(name=path.name, description=f"Fitted to {source}.")
    profile = with_unmeasured_queue(profile, synced_ns)
    # Old versions open and close the file around each such write, which can outweigh a sync.
    if unsynced_ns and unsynced_ns < synced_ns / 4:
        origin = Origin("fitted", f"the unsynced write in {path.name}, half call and half copy")
        copy_rate = page_bytes * 1e9 / (unsynced_ns / 2)
        profile = with_values(
            profile, origin, write_call_ns=unsynced_ns / 2, copy_bytes_per_s=copy_rate
        )
    return profile


def _notes(
    path: Path,
    profile: BlockProfile,
    measured: dict[str, float],
    method: str,
    page_bytes: int,
    *,
    chosen: bool,
) -> list[str]:
    others = [f"{name} {format_time(t, 3)}" for name, t in measured.items() if name != method]
    choice = f" For another, write {path}:ROW ({', '.join(others)})." if others else ""
    notes = [
        f"{path}: pg_test_fsync, row {method}: {measured[method] / 1000:.0f} us to write and sync "
        f"{page_bytes // 1024} KiB.{'' if chosen else choice}",
        "pg_test_fsync issues one write at a time and gives only means, so these are assumed: "
        f"a limit of {profile.queue_depth} on parallel writes (device.queue_depth), a "
        "99th percentile of "
        f"{profile.p99_ratio:g} times the mean (device.p99_ratio), and reads (device.read_latency)."
        " fio reports at several depths measure them.",
    ]
    origin = profile.origin("write_bandwidth_bytes_per_s")
    if origin and origin.kind == "assumed":
        notes.append(
            f"{path} does not tell what a longer write costs from noise, so "
            "device.write_bandwidth is assumed."
        )
    return notes


def _cautions(path: Path, measured: dict[str, float], method: str) -> list[str]:
    cautions = []
    flushing = "fdatasync" if "fdatasync" in measured else "fsync"
    if "fsync_writethrough" in measured:
        caution = f"Commits with {method} may be lost."
        if method == "fsync_writethrough":
            caution = "A default server there uses open_datasync, which is faster and not durable"
            has_row = "open_datasync" in measured
            caution += (
                f"; to simulate that, write {shlex.quote(f'{path}:open_datasync')}."
                if has_row
                else "."
            )
        cautions.append(
            f"warning: {path} is from macOS or Windows. On macOS only fsync_writethrough flushes "
            f"the drive's cache, and on Windows only it and fsync do. {caution}"
        )
    elif (gain := measured.get(flushing, 0) / measured[method]) > _IMPLAUSIBLE_GAIN:
        cautions.append(
            f"warning: {method} in {path} is {gain:.0f} times as fast as {flushing}. It probably "
            "stops at the drive's cache, as it does on Windows, so its commits may be lost."
        )
    if measured[method] < _SUSPICIOUS_NS:
        cautions.append(
            f"warning: {method} in {path} is faster than a disk. Unless this is persistent "
            "memory, the test ran on tmpfs or the syncs were ignored."
        )
    return cautions
