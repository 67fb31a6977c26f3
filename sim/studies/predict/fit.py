"""Fits the host to pgbench runs of `stock`, and predicts other runs with it.

The unknowns are each workload's CPU time and three costs of the host. Everything else, such as how
many commits share a sync and how long rows stay locked, comes out of the simulation.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

import numpy as np
from numpy.typing import NDArray

from models.devices import fixed_sync_profile
from models.server.result import pool
from models.settings.config import Config, Host, Run, Wal, Workload
from models.simulate import simulate
from sim.common.workers import Workers
from sim.studies.predict.runs_file import Run as Measured

Vector = NDArray[np.float64]

#: What is believed before any run is seen: a typical value, and the standard deviation of its
#: logarithm. These decide only what the runs leave open.
HOST_PRIORS = {"cold_ns": (10e3, 1.5), "round_trip_ns": (5e3, 1.5), "wake_ns": (8e3, 1.0)}
_CPU_PRIOR_SPREAD = 2.0
#: About how far repeated pgbench runs differ. A run that misses by more weighs less.
_RUN_NOISE = 0.05
#: The step of the finite differences, in logarithms: wide, to stand clear of simulation noise.
_STEP = 0.2
_MAX_FITTED_RUNS = 24
_MAX_EVALUATIONS = 7
#: Transactions simulated for all predictions together, and the fewest for one.
_BUDGET, _FEWEST = 200_000, 300
#: The part of a sync that is a system call on the CPU, not a sleep.
_SYNC_CALL_NS = 5_000.0


@dataclass(frozen=True)
class Fit:
    """A host and workloads that reproduce some runs."""

    host: Host
    #: By the name in the runs' `workload` column.
    workloads: Mapping[str, Workload]
    #: By a field of the host or a workload's name: the standard error of the logarithm.
    #: A workload that no run with a `tps` had is absent.
    spreads: Mapping[str, float]
    #: Simulated over measured tps, less one, for each run that the fit used.
    errors: Sequence[float]


def config_of(run: Measured, host: Host, workload: Workload, transactions: int = 0) -> Config:
    """The simulator's description of a run. Such runs have no page images to speak of."""
    call_ns = min(_SYNC_CALL_NS, run.sync_us * 1e3)
    device = replace(fixed_sync_profile(run.sync_us * 1e3 - call_ns), sync_call_ns=call_ns)
    return Config(
        "stock",
        device,
        replace(workload, scale=run.scale or workload.scale),
        run.clients,
        host=replace(host, cores=run.cores),
        wal=Wal(commit_delay_ns=run.commit_delay_us * 1e3, full_page_writes=False),
        run=Run(transactions=transactions),
    )


def fit(runs: Sequence[Measured], workloads: Mapping[str, Workload], workers: Workers) -> Fit:
    """Fit to those runs that have a `tps`; there must be one."""
    problem = _Problem(_representative(runs), workloads, workers)
    # Imported late, so that a bad file is refused quickly.
    from scipy.optimize import least_squares

    solution = least_squares(
        problem.residuals,
        problem.start(),
        problem.jacobian,
        bounds=(problem.centres - 8, problem.centres + 8),
        loss="soft_l1",
        f_scale=2.0,
        ftol=0.02,
        xtol=1e-3,
        max_nfev=_MAX_EVALUATIONS,
    )
    host, fitted = problem.settings(solution.x)
    # A workload without runs is taken to be slower or faster on this host as the others are.
    speed = geometric_mean(fitted[n].cpu_per_txn_ns / _cpu_ns(workloads[n]) for n in fitted)
    scaled = {n: replace(w, cpu_per_txn_ns=_cpu_ns(w) * speed) for n, w in workloads.items()}
    slopes = np.array(solution.jac)
    # Runs that the fit misses by more than their noise say that much less of its values.
    misses = solution.fun[: len(problem.runs)]
    slopes[: len(misses)] /= max(1, np.sqrt(np.mean(misses**2)))
    spreads = np.sqrt(np.diag(np.linalg.pinv(slopes.T @ slopes)))
    return Fit(
        host,
        scaled | fitted,
        dict(zip([*HOST_PRIORS, *fitted], spreads.tolist(), strict=True)),
        np.expm1(misses * _RUN_NOISE).tolist(),
    )


def predict(
    runs: Sequence[Measured], fitted: Fit, workers: Workers, advance: Callable[[], None]
) -> list[tuple[float, float]]:
    """The tps and the commits per sync of each run. `advance` is called for each distinct one."""
    distinct = list(dict.fromkeys(map(conditions, runs)))
    configs = []
    for run in distinct:
        workload = fitted.workloads[run.workload]
        wanted = min(150 * run.clients + 500, _BUDGET // len(distinct))
        configs.append(config_of(run, fitted.host, workload, _length(run, workload, wanted)))
    results = {}
    for index, result in workers.run(_measure, configs):
        results[distinct[index]] = result
        advance()
    return [results[conditions(run)] for run in runs]


def conditions(run: Measured) -> Measured:
    """A run without its results, so that repeats of it are equal."""
    return replace(run, line=0, tps=None, commits_per_sync=None)


def _length(run: Measured, workload: Workload, wanted: int) -> int:
    return max(max(wanted, _FEWEST) // max(1, workload.records // 8), 10 * run.clients)


def _measure(config: Config) -> tuple[float, float]:
    row = pool([simulate(config, seed=0)])
    return row["tps"], row["commits_per_sync"]


def _cpu_ns(workload: Workload) -> float:
    return max(1000.0, workload.cpu_per_txn_ns)


def _cpu_limit_ns(run: Measured) -> float:
    """A transaction cannot have used more CPU time than the cores had, or than its client had."""
    assert run.tps
    client_ns = run.clients / run.tps * 1e9
    return min(run.cores / run.tps * 1e9, max(client_ns - run.sync_us * 1e3, client_ns / 100))


def _representative(runs: Sequence[Measured]) -> list[Measured]:
    """One run for each set of conditions, with the median tps; of many, an even spread."""
    repeats: dict[Measured, list[float]] = {}
    for run in runs:
        if run.tps:
            repeats.setdefault(conditions(run), []).append(run.tps)
    merged = [replace(run, tps=float(np.median(each))) for run, each in repeats.items()]
    if len(merged) <= _MAX_FITTED_RUNS:
        return merged
    names = dict.fromkeys(run.workload for run in merged)
    chosen = []
    for name in names:
        own = sorted((run for run in merged if run.workload == name), key=_cpu_limit_ns)
        count = min(len(own), max(4, _MAX_FITTED_RUNS // len(names)))
        chosen += [own[round(place)] for place in np.linspace(0, len(own) - 1, count)]
    return chosen


class _Problem:
    """Least squares in logarithms: the host's costs, and then each workload's CPU time."""

    def __init__(
        self, runs: list[Measured], workloads: Mapping[str, Workload], workers: Workers
    ) -> None:
        self.runs = runs
        self._workloads = {run.workload: workloads[run.workload] for run in runs}
        self._workers = workers
        cpu_priors = [(_cpu_ns(each), _CPU_PRIOR_SPREAD) for each in self._workloads.values()]
        typical, self._spreads = np.array([*HOST_PRIORS.values(), *cpu_priors]).T
        self.centres: Vector = np.log(typical)
        self._misses_at: dict[bytes, Vector] = {}

    def start(self) -> Vector:
        limits = [
            min(_cpu_limit_ns(run) for run in self.runs if run.workload == name)
            for name in self._workloads
        ]
        start = np.array([*self.centres[: len(HOST_PRIORS)], *np.log(limits) - _STEP])
        return np.asarray(start.clip(self.centres - 7, self.centres + 7))

    def settings(self, x: Vector) -> tuple[Host, dict[str, Workload]]:
        values = np.exp(x).tolist()
        host = replace(Host(), **dict(zip(HOST_PRIORS, values, strict=False)))
        pairs = zip(self._workloads.items(), values[len(HOST_PRIORS) :], strict=True)
        return host, {name: replace(each, cpu_per_txn_ns=cpu) for (name, each), cpu in pairs}

    def residuals(self, x: Vector) -> Vector:
        return np.concatenate([self._misses(x), (x - self.centres) / self._spreads])

    def jacobian(self, x: Vector) -> Vector:
        def slopes(direction: Vector) -> Vector:
            return np.asarray((self._misses(x + _STEP * direction) - self._misses(x)) / _STEP)

        axes, hosts = np.eye(len(x)), len(HOST_PRIORS)
        # A run depends on one workload only, so one step serves for all the CPU times.
        cpu = slopes(axes[hosts:].sum(axis=0))
        names = np.array([run.workload for run in self.runs])
        columns = [*map(slopes, axes[:hosts]), *(cpu * (names == n) for n in self._workloads)]
        return np.vstack([np.column_stack(columns), np.diag(1 / self._spreads)])

    def _misses(self, x: Vector) -> Vector:
        if x.tobytes() not in self._misses_at:
            host, workloads = self.settings(x)
            configs = []
            for run in self.runs:
                workload = workloads[run.workload]
                length = _length(run, workload, min(1024, 512 * run.clients))
                configs.append(config_of(run, host, workload, length))
            misses = np.zeros(len(configs))
            for index, (tps, _) in self._workers.run(_measure, configs):
                misses[index] = math.log(tps / (self.runs[index].tps or tps)) / _RUN_NOISE
            self._misses_at[x.tobytes()] = misses
        return self._misses_at[x.tobytes()]
