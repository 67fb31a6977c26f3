"""Fits what no view shows, so that the simulated clients spend their time as the real ones did.

The unknowns are the share of asynchronous commits, the time between statements, and the number of
rows that writers compete for. They are fitted to the rate, the commits in a flush, and how many
clients were waiting for the log and for locks.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from models.params import Origin
from models.server.result import pool
from models.settings.config import Config, Run
from models.simulate import simulate
from sim.config.grid import Part
from sim.studies.observe.describe import with_values
from sim.studies.observe.views import IDLE, ROW_LOCK, RUNNING, WAL
from sim.studies.observe.watch import Observation

Vector = NDArray[np.float64]

#: How far each figure may be off before it weighs as one: shares of the rate, of the commits in a
#: flush, and of the clients that were not idle.
_RATE_NOISE, _GROUP_NOISE, _WAIT_NOISE = 0.01, 0.1, 0.03
#: Weak pulls towards the first guess, which decide only what the figures leave open.
_PRIOR_SPREADS = np.array([1.0, 1.0, 3.0])
#: Steps of the finite differences: wide, to stand clear of simulation noise.
_STEPS = np.array([0.08, 0.3, 0.3])
_MAX_EVALUATIONS = 8
#: Waits for locks that are rarer than this, among clients that are not idle, are left out.
_RARE = 0.02
_LEAST_CPU_KEPT = 1 / 3
#: Assumed: how far the CPU time at another rate may be from that at this one.
_CPU_RANGE = (0.6, 1.2)
_RECORDS_PER_RUN = 12_000


class Figures(NamedTuple):
    tps: float
    commits_per_sync: float
    #: Mean numbers of clients.
    waiting_for_wal: float
    waiting_for_locks: float
    cpu_per_txn_us: float


class Fit(NamedTuple):
    parts: dict[str, Part]
    clients: int
    observed: Figures
    simulated: Figures


def fit(seen: Observation, parts: Mapping[str, Part], clients: int) -> Fit:
    problem = _Problem(seen, parts, clients)
    problem.match_cpu(problem.start)
    x = problem.solve(problem.start, 3 if problem.has_locks else 2)
    # There are only whole rows, so the other two make up for the rounding.
    x[2] = math.log(round(math.exp(x[2])))
    problem.match_cpu(x)
    x = problem.solve(x, 2)
    fitted = problem.parts_at(x, round(math.exp(x[2])))
    return Fit(fitted, clients, problem.observed, _simulated(fitted, clients, seeds=range(1, 4)))


def _observed(seen: Observation, cpu_ns: float) -> Figures:
    waiting = seen.clients.get(WAL, 0)
    # The sleep of `commit_delay` has no wait event, so it passes for running.
    if seen.sessions - seen.clients.get(IDLE, 0) > seen.settings["commit_siblings"]:
        asleep = seen.flushes_per_s * seen.settings["commit_delay"] / 1e9
        waiting += min(asleep, seen.clients.get(RUNNING, 0))
    group = seen.write_tps / seen.flushes_per_s
    return Figures(seen.tps, group, waiting, seen.clients.get(ROW_LOCK, 0), cpu_ns / 1e3)


def _simulated(parts: Mapping[str, Part], clients: int, seeds: range = range(1)) -> Figures:
    workload, trace = parts["workload"].value, parts["workload"].value.trace
    records = len(trace.record_bytes) / trace.transaction_count if trace else workload.records + 1
    length = round(_RECORDS_PER_RUN / (workload.statements + records * workload.write_share))
    sections = {section: part.value for section, part in parts.items()}
    # Both make a run far longer, and change little in a watch's worth of time.
    sections["wal"] = replace(sections["wal"], checkpoint_timeout_ns=0, recycle_segments=True)
    run = Run(transactions=max(length, 10 * clients))
    config = Config("stock", clients=clients, run=run, **sections)
    row = pool([simulate(config, seed) for seed in seeds])
    wal_us = row["insert_lock_us"] + row["write_lock_us"] + row["write_us"] + row["flush_us"]
    # Little's law turns times into numbers of clients.
    for_wal, for_locks = (us * row["tps"] / 1e6 for us in (wal_us, row["row_lock_us"]))
    cpu_us = row["cores_busy"] * config.host.cores / row["tps"] * 1e6
    return Figures(row["tps"], row["commits_per_sync"], for_wal, for_locks, cpu_us)


class _Problem:
    """Least squares in the asynchronous share, and the logarithms of round trip and rows."""

    def __init__(self, seen: Observation, parts: Mapping[str, Part], clients: int) -> None:
        self._parts, self._clients = dict(parts), clients
        self._cpu_source = "the server's processes" if seen.cores_used else "sampled clients"
        self.observed = observed = _observed(seen, parts["workload"].value.cpu_per_txn_ns)
        self._busy = max(seen.sessions - seen.clients.get(IDLE, 0), 1 / seen.samples)
        # A client that gets its core sooner than the real one did waits that much longer here.
        self._wait_noise = _WAIT_NOISE * self._busy + seen.queued_clients
        self.has_locks = clients > 1 and observed.waiting_for_locks > _RARE * self._busy
        # A synchronous commit waits for its own flush, and for half of the one that is running.
        flush_s = max(seen.flush_ns("write") + seen.flush_ns("sync"), 1) / 1e9
        wait_s = flush_s * (1 + min(1, flush_s * seen.flushes_per_s) / 2)
        async_share = max(0, 1 - observed.waiting_for_wal / (seen.write_tps * wait_s))
        # Of n writers on r rows, about n * n / 2r wait.
        writers = observed.waiting_for_wal + observed.waiting_for_locks
        rows = writers**2 / 2 / observed.waiting_for_locks if self.has_locks else 1
        round_trip_ns = max(parts["host"].value.round_trip_ns, 1000)
        self.start: Vector = np.array([async_share, *np.log([round_trip_ns, max(rows, 1.5)])])
        self._lowest = np.array([0, math.log(100), 0])
        self._highest = np.array([1, math.log(1e9), math.log(65536)])
        self._known: dict[tuple[float, float, int], Vector] = {}

    def match_cpu(self, x: Vector) -> None:
        """The measured CPU time includes what the model adds: logging, wake-ups, cold caches."""
        parts, measured_us = self.parts_at(x, round(math.exp(x[2]))), self.observed.cpu_per_txn_us
        excess_us = _simulated(parts, self._clients).cpu_per_txn_us - measured_us
        cpu_ns = parts["workload"].value.cpu_per_txn_ns - excess_us * 1e3
        cpu_ns = max(cpu_ns, _LEAST_CPU_KEPT * measured_us * 1e3)
        low, high = (float(f"{cpu_ns * factor:.2g}") for factor in _CPU_RANGE)
        cpu = cpu_ns, Origin("fitted", f"the CPU time of {self._cpu_source}", (low, high))
        self._parts["workload"] = with_values(self._parts["workload"], {"cpu_per_txn": cpu})
        self._known.clear()

    def parts_at(self, x: Vector, rows: int) -> dict[str, Part]:
        share, source = float(x[0]), "the rate, the flushes and the waits"
        plausible = round(max(0, share - 0.1), 2), round(min(1, share + 0.1), 2)
        workload = {
            "async_share": (round(share, 3), Origin("fitted", source, plausible)),
            "hot_rows": (rows * self.has_locks, Origin("fitted", source)),
        }
        host = {"round_trip": (math.exp(x[1]), Origin("fitted", source))}
        return {
            **self._parts,
            "workload": with_values(self._parts["workload"], workload),
            "host": with_values(self._parts["host"], host),
        }

    def solve(self, x: Vector, unknowns: int) -> Vector:
        """The best values of the first `unknowns`, with the others as they are in `x`."""

        def residuals(free: Vector) -> Vector:
            return self._residuals(np.concatenate([free, x[unknowns:]]))

        def jacobian(free: Vector) -> Vector:
            steps = _STEPS[:unknowns] * np.where(free + _STEPS[:unknowns] > highest, -1, 1)
            moved = [residuals(free + step) - residuals(free) for step in np.diag(steps)]
            return np.asarray(np.column_stack(moved) / steps)

        lowest, highest = self._lowest[:unknowns], self._highest[:unknowns]
        solution = least_squares(
            residuals,
            x[:unknowns].clip(lowest, highest),
            jacobian,
            bounds=(lowest, highest),
            method="dogbox",
            x_scale=_STEPS[:unknowns],
            ftol=0.02,
            max_nfev=_MAX_EVALUATIONS,
        )
        return np.concatenate([solution.x, x[unknowns:]])

    def _residuals(self, x: Vector) -> Vector:
        # Between two whole numbers of rows, the misses are interpolated.
        rows, part = divmod(round(math.exp(x[2]), 6), 1)
        misses = self._misses(x, int(rows))
        if part and self.has_locks:
            misses = misses * (1 - part) + self._misses(x, int(rows) + 1) * part
        return np.concatenate([misses, (x - self.start) / _PRIOR_SPREADS])

    def _misses(self, x: Vector, rows: int) -> Vector:
        key = x[0], x[1], rows * self.has_locks
        if key not in self._known:
            got, want = _simulated(self.parts_at(x, rows), self._clients), self.observed
            # A short run of asynchronous commits may see no flush at all.
            groups = (got.commits_per_sync or want.commits_per_sync) / want.commits_per_sync
            self._known[key] = np.array(
                [
                    math.log(got.tps / want.tps) / _RATE_NOISE,
                    math.log(groups) / _GROUP_NOISE,
                    *(np.subtract(got[2:4], want[2:4]) / self._wait_noise),
                ]
            )
        return self._known[key]
