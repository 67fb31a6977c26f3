"""One benchmark's measurements."""

from dataclasses import dataclass

from rust_core import Kv, _kv_bench
from sim.studies.kvbench.settings import Settings


@dataclass(frozen=True)
class Measured:
    """Totals over the measured threads."""

    name: str
    ops: int
    bytes: int
    gets: int
    found: int
    thread_ns: int
    wall_ns: int
    #: Each latency that occurred, with how often; in order.
    latencies_ns: list[tuple[int, int]]
    #: How much each of the store's `stats()` rose.
    counts: dict[str, int]
    #: Whether it only filled the store for the next benchmark, and so gets no row.
    is_refill: bool = False

    def percentile_ns(self, percent: float) -> int:
        """The lowest latency that this share of the operations did not exceed."""
        seen = 0
        for latency_ns, count in self.latencies_ns:
            seen += count
            if seen * 100 >= percent * self.ops:
                return latency_ns
        return self.latencies_ns[-1][0]


def measure(kv: Kv, name: str, settings: Settings) -> Measured:
    """Run one benchmark."""
    before = kv.stats()
    totals = _kv_bench(kv, name, settings)
    counts = {key: count - before[key] for key, count in kv.stats().items()}
    return Measured(name=name, counts=counts, **totals)
