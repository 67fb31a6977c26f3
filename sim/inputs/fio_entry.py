"""One entry of a report of fio, as its text and its JSON both give it."""

import re
from dataclasses import dataclass, field

#: The 99th and 99.9th percentiles over the mean.
Tail = tuple[float, float]

MAX_ENTRIES = 10_000

_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)\s?([kmgt]?)(i?)b?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Side:
    """An entry's reads or its writes."""

    per_s: float
    size_bytes: float
    #: These three are 0 if the report lacks them.
    count: float
    runtime_ms: float
    mean_ns: float
    tail: Tail | None


@dataclass
class Entry:
    """One job, or several that `group_reporting` added up. `None` is what the report omits."""

    jobname: str
    #: Entries of one run, host and group ran together.
    run: int
    host: str
    group: str
    error: str = ""
    options: dict[str, str] = field(default_factory=dict)
    #: Whether an option that is not in `options` was off, and each that is there was on.
    options_are_known: bool = False
    #: By "read", "write" or "mixed"; only those that did any work.
    sides: dict[str, Side] = field(default_factory=dict)
    syncs: float | None = None
    sync_ns: float = 0.0
    sync_tail: Tail | None = None
    threads: int | None = None
    #: Whether it adds up jobs whose options may differ.
    is_merged: bool = False
    context_switches: float | None = None
    #: The requests that reached the busiest disk in the whole run, by "read" and "write".
    disk_requests: dict[str, float] = field(default_factory=dict)


def size_bytes(text: str, *, k_bytes: int = 1024) -> float | None:
    """A size such as `64m` or `16.0KiB`. `k_bytes` is what a `k` with no `i` stands for."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        return None
    power = " kmgt".index(match[2].lower() or " ")
    return float(match[1]) * float(1024 if match[3] else k_bytes) ** power
