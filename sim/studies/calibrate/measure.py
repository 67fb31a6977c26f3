"""Runs the microbenchmarks in rounds, and keeps every round's figures."""

import errno
import shutil
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from joblib import cpu_count

import rust_core
from rust_core import _Microbench
from sim.common.errors import InputError
from sim.common.terminal import progress

#: A page of PostgreSQL's WAL, and a write so long that its bytes outweigh its call.
PAGE_BYTES, LONG_WRITE_BYTES = 8 << 10, 128 << 10
APPEND_BYTES = (64, 256, 1024, 4096, PAGE_BYTES)
#: Seven of eight such appends start in the line in which the one before ended.
UNALIGNED_BYTES = 72
DISK_DEPTHS = (1, 4, 16)
#: From a wake-up that comes at once, to one that finds the core idle.
SLEEPS_NS = (1, 125, 250, 500, 1000, 32_000)

ROUNDS = 15
#: No round starts that would end after this, so that a slow disk too is done within a minute.
_MAX_SECONDS = 40
_MIN_SCRATCH_BYTES, _MAX_SCRATCH_BYTES = 8 << 20, 128 << 20
_MAX_THREADS = 64


class Case(NamedTuple):
    """One microbenchmark, as `rust_core/src/calibrate/mod.rs` names it."""

    name: str
    #: The bytes of each write; for "wake", the nanoseconds of each sleep.
    amount: int = PAGE_BYTES
    threads: int = 1


@dataclass(frozen=True)
class Measurements:
    #: "DAX", "DRAM" or "disk".
    medium: str
    cores: int
    rounds: int
    #: Each round's value of each figure. A case that this machine cannot run has no figures.
    samples: Mapping[Case, Mapping[str, Sequence[float]]]

    def has(self, case: Case, figure: str = "ns") -> bool:
        return figure in self.samples.get(case, {})

    def median(self, case: Case, figure: str = "ns") -> float:
        return statistics.median(self.samples[case][figure])

    def excess_ns(self, case: Case, baseline: Case) -> float:
        """How much longer `case` takes than `baseline` in the same round; noise never makes it
        negative."""
        pairs = zip(self.samples[case]["ns"], self.samples[baseline]["ns"], strict=True)
        return max(0.0, statistics.median(longer - shorter for longer, shorter in pairs))

    def spread(self, case: Case, figure: str = "ns") -> float:
        """The range of the middle half of the rounds, as a share of their median."""
        ordered = sorted(self.samples[case][figure])
        quarter = len(ordered) // 4
        return (ordered[-1 - quarter] - ordered[quarter]) / self.median(case, figure)


def measure(folder: Path, rounds: int = ROUNDS) -> Measurements:
    """All microbenchmarks that suit what `folder` is on. They take turns, so that a busy moment
    spoils one sample of each, and not all samples of one."""
    try:
        return _measure(folder, rounds)
    except rust_core.FileError as error:
        room = f"; calibrate needs {2 * _MIN_SCRATCH_BYTES >> 20} MiB there"
        hint = room if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else ""
        raise InputError(f"cannot measure in {folder}: {error.strerror or error}{hint}") from None


def writer_counts(cores: int) -> list[int]:
    """1, 2, 4 and so on, up to all cores."""
    most = min(cores, _MAX_THREADS)
    return sorted({most, *(1 << power for power in range(most.bit_length()))})


def _measure(folder: Path, rounds: int) -> Measurements:
    deadline_s, cores = time.monotonic() + _MAX_SECONDS, cpu_count()
    bench = _Microbench(folder, _MIN_SCRATCH_BYTES)
    if bench.medium != "disk":
        # A larger ring has the TLB misses of a real log. It takes a third of the room at most.
        room_bytes = max(shutil.disk_usage(folder).free // 3, _MIN_SCRATCH_BYTES)
        del bench
        bench = _Microbench(folder, min(_MAX_SCRATCH_BYTES, 1 << room_bytes.bit_length() - 1))
    cases = [*(_disk_cases() if bench.medium == "disk" else _memory_cases(cores)), *_host_cases()]
    samples: dict[Case, dict[str, list[float]]] = {case: {} for case in cases}
    done, round_s = 0, 0.0
    with progress(f"measuring {bench.medium}", rounds, lines=True) as advance:
        while done < rounds and (not done or time.monotonic() + round_s < deadline_s):
            started_s = time.monotonic()
            for case in cases:
                for figure, value in bench.run(*case).items():
                    samples[case].setdefault(figure, []).append(value)
            done, round_s = done + 1, time.monotonic() - started_s
            advance()
    return Measurements(bench.medium, cores, done, samples)


def _memory_cases(cores: int) -> list[Case]:
    return [
        Case("store"),
        *(Case(op, size) for op in ("clwb", "clflushopt") for size in (64, UNALIGNED_BYTES)),
        *(Case("clwb", size) for size in APPEND_BYTES[1:]),
        *(Case("ntstore", size) for size in APPEND_BYTES),
        *(
            Case(f"{op}-bandwidth", threads=threads)
            for op in ("clwb", "ntstore")
            for threads in writer_counts(cores)
        ),
        *map(Case, ("fence", "load", "mapping", "open")),
        *map(Case, ("write", "fdatasync", "extend", "extend-fdatasync")),
        Case("write", LONG_WRITE_BYTES),
    ]


def _disk_cases() -> list[Case]:
    sizes = (PAGE_BYTES, LONG_WRITE_BYTES)
    return [
        *(Case(op, size) for op in ("write", "fdatasync", "direct") for size in sizes),
        *(Case("dsync", threads=depth) for depth in DISK_DEPTHS),
        Case("open"),
    ]


def _host_cases() -> list[Case]:
    return [
        *map(Case, ("copy", "atomic", "transfer")),
        *(Case("wake", sleep_ns) for sleep_ns in SLEEPS_NS),
    ]
