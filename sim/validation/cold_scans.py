"""Cold scans on a real PostgreSQL 18, predicted from a fio run and a warm scan.

`benchmarks/cold_scans.py` measures them. No value is fitted to a cold scan.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import pandas as pd

from models.settings.config import MIB, PAGE_BYTES, Config, Host
from models.settings.data import Data
from models.settings.workloads import WORKLOADS
from sim.common.units import format_time
from sim.common.workers import Workers
from sim.inputs.fio import read_fio
from sim.validation.findings import Finding, holds, measure

_MEASURED = Path(__file__).with_name("cold-scans")
#: The model gained mechanisms after the first sessions, so only the last is evidence.
_SEEN, _UNSEEN = ("1", "2", "3"), "4"
_TOLERANCE = 0.25


def cold_scans(workers: Workers) -> Iterator[Finding]:
    """Cold scans on PostgreSQL 18, from a fio run and a warm scan"""
    for session in _SEEN:
        *each, total = compare(workers, _MEASURED / session)
        for one in each:
            yield replace(one, status="fitted", what=f"session {session}: {one.what}", detail=True)
        what = f"session {session}: mean error"
        yield replace(total, status="fitted", what=what)
    yield from compare(workers, _MEASURED / _UNSEEN)


def compare(workers: Workers, folder: Path) -> Iterator[Finding]:
    """Each measured time is the median of its rounds."""
    scans = pd.read_csv(folder / "scans.csv")
    machine = _machine(folder / "fio.json", scans["cores"][0], scans["read_ahead_bytes"][0])
    errors = []
    for table, rows in scans.groupby("table"):
        size_bytes = int(rows["bytes"].iloc[0])
        warm_s = rows[rows["warm"]]["seconds"].median()
        # What the kernel takes of a warm scan does not depend on the query, and the rest is that.
        idle = replace(machine.workload, table_size_bytes=size_bytes, cpu_per_txn_ns=0.0)
        (kernel,) = measure(workers, [replace(machine, workload=idle)], 1)
        cpu_ns = max(0.0, warm_s * 1e9 * MIB / size_bytes - 1e9 / kernel.tps)
        note = f"It sets workload.cpu_per_txn to {format_time(cpu_ns, 3)}."
        yield Finding("scan", "fitted", f"{table} rows, warm", _ms(warm_s), _ms(warm_s), note=note)
        scan = replace(machine, workload=replace(idle, cpu_per_txn_ns=cpu_ns))
        for _, cold in rows[~rows["warm"]].groupby(["direct", "io_method"], sort=False):
            method, direct, times_s = (
                cold["io_method"].iloc[0],
                cold["direct"].iloc[0],
                cold["seconds"],
            )
            data = replace(scan.data, warm=False, io_method=method, direct=bool(direct))
            (point,) = measure(workers, [replace(scan, data=data)], 2)
            simulated_s = size_bytes / MIB / point.tps
            errors.append(error := simulated_s / times_s.median() - 1)
            yield Finding(
                "scan",
                holds(abs(error) <= _TOLERANCE),
                f"{table} rows, {method}, {'direct' if direct else 'buffered'}",
                f"{_ms(times_s.median())} ({times_s.min() * 1e3:.0f} to {times_s.max() * 1e3:.0f})",
                _ms(simulated_s),
                error,
            )
    typical = mean(map(abs, errors))
    what = f"mean error of {len(errors)} scans"
    yield Finding("scan", holds(typical <= _TOLERANCE), what, "", f"{typical:.1%}")


def _machine(report: Path, cores: int, read_ahead_bytes: int) -> Config:
    """The disk as `--device` reads it, and the kernel's costs from the jobs' CPU times."""
    jobs = {job["jobname"]: job for job in json.loads(report.read_text("utf-8"))["jobs"]}
    request_bytes = Data().merge_size_bytes
    submit_ns, cold_ns, warm_ns = (_cpu_ns(jobs[name]) for name in ("queued", "cold", "warm"))
    # A cold read is a warm one, its share of a read-ahead request, and the filling of its blocks.
    fill_ns = cold_ns - warm_ns - submit_ns * request_bytes / max(request_bytes, read_ahead_bytes)
    data = Data(
        device="same",
        read_ahead_bytes=int(read_ahead_bytes),
        submit_ns=submit_ns,
        fill_ns=max(0.0, fill_ns * PAGE_BYTES / request_bytes),
    )
    copy_bytes_per_s = request_bytes * 1e9 / (warm_ns - data.call_ns)
    # A lone request sleeps and is woken, which those in a queue seldom do.
    switch_ns = max(0.0, _cpu_ns(jobs["single"]) - submit_ns)
    host = Host(cores=int(cores), switch_ns=switch_ns, cached_copy_bytes_per_s=copy_bytes_per_s)
    return Config("stock", read_fio([report])[0], WORKLOADS["scan"], 1, host=host, data=data)


def _cpu_ns(job: dict[str, Any]) -> float:
    """Of one request."""
    return float((job["usr_cpu"] + job["sys_cpu"]) / 100 * 1e9 / job["read"]["iops"])


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.0f} ms"
