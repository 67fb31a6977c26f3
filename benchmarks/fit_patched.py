"""Refits the values that the config `patched-postgres` marks as fitted: about 2 minutes of CPU.

It takes Gauss-Newton steps from the stored values, on the logarithm of tps, and sees only the runs
that `sim validate patched` calls fitted. Copy what it prints into the config.
"""

from dataclasses import replace

import numpy as np

from models.simulate import simulate
from sim.validation.patched import patched_runs

HOST = (
    *("record_ns", "commit_ns", "checksum_bytes_per_s"),
    *("store_stall", "parallel_transfers", "idle_after_ns"),
)
FITTED = (*HOST, "write_moved_ns")
#: The step of the finite differences, in logarithms: wide, to stand clear of simulation noise.
STEP = 0.3
#: Keeps a value that the runs hardly determine near where it is.
DAMPING = 0.3
RUNS = [run for run in patched_runs() if run.fitted]
#: The one-client runs repeat about twice as closely.
WEIGHTS = np.array([2 / run.config.clients for run in RUNS])


def misses(logs):
    *host, moved_ns = np.exp(logs).tolist()
    configs = [
        replace(
            run.config,
            host=replace(run.config.host, **dict(zip(HOST, host, strict=True))),
            device=replace(run.config.device, write_moved_ns=moved_ns),
        )
        for run in RUNS
    ]
    return np.log([simulate(c, 0).tps / run.tps for c, run in zip(configs, RUNS, strict=True)])


def main():
    start = RUNS[0].config
    logs = np.log([*(getattr(start.host, name) for name in HOST), start.device.write_moved_ns])
    now, axes = misses(logs), np.eye(len(FITTED))
    slopes = np.column_stack([(misses(logs + STEP * axis) - now) / STEP for axis in axes])
    for _ in range(2):
        matrix = np.vstack([slopes * WEIGHTS[:, None], DAMPING * axes])
        logs -= np.linalg.lstsq(matrix, [*now * WEIGHTS, *[0] * len(FITTED)], rcond=None)[0]
        now = misses(logs)
        values = (f"{name} = {value:.3g}" for name, value in zip(FITTED, np.exp(logs), strict=True))
        print(f"mean error {np.abs(np.expm1(now)).mean():.1%}:", ", ".join(values), flush=True)


if __name__ == "__main__":
    main()
