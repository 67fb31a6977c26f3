"""The profile `optane-100` against logs that others ran on real Optane."""

import tomllib
from collections.abc import Iterator
from dataclasses import replace
from heapq import heapreplace
from pathlib import Path
from random import Random
from statistics import mean
from typing import Any

from models.devices import Pmem, PmemProfile, load_profile
from sim.common.units import format_size
from sim.common.workers import Workers
from sim.validation.findings import Finding, holds

#: ZFS writes an entry's body, fences, and then writes its header. The sizes are inferred.
_ZFS_WRITES_BYTES = (4352, 256)
_ZFS_AIM, _PERSIST_AIM, _TAIL_AIM = 0.12, 0.15, 0.2
#: The share of its peak that a log must lose for that to count as a fall.
_FALL = 0.25
_OPERATIONS = 3000


def optane(_: Workers) -> Iterator[Finding]:
    """Logs on real Optane 100, against the profile optane-100"""
    figures = tomllib.loads(Path(__file__).with_name("optane.toml").read_text(encoding="utf-8"))
    profile = load_profile("optane-100")
    assert isinstance(profile, PmemProfile)
    zfs = [
        finding
        for series in figures["zfs"]
        for finding in _zfs(replace(profile, dimms=series["dimms"]), series)
    ]
    errors = [abs(finding.error) for finding in zfs if finding.detail]
    text = f"mean error {mean(errors):.1%} (aim {_ZFS_AIM:.0%}), worst {max(errors):.1%}"
    yield Finding("ZFS", holds(mean(errors) <= _ZFS_AIM), f"{len(errors)} runs", "", text)
    yield from zfs
    for row in figures["persists"]:
        finding = _timed("persist", row["what"], row["time_ns"], _persist_ns(profile, row))
        yield replace(finding, status="fitted") if row.get("fitted") else finding
    tail = figures["tail_counter"]
    for size_bytes, time_ns in zip(tail["size_bytes"], tail["time_ns"], strict=True):
        what = f"appends of {format_size(size_bytes)}, each moving one tail counter"
        yield _timed("tail", what, time_ns, _append_ns(profile, size_bytes), _TAIL_AIM)


def _timed(item: str, what: str, real_ns: float, ns: float, aim: float = _PERSIST_AIM) -> Finding:
    error = ns / real_ns - 1
    return Finding(item, holds(abs(error) <= aim), what, f"{real_ns} ns", f"{ns:.0f} ns", error)


def _zfs(profile: PmemProfile, series: dict[str, Any]) -> Iterator[Finding]:
    real = [thousands * 1e3 for thousands in series["thousands_per_s"]]
    simulated = [
        _zfs_writes_per_s(profile, threads, own_us * 1e3)
        for threads, own_us in enumerate(series["own_us"], 1)
    ]
    errors = [ours / theirs - 1 for ours, theirs in zip(simulated, real, strict=True)]
    modules = "one module" if profile.dimms == 1 else f"{profile.dimms} modules"
    real_fall, fall = (1 - rates[-1] / max(rates) for rates in (real, simulated))
    yield Finding(
        "ZFS",
        holds((fall > _FALL) == (real_fall > _FALL)),
        f"its fall from the peak on {modules}",
        f"{real_fall:.0%}",
        f"{fall:.0%}",
    )
    for threads, (theirs, ours, error) in enumerate(zip(real, simulated, errors, strict=True), 1):
        status, what = holds(abs(error) <= 2 * _ZFS_AIM), f"{threads} threads on {modules}"
        yield Finding("ZFS", status, what, f"{theirs:,.0f}/s", f"{ours:,.0f}/s", error, detail=True)


def _zfs_writes_per_s(profile: PmemProfile, threads: int, own_ns: float) -> float:
    """Each thread computes, and then appends an entry to a region of its own."""
    device, random = Pmem(profile), Random(0)
    offsets = [(thread << 40) + thread * profile.interleave_bytes for thread in range(threads)]
    # (time, thread, write): the thread that is furthest behind goes next, so calls are in order.
    ready = [(round(thread * own_ns / threads), thread, 0) for thread in range(threads)]
    ends_ns: list[int] = []
    while len(ends_ns) < _OPERATIONS:
        now_ns, thread, write = ready[0]
        now_ns = device.ntstore(now_ns, offsets[thread], _ZFS_WRITES_BYTES[write])
        offsets[thread] += _ZFS_WRITES_BYTES[write]
        if write:
            ends_ns.append(now_ns)
            now_ns += round(own_ns * random.uniform(0.75, 1.25))
        heapreplace(ready, (now_ns, thread, 1 - write))
    settled = sorted(ends_ns)[_OPERATIONS // 3 :]
    return (len(settled) - 1) / (settled[-1] - settled[0]) * 1e9


def _persist_ns(profile: PmemProfile, row: dict[str, Any]) -> float:
    device, now_ns, size_bytes = Pmem(profile), 0, row["size_bytes"]
    for index in range(_OPERATIONS):
        offset = index * row["stride_bytes"] % row.get("span_bytes", 1 << 60)
        now_ns = device.flush(device.store(now_ns, offset, size_bytes), offset, size_bytes)
    return now_ns / _OPERATIONS


def _append_ns(profile: PmemProfile, size_bytes: int) -> float:
    """An entry with non-temporal stores and a fence, then the counter with a flush and a fence."""
    device, now_ns = Pmem(profile), 0
    for index in range(_OPERATIONS):
        now_ns = device.ntstore(now_ns, 4096 + index * size_bytes, size_bytes)
        now_ns = device.flush(device.store(now_ns, 0, 8), 0, 8)
    return now_ns / _OPERATIONS
