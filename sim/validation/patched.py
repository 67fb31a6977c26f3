"""The config `patched-postgres` against runs of PostgreSQL with NTT's own patches."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, groupby, permutations
from pathlib import Path
from statistics import mean

from models.accuracy import lead_error
from models.settings.config import Config, Run
from sim.common.units import format_size, parse_size_bytes
from sim.common.workers import Workers
from sim.config.plan import Plan
from sim.config.points import make_points
from sim.studies.sweep.run import load_plan
from sim.validation.findings import Finding, Point, holds, measure

#: The fit sees no run with this many records, and none with pages of this size.
_HELD_OUT_RECORDS, _HELD_OUT_PAGE_BYTES = 20, 4096
_RECORDS_PER_RUN = 6000
#: Two designs really differ if one is this much faster.
_REAL_GAP = 0.1
_MEAN_ERROR_AIMS, _WORST_ERROR_AIM, _ORDER_AIM = {1: 0.04, 2: 0.10}, 0.35, 0.97


@dataclass(frozen=True)
class PatchedRun:
    """One measured row, and the point that simulates it."""

    config: Config
    tps: float
    fitted: bool
    #: Runs with the same setup differ only in the design and its flush instruction.
    setup: str


def patched_runs() -> list[PatchedRun]:
    base = make_points(load_plan("patched-postgres", Plan()))[0][0].job.config
    with Path(__file__).with_name("patched-postgres.csv").open(encoding="utf-8") as file:
        return [_run(base, row) for row in csv.DictReader(file)]


def _run(base: Config, row: dict[str, str]) -> PatchedRun:
    records, size_bytes = int(row["records"]), int(row["record_size_bytes"])
    page_bytes = int(parse_size_bytes(row["page_size"], "page_size"))
    device = {"page_size_bytes": page_bytes, "flush_evicts": row["flush_evicts"] == "true"}
    config = replace(
        base,
        design=row["design"],
        clients=int(row["clients"]),
        device=replace(base.device, **device),  # type: ignore[arg-type]
        host=replace(base.host, atomic_ns=float(row["line_transfer_ns"])),
        workload=replace(
            base.workload,
            records=records,
            record_size_bytes=size_bytes,
            cpu_per_txn_ns=float(row["cpu_per_txn_ns"]),
        ),
        run=Run(transactions=_RECORDS_PER_RUN // (records + 1 + records * size_bytes // 2048)),
    )
    setup = (
        f"{records} x {size_bytes}B, {config.clients} clients, "
        f"{format_size(page_bytes)} pages, {row['line_transfer_ns']}ns a line"
    )
    fitted = records != _HELD_OUT_RECORDS and page_bytes != _HELD_OUT_PAGE_BYTES
    return PatchedRun(config, float(row["tps"]), fitted, setup)


def patched(workers: Workers) -> Iterator[Finding]:
    """The designs' real code: PostgreSQL with NTT's patches, on DRAM and two cores"""
    runs = patched_runs()
    points = measure(workers, [run.config for run in runs], 1)
    simulated = [point.tps for point in points]
    errors = [tps / run.tps - 1 for run, tps in zip(runs, simulated, strict=True)]
    for fitted in (True, False):
        for clients, aim in _MEAN_ERROR_AIMS.items():
            own = [
                abs(error)
                for run, error in zip(runs, errors, strict=True)
                if (run.fitted, run.config.clients) == (fitted, clients)
            ]
            met = mean(own) <= aim and max(own) <= _WORST_ERROR_AIM
            yield Finding(
                "tps",
                "fitted" if fitted else holds(met),
                f"{len(own)} runs with {'one client' if clients == 1 else 'two clients'}",
                "",
                f"mean error {mean(own):.1%} (aim {aim:.0%}), worst {max(own):.1%}",
            )
    for fitted in (True, False):
        pairs = zip(runs, simulated, strict=True)
        right = _in_order([pair for pair in pairs if pair[0].fitted == fitted])
        yield Finding(
            "order",
            "fitted" if fitted else holds(mean(right) >= _ORDER_AIM),
            f"{len(right)} pairs of designs that differ by over {_REAL_GAP:.0%}",
            "",
            f"{sum(right)} in the right order (aim {_ORDER_AIM:.0%})",
        )
    yield _leads(runs, points)
    for run, tps, error in zip(runs, simulated, errors, strict=True):
        evicts = ", evicting" if getattr(run.config.device, "flush_evicts", False) else ""
        yield Finding(
            run.config.design,
            "fitted" if run.fitted else holds(abs(error) <= _WORST_ERROR_AIM),
            run.setup + evicts,
            f"{run.tps:,.0f} tps",
            f"{tps:,.0f} tps",
            error,
            detail=True,
        )


def _leads(runs: Sequence[PatchedRun], points: Sequence[Point]) -> Finding:
    """Whether a lead that a verdict would name is real. These runs set how large it must be."""

    def log_share(point: Point) -> float:
        return 1 - (point.row["cpu_us"] + point.row["other_us"]) / point.row["latency_mean_us"]

    real = [
        run.tps > other_run.tps
        for (run, point), (other_run, other) in permutations(zip(runs, points, strict=True), 2)
        if run.setup == other_run.setup
        and run.config.design != other_run.config.design
        and point.gain(other) > lead_error(max(log_share(point), log_share(other)))
    ]
    return Finding(
        "leads",
        "fitted" if mean(real) >= _ORDER_AIM else "not reproduced",
        f"{len(real)} simulated leads that exceed the known error",
        "",
        f"{sum(real)} are real (aim {_ORDER_AIM:.0%})",
    )


def _in_order(results: Sequence[tuple[PatchedRun, float]]) -> list[bool]:
    """For each pair of designs that really differ, whether the simulated order is the real one."""
    ordered = sorted(results, key=lambda result: (result[0].setup, result[0].tps))
    return [
        fast_tps > slow_tps
        for _, group in groupby(ordered, key=lambda result: result[0].setup)
        for (slow, slow_tps), (fast, fast_tps) in combinations(group, 2)
        if slow.config.design != fast.config.design and fast.tps > (1 + _REAL_GAP) * slow.tps
    ]
