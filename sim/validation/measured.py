"""The device profiles and `predict`, against the measurements that ship with the package."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean

from models.settings.workloads import WORKLOADS
from sim.common.units import format_size, format_time
from sim.common.workers import Workers
from sim.devicefit.points import device_points, summarise
from sim.studies.predict import fit as prediction
from sim.studies.predict.runs_file import Run, read_runs
from sim.validation.findings import Finding, holds

#: The model was built with the first set in view. The second was measured afterwards.
POSTGRES_RUNS = {
    "first set": Path(__file__).parent / "postgres-runs.csv",
    "second set": Path(__file__).parent / "postgres-runs-2.csv",
}
#: From this share of the cores on, repeats of a real run differ widely.
_NOISY_CPU = 0.7
#: A held-out device point or run that is missed by more than this is not reproduced.
_TOLERANCE = 0.2


def devices(_: Workers) -> Iterator[Finding]:
    """Device profiles against published microbenchmarks"""
    points = device_points()
    for group in summarise(points):
        yield Finding(
            group.profile,
            "fitted" if group.fitted else holds(group.mean_error <= _TOLERANCE),
            f"throughput at {group.points} points",
            "",
            f"mean error {group.mean_error:.1%}, worst {group.worst_error:.1%}",
        )
    for point in points:
        dimms = f", {point.dimms} DIMMs" if point.dimms else ""
        yield Finding(
            point.profile,
            "fitted" if point.fitted else holds(abs(point.error) <= _TOLERANCE),
            f"{point.op} {format_size(point.size_bytes)}, {point.threads} threads{dimms}",
            format_time(point.measured_ns, 3),
            format_time(point.predicted_ns, 3),
            point.predicted_ns / point.measured_ns - 1,
            detail=True,
        )


def is_calibration(run: Run) -> bool:
    """Runs in which no commits share a sync, so that they say nothing about group commit."""
    return run.clients == 1 or run.sync_us < 10


def postgres(workers: Workers) -> Iterator[Finding]:
    """`predict` against PostgreSQL 15 with a slowed fdatasync, on two cores"""
    for name, path in POSTGRES_RUNS.items():
        yield from _predict_set(name, path, workers)


def _predict_set(name: str, path: Path, workers: Workers) -> Iterator[Finding]:
    table, _ = read_runs(path)
    hidden = [run if is_calibration(run) else replace(run, tps=None) for run in table.runs]
    fit = prediction.fit(hidden, WORKLOADS, workers)
    results = prediction.predict(table.runs, fit, workers, lambda: None)
    others: list[float] = []
    quiet: list[float] = []
    quiet_groups: list[float] = []
    for run, cells, (tps, group) in zip(table.runs, table.cells, results, strict=True):
        assert run.tps
        assert run.commits_per_sync
        error = tps / run.tps - 1
        if not is_calibration(run):
            others.append(abs(error))
            if float(cells[table.header.index("cpu_busy")]) < _NOISY_CPU:
                quiet.append(abs(error))
                quiet_groups.append(abs(group / run.commits_per_sync - 1))
        delay = f", delay {run.commit_delay_us:g}us" if run.commit_delay_us else ""
        scale = f", scale {run.scale}" if run.workload == "tpcb" else ""
        yield Finding(
            name,
            "fitted" if is_calibration(run) else holds(abs(error) <= _TOLERANCE),
            f"{run.workload}{scale}, sync {run.sync_us:g}us, {run.clients} clients{delay}",
            f"{run.tps:,.0f} tps, {run.commits_per_sync:.2f}/sync",
            f"{tps:,.0f} tps, {group:.2f}/sync",
            error,
        )
    for what, error, limit in [
        (f"mean error in tps, {len(quiet)} runs with cpu_busy under 0.7", mean(quiet), 0.06),
        ("worst error in tps, same runs", max(quiet), 0.20),
        ("mean error in commits per sync, same runs", mean(quiet_groups), 0.08),
        (f"mean error in tps, all {len(others)} predicted runs", mean(others), 0.12),
    ]:
        yield Finding(name, holds(error <= limit), what, "", f"{error:.1%} (aim {limit:.0%})")
