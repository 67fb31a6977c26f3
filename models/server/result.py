"""What one replication measured, and how replications are pooled."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from models.machine.accounts import PARTS

#: Latencies are counted in buckets 0.5% wide, so that memory does not grow with the run.
BUCKETS_PER_E = 200


@dataclass(frozen=True)
class Replication:
    """Totals over the measured transactions of one run."""

    transactions: int
    elapsed_ns: float
    latency_ns: float
    #: Transactions by `int(BUCKETS_PER_E * log(latency_ns))`.
    latency_buckets: dict[int, int]
    #: Time by the names in `PARTS`.
    parts_ns: dict[str, float]
    #: Calls that made log bytes durable: file syncs, direct writes and fences.
    syncs: int
    #: Cache lines of log that were flushed or written with non-temporal stores.
    flushed_lines: int
    records: int
    #: Record lengths before alignment, as pg_waldump reports them.
    wal_bytes: int
    media_bytes: float
    #: Time for which the average core was in use, and for which the WAL write lock was held.
    cores_busy_ns: float
    write_lock_busy_ns: float
    #: Those of `transactions` that logged nothing.
    read_only: int = 0
    #: The columns of the parts that only some runs have, such as a standby.
    columns: dict[str, float] = field(default_factory=dict)

    @property
    def tps(self) -> float:
        return self.transactions / self.elapsed_ns * 1e9


def pool(replications: Sequence[Replication]) -> dict[str, float]:
    """The columns of a sweep's row, apart from the interval of `tps`."""

    def total(name: str) -> float:
        return float(sum(getattr(one, name) for one in replications))

    transactions = total("transactions")
    commits = transactions - total("read_only")
    buckets: Counter[int] = Counter()
    for one in replications:
        buckets.update(one.latency_buckets)
    return {
        "tps": sum(one.tps for one in replications) / len(replications),
        "latency_mean_us": total("latency_ns") / transactions / 1e3,
        "latency_p50_us": _quantile_ns(buckets, 0.50) / 1e3,
        "latency_p99_us": _quantile_ns(buckets, 0.99) / 1e3,
        "commits_per_sync": commits / total("syncs") if total("syncs") else 0.0,
        "records_per_txn": total("records") / transactions,
        "wal_bytes_per_txn": total("wal_bytes") / transactions,
        "media_bytes_per_txn": total("media_bytes") / transactions,
        "transactions": int(transactions),
        **{
            f"{part}_us": sum(one.parts_ns[part] for one in replications) / transactions / 1e3
            for part in PARTS
        },
        "cores_busy": min(1.0, total("cores_busy_ns") / total("elapsed_ns")),
        "write_lock_busy": min(1.0, total("write_lock_busy_ns") / total("elapsed_ns")),
        **{
            column: sum(one.columns[column] for one in replications) / len(replications)
            for column in replications[0].columns
        },
    }


def _quantile_ns(buckets: Mapping[int, int], share: float) -> float:
    remaining = share * sum(buckets.values())
    for bucket in sorted(buckets):
        if buckets[bucket] >= remaining:
            return math.exp((bucket + remaining / buckets[bucket]) / BUCKETS_PER_E)
        remaining -= buckets[bucket]
    raise ValueError("no latencies were counted")
