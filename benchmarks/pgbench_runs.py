"""Measures real PostgreSQL under a slowed `fdatasync`, as runs for `sim predict`.

    python benchmarks/pgbench_runs.py > runs.csv

It takes about seven minutes on an idle Linux machine. It needs a C compiler, and the programs of
PostgreSQL 14 to 17 on the PATH. The cluster is a temporary one on tmpfs.
"""

import csv
import os
import re
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from local_postgres import Cluster, temporary_cluster

SECONDS = 3
REPEATS = 3
CLIENTS = (1, 3, 6, 12, 24, 48)
FEWER_CLIENTS = (3, 12, 48)
# For each sleep in microseconds: the database, `commit_delay`, and the client counts.
PLAN = {
    0: [("insert", 0, (1, 8)), ("tpcb10", 0, (1, 8))],
    1000: [("insert", 0, CLIENTS), ("tpcb10", 0, CLIENTS), ("tpcb3", 0, FEWER_CLIENTS)],
    4000: [
        ("insert", 0, CLIENTS),
        ("tpcb10", 0, CLIENTS),
        ("tpcb3", 0, FEWER_CLIENTS),
        ("insert", 2000, FEWER_CLIENTS),
        ("tpcb10", 2000, FEWER_CLIENTS),
    ],
}
SCALES = {"tpcb3": 3, "tpcb10": 10}
SERVER = {
    "full_page_writes": "off",
    "autovacuum": "off",
    "track_wal_io_timing": "on",
    "shared_buffers": "1GB",
    "max_wal_size": "8GB",
    "checkpoint_timeout": "1h",
}
INSERT = "BEGIN;\nINSERT INTO rows VALUES (repeat('x', 1024));\nCOMMIT;\n"


def create(cluster: Cluster) -> None:
    (cluster.folder / "insert.sql").write_text(INSERT)
    with cluster.running(SERVER):
        cluster.run("createdb", "insert")
        cluster.sql("CREATE TABLE rows (data text)", "insert")
        for database, scale in SCALES.items():
            cluster.run("createdb", database)
            cluster.run("pgbench", "-iq", "-s", scale, database)


def cpu_ticks() -> tuple[int, int]:
    """Idle ticks and all ticks, of all cores."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[3] + ticks[4], sum(ticks)


def measure(cluster: Cluster, database: str, delay_us: int, clients: int) -> dict[str, float]:
    if database in SCALES:
        script, clean = ["-b", "tpcb-like"], "VACUUM pgbench_branches, pgbench_tellers"
    else:
        script, clean = ["-f", "insert.sql"], "TRUNCATE rows"
    cluster.sql(clean, database)
    # A backend reports its counts as it exits, which is after its client has.
    time.sleep(0.1)
    cluster.sql("SELECT pg_stat_reset_shared('wal')")
    idle, total = cpu_ticks()
    load = ("-c", clients, "-j", min(clients, 2), "-T", SECONDS)
    options = f"-c commit_delay={delay_us}"
    output = cluster.run(
        "pgbench", "-n", "-M", "prepared", *script, *load, database, PGOPTIONS=options
    )
    idle_after, total_after = cpu_ticks()
    time.sleep(0.1)
    counts = cluster.sql("SELECT wal_sync, wal_write_time + wal_sync_time FROM pg_stat_wal")
    syncs, io_ms = map(float, counts.split("|"))
    commits, tps = map(float, re.findall(r"(?:actually processed:|tps =) ([\d.]+)", output))
    return {
        "sync_us": 1000 * io_ms / syncs,
        "tps": tps,
        "commits_per_sync": commits / syncs,
        "cpu_busy": 1 - (idle_after - idle) / (total_after - total),
    }


def rows(cluster: Cluster) -> Iterator[dict[str, object]]:
    for sleep_us, series in PLAN.items():
        sync_us = None
        with cluster.running(SERVER, sleep_us):
            for database, delay_us, counts in series:
                for clients in counts:
                    runs = [measure(cluster, database, delay_us, clients) for _ in range(REPEATS)]
                    median = {key: statistics.median(r[key] for r in runs) for key in runs[0]}
                    # The first run at each sleep has one client, so nothing else is in its syncs.
                    sync_us = sync_us or round(median["sync_us"])
                    yield {
                        "workload": "tpcb" if database in SCALES else "insert-1k",
                        "scale": SCALES.get(database, ""),
                        "cores": os.cpu_count(),
                        "sync_us": sync_us,
                        "commit_delay_us": delay_us,
                        "clients": clients,
                        "tps": round(median["tps"]),
                        "commits_per_sync": round(median["commits_per_sync"], 2),
                        "tps_min": round(min(r["tps"] for r in runs)),
                        "tps_max": round(max(r["tps"] for r in runs)),
                        "cpu_busy": round(median["cpu_busy"], 2),
                    }


def main() -> None:
    with temporary_cluster() as cluster:
        create(cluster)
        output = csv.writer(sys.stdout, lineterminator="\n")
        for index, row in enumerate(rows(cluster)):
            output.writerows([row.values()] if index else [row.keys(), row.values()])
            sys.stdout.flush()


if __name__ == "__main__":
    main()
