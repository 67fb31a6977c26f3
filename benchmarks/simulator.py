"""The simulator's speed, its memory, and whether its short default run can be trusted.

python benchmarks/simulator.py [speed] [memory] [segments]

Exits with 1 if a target is missed. `speed` takes half a minute, and the others longer.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable, Generator
from dataclasses import replace
from statistics import mean, median

import simpy

from models.designs import DESIGNS
from models.devices import load_profile
from models.settings.config import Config, Run
from models.settings.workloads import WORKLOADS
from models.simulate import simulate

MAX_TIMEOUTS = 80
MAX_MEMORY_GROWTH = 1.25
MAX_DIFFERENCE = 0.02


def point(design: str, run: Run) -> Config:
    return Config(design, load_profile("optane-100"), WORKLOADS["tpcb"], 32, run=run)


def cpu_s(work: Callable[[], object]) -> float:
    started_s = time.process_time()
    work()
    return time.process_time() - started_s


def bare_timeout_s() -> float:
    """The cheapest case for SimPy: one process, which only waits."""
    count, env = 100_000, simpy.Environment()

    def process() -> Generator[simpy.Event, None, None]:
        for _ in range(count):
            yield env.timeout(1)

    env.process(process())
    return cpu_s(env.run) / count


def speed(design: str) -> tuple[str, bool]:
    run = Run(transactions=4000, warmup=256)
    config = point(design, run)
    # Each run is held against the timeouts just before it, since a shared machine's speed drifts.
    rounds = [(bare_timeout_s(), cpu_s(lambda: simulate(config, 0))) for _ in range(11)]
    transactions = run.transactions + run.warmup
    timeouts = median(run_s / timeout_s for timeout_s, run_s in rounds) / transactions
    transaction_s = median(run_s for _, run_s in rounds) / transactions
    text = f"{timeouts:.0f} bare timeouts for a transaction ({transaction_s * 1e6:.0f} us)"
    return text, timeouts <= MAX_TIMEOUTS


def memory(design: str) -> tuple[str, bool]:
    def peak_kib(transactions: int) -> float:
        tracemalloc.start()
        simulate(point(design, Run(transactions=transactions)), 0)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes / 1024

    peak_kib(10)  # Imports and caches.
    short, long = peak_kib(2000), peak_kib(20_000)
    text = f"peak {short:.0f} KiB for 2,000 transactions, {long:.0f} KiB for 20,000"
    return text, long <= MAX_MEMORY_GROWTH * short


def segments(design: str) -> tuple[str, bool]:
    default = point(design, Run())
    short_tps = mean(simulate(default, seed).tps for seed in range(4))
    transactions = 10 * default.wal.segment_size_bytes // 389
    long_tps = simulate(replace(default, run=Run(transactions=transactions)), 4).tps
    difference = short_tps / long_tps - 1
    text = f"{short_tps:,.0f} tps by default, {long_tps:,.0f} over ten segments: {difference:+.2%}"
    return text, abs(difference) <= MAX_DIFFERENCE


def main(names: list[str]) -> int:
    checks = {check.__name__: check for check in (speed, memory, segments)}
    if not set(names) <= set(checks):
        print(__doc__, file=sys.stderr)
        return 2
    missed = False
    for name in names or ["speed", "memory"]:
        print(f"{name}: tpcb, 32 clients, optane-100")
        for design in DESIGNS:
            text, met = checks[name](design)
            print(f"  {design:20}{text}{'' if met else '  MISSED'}", flush=True)
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
