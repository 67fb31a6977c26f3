"""The profile of DAX or DRAM, from the microbenchmarks of a mapped file."""

from dataclasses import replace

from models.devices import PmemProfile, load_profile
from models.devices.pmem import LINE_BYTES
from models.devices.probe import probe_ns_per_op
from models.params import Origin
from sim.config.grid import Part
from sim.studies.calibrate.measure import (
    APPEND_BYTES,
    LONG_WRITE_BYTES,
    PAGE_BYTES,
    UNALIGNED_BYTES,
    Case,
    Measurements,
    writer_counts,
)
from sim.studies.calibrate.values import Measured, Values, with_measured

#: The profile that gives what cannot be measured.
STAND_INS = {"DAX": "optane-100", "DRAM": "nvdimm"}

_PAGE_LINES = PAGE_BYTES // LINE_BYTES
_SMALL_PAGE_BYTES, _HUGE_PAGE_BYTES = 4096, 2 << 20
#: The share of unaligned appends that store into the line which the one before flushed.
_REWRITE_SHARE = 7 / 8
#: A rate within this share of the best one is no slower, given the noise.
_PEAK_SHARE = 0.9


def memory_part(found: Measurements) -> Part:
    start = load_profile(STAND_INS[found.medium])
    assert isinstance(start, PmemProfile)
    why = f"not measured here; as in the profile {start.name}"
    origins = {
        name: Origin("assumed", why, origin.plausible)
        for name in start.specs()
        if (origin := start.origin(name))
    }
    values = _mapping(found) | {
        "store_line_ns": Measured(found.median(Case("store")) / _PAGE_LINES, "8 KiB of stores")
    }
    if can_flush(found):
        start = replace(start, dimms=1)
        origins["dimms"] = Origin("assumed", "the rates were measured over all modules together")
        values |= _flushes(found, values["store_line_ns"].value)
        values |= _non_temporal(found) | _bandwidth(found)
    part = with_measured(start, origins, values)
    return with_measured(start, origins, values | _system_calls(found, part.value))


def can_flush(found: Measurements) -> bool:
    """Whether pmwal has flushes and non-temporal stores for this processor."""
    return found.has(Case("clwb"))


def worst_miss(found: Measurements, profile: PmemProfile) -> tuple[Case, float]:
    """Of the appends between the shortest and the longest, the one that the profile gets most
    wrong, and its relative error."""
    errors = {
        case: probe_ns_per_op(profile, *case) / _append_ns(found, case.name, case.amount) - 1
        for case in (Case(op, size) for op in ("clwb", "ntstore") for size in APPEND_BYTES[1:-1])
    }
    return max(errors.items(), key=lambda item: abs(item[1]))


def _append_ns(found: Measurements, op: str, size_bytes: int) -> float:
    """What a fenced append adds to a program that computes between appends, as a log's does."""
    return max(1.0, found.median(Case(op, size_bytes), "added_ns"))


def _flushes(found: Measurements, store_line_ns: float) -> Values:
    load = Case("load")
    random_ns = found.median(load, "random_ns")
    evicts = found.median(load, "flushed_ns") > random_ns / 2
    page_ns = _append_ns(found, "clwb", PAGE_BYTES) - _PAGE_LINES * store_line_ns

    def rewrite(op: str) -> Measured:
        excess_ns = found.excess_ns(Case(op, UNALIGNED_BYTES), Case(op, LINE_BYTES))
        return Measured(excess_ns / _REWRITE_SHARE, f"{op} of appends that share lines, less whole")

    values = {
        "flush_evicts": Measured(evicts, "loads of lines that were just flushed"),
        "clwb_latency_ns": Measured(
            _append_ns(found, "clwb", LINE_BYTES) - store_line_ns, "a fenced flush of one line"
        ),
        "clwb_line_ns": Measured(page_ns / (_PAGE_LINES - 1), "a fenced flush of 8 KiB"),
        "evict_ns": Measured(
            0 if evicts else found.excess_ns(Case("clflushopt", 64), Case("clwb", 64)),
            "the best flush evicts already" if evicts else "clflushopt of one line, less clwb",
        ),
        "rewrite_ns": rewrite("clwb" if evicts else "clflushopt"),
        "fence_ns": Measured(found.median(Case("fence")), "a series of fences"),
        "load_random_ns": Measured(random_ns, "dependent loads of uncached lines"),
        "load_sequential_ns": Measured(found.median(load, "sequential_ns"), "the same, in order"),
    }
    return values if evicts else values | {"rewrite_cached_ns": rewrite("clwb")}


def _non_temporal(found: Measurements) -> Values:
    line_ns = _append_ns(found, "ntstore", LINE_BYTES)
    # While a write is so short that the fence's latency hides its drain, each line adds only its
    # issue. No longer write can add less for each line.
    slopes_ns = [
        (_append_ns(found, "ntstore", size) - line_ns) / (size // LINE_BYTES - 1)
        for size in (256, PAGE_BYTES)
    ]
    issue_ns = max(0.0, min(slopes_ns))
    drain_ns = _append_ns(found, "ntstore", PAGE_BYTES) - _PAGE_LINES * issue_ns
    return {
        "ntstore_issue_ns": Measured(issue_ns, "the least that a line adds to a fenced ntstore"),
        "ntstore_latency_ns": Measured(line_ns - issue_ns, "a fenced ntstore of one line"),
        "ntstore_line_ns": Measured(drain_ns / (_PAGE_LINES - 1), "a fenced ntstore of 8 KiB"),
    }


def _bandwidth(found: Measurements) -> Values:
    counts = writer_counts(found.cores)
    rates = {
        op: {n: found.median(Case(f"{op}-bandwidth", threads=n), "bytes_per_s") for n in counts}
        for op in ("clwb", "ntstore")
    }
    tried = f"with up to {counts[-1]} threads" if counts[-1] > 1 else "with one thread"
    values = {
        f"{op}_dimm_bytes_per_s": Measured(
            max(PAGE_BYTES * 1e9 / _append_ns(found, op, PAGE_BYTES), *by_threads.values()),
            f"the best rate {tried}; more cores may reach more",
        )
        for op, by_threads in rates.items()
    }
    streamed = rates["ntstore"]
    peak = max(streamed.values())
    calm = max(n for n in counts if streamed[n] >= _PEAK_SHARE * peak)
    crowd = counts[-1] - calm
    slowdown = (peak / streamed[counts[-1]] - 1) / crowd if crowd else 0.0
    return values | {
        "writers_per_dimm": Measured(calm, f"the most that kept the best rate, {tried}"),
        "writer_slowdown": Measured(slowdown, f"the fall of the rate past that, {tried}"),
    }


def _mapping(found: Measurements) -> Values:
    size_bytes, faults, faults_ns, map_ns, unmap_ns, untouched_ns = (
        found.median(Case("mapping"), figure)
        for figure in (
            *("size_bytes", "faults", "faults_ns"),
            *("map_ns", "unmap_ns", "unmap_untouched_ns"),
        )
    )
    is_huge = faults <= 2 * size_bytes / _HUGE_PAGE_BYTES
    page_bytes = _HUGE_PAGE_BYTES if is_huge else _SMALL_PAGE_BYTES
    pages, open_ns = size_bytes / page_bytes, found.median(Case("open"))
    return {
        "page_size_bytes": Measured(page_bytes, "the faults of a new mapping"),
        "fault_2m_ns" if is_huge else "fault_4k_ns": Measured(
            faults_ns / pages, "the first store to each page, less a second"
        ),
        "open_ns": Measured(open_ns, "open and close"),
        "map_ns": Measured(open_ns + map_ns, "open, close and mmap"),
        "unmap_ns": Measured(untouched_ns, "munmap of an untouched file"),
        "unmap_page_ns": Measured((unmap_ns - untouched_ns) / pages, "munmap of a touched one"),
    }


def _system_calls(found: Measurements, profile: PmemProfile) -> Values:
    write, sync, extend = Case("write"), Case("fdatasync"), Case("extend")
    short_ns, long_ns = (
        found.median(Case("write", size)) - probe_ns_per_op(profile, "ntstore", size, threads=1)
        for size in (PAGE_BYTES, LONG_WRITE_BYTES)
    )
    values, page_ns = {}, 0.0
    if profile.page_size_bytes == _SMALL_PAGE_BYTES:
        page_ns = max(0.0, long_ns - short_ns) * _SMALL_PAGE_BYTES / (LONG_WRITE_BYTES - PAGE_BYTES)
        values["write_page_ns"] = Measured(page_ns, "pwrite of 128 KiB, less 8 KiB and ntstore")
    allocate_ns = found.excess_ns(extend, write)
    return values | {
        "write_call_ns": Measured(short_ns - page_ns, "pwrite of 8 KiB, less ntstore and a page"),
        "sync_call_ns": Measured(found.excess_ns(sync, write), "that with fdatasync, less without"),
        "allocate_ns": Measured(
            allocate_ns * _SMALL_PAGE_BYTES / PAGE_BYTES, "pwrite past the end, less an overwrite"
        ),
        "journal_commit_ns": Measured(
            found.excess_ns(Case("extend-fdatasync"), sync) - allocate_ns,
            "fdatasync after that, less one after an overwrite",
        ),
    }
