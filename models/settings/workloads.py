"""The built-in workloads."""

from typing import Any

from models.params import Origin
from models.settings.config import GIB, Workload

_MIB_OF_TABLE: dict[str, Any] = {"records": 128, "table_size_bytes": 64 * GIB}

WORKLOADS = {
    "tpcb": Workload(name="tpcb", script="tpcb", statements=7),
    "insert-1k": Workload(name="insert-1k", cpu_per_txn_ns=58_000.0, record_size_bytes=1091),
    "bulk-load": Workload(
        name="bulk-load", cpu_per_txn_ns=4e6, statements=1, records=128, record_size_bytes=8000
    ),
    "scan": Workload(name="scan", script="scan", cpu_per_txn_ns=500_000.0, **_MIB_OF_TABLE),
    "prewarm": Workload(name="prewarm", script="prewarm", cpu_per_txn_ns=0.0, **_MIB_OF_TABLE),
    "checkpoint": Workload(
        name="checkpoint", script="checkpoint", cpu_per_txn_ns=0.0, **_MIB_OF_TABLE
    ),
}

SUMMARIES = {
    "tpcb": "pgbench's default script: three updates, a select and an insert, with row locks",
    "insert-1k": "one row of 1 KB in each transaction",
    "bulk-load": "COPY of 1 MB in each transaction, one record for each filled page",
    "scan": "1 MiB of a sequential scan in each transaction; needs data.device",
    "prewarm": "1 MiB of pg_prewarm in each transaction; needs data.device",
    "checkpoint": "1 MiB of a CHECKPOINT of adjacent pages in each transaction; needs data.device",
}

#: Where a built-in workload's value came from, if not where the field's default did.
WORKLOAD_ORIGINS: dict[str, dict[str, Origin]] = {
    "tpcb": {},
    "insert-1k": {
        "cpu_per_txn_ns": Origin("assumed", "a one-row insert on a server core", (2e4, 1.5e5)),
    },
    "bulk-load": {
        "cpu_per_txn_ns": Origin("assumed", "COPY parses 250 MB a second on a core", (2e6, 2e7)),
    },
    "scan": {"cpu_per_txn_ns": Origin("assumed", "count(*) at 60 ns for a row", (1e5, 2e6))},
    "prewarm": {"cpu_per_txn_ns": Origin("assumed", "it looks at no row")},
    "checkpoint": {"cpu_per_txn_ns": Origin("assumed", "it looks at no row")},
}
