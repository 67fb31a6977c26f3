"""Holds `sim observe` and `sim sweep` against real PostgreSQL under a slowed `fdatasync`.

    python benchmarks/observe.py [LOAD ...] [--seconds N] [--programs FOLDER]

For each load it watches the server, sweeps the config at that sync and at one four times as fast
and as slow, and has pgbench measure those two. It takes about a minute for each load on an idle
Linux machine, and exits with 1 if a rate is missed by more than 10%, or a prediction by 15%.
"""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from local_postgres import Cluster, temporary_cluster

import sim
from sim.studies.observe.connection import connect
from sim.studies.observe.run import write_config
from sim.studies.observe.watch import Observation, watch

SERVER = {
    "autovacuum": "off",
    "full_page_writes": "off",
    "track_wal_io_timing": "on",
    "shared_buffers": "512MB",
    "max_wal_size": "8GB",
}
#: For each factor on the sleep, how far the simulated rate may be from pgbench's.
LIMITS = {1: 0.10, 0.25: 0.15, 4: 0.15}
_ACCOUNT = "\\set aid random(1, 100000 * :scale)\n"
_UPDATE = "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;\n"
_INSERT = "INSERT INTO pgbench_history VALUES (1, 1, :aid, 1, now());\n"
SCRIPTS = {
    "insert.sql": _ACCOUNT + _INSERT,
    "async.sql": f"{_ACCOUNT}BEGIN;\nSET LOCAL synchronous_commit = off;\n{_UPDATE}{_INSERT}END;\n",
}


class Load(NamedTuple):
    clients: int
    sleep_us: int
    scale: int
    #: The script of the synchronous transactions.
    script: str
    #: The weights of synchronous, read-only and asynchronous transactions.
    weights: tuple[int, int, int]


LOADS = {
    "mixed": Load(8, 4000, 10, "-bsimple-update", (5, 3, 2)),
    "tpcb": Load(16, 2000, 10, "-btpcb-like", (4, 4, 2)),
    "one-branch": Load(8, 2000, 1, "-btpcb-like", (5, 3, 2)),
    "reads": Load(4, 4000, 10, "-bsimple-update", (2, 7, 1)),
    "async": Load(6, 8000, 10, "-finsert.sql", (3, 2, 5)),
    "fast": Load(8, 1000, 10, "-btpcb-like", (5, 3, 2)),
    "single": Load(1, 2000, 10, "-btpcb-like", (5, 3, 2)),
    "crowd": Load(32, 8000, 10, "-bsimple-update", (6, 2, 2)),
    "inserts": Load(4, 2000, 10, "-finsert.sql", (6, 3, 1)),
}


def prepare(cluster: Cluster, scale: int) -> None:
    for name, text in SCRIPTS.items():
        (cluster.folder / name).write_text(text)
    with cluster.running(SERVER):
        cluster.run("pgbench", "-iq", "-s", scale)
        cluster.sql("CREATE ROLE watcher LOGIN IN ROLE pg_monitor")


def start_pgbench(cluster: Cluster, load: Load, seconds: int) -> subprocess.Popen[str]:
    scripts = (load.script, "-bselect-only", "-fasync.sql")
    mix = [f"{script}@{weight}" for script, weight in zip(scripts, load.weights, strict=True)]
    size = ("-c", load.clients, "-T", seconds, "-D", f"scale={load.scale}")
    return cluster.start("pgbench", "-n", "-M", "prepared", *mix, *size)


def tps_of(pgbench: subprocess.Popen[str]) -> float:
    return float(re.findall(r"^tps = ([\d.]+)", pgbench.communicate()[0], re.MULTILINE)[0])


def measure(
    cluster: Cluster, load: Load, seconds: int, factors: Collection[float] = LIMITS
) -> tuple[Observation, dict[float, float]]:
    """pgbench's rate at each factor. Only that of 1 is watched, by a role with just pg_monitor."""
    measured_tps = {}
    for factor in factors:
        with cluster.running(SERVER, round(load.sleep_us * factor)):
            pgbench = start_pgbench(cluster, load, seconds + 2 * (factor == 1))
            if factor == 1:
                time.sleep(1)
                with connect(cluster.conninfo("watcher")) as session:
                    seen = watch(session, seconds, lambda: None)
            measured_tps[factor] = tps_of(pgbench)
    return seen, measured_tps


def errors(
    load: Load, seen: Observation, measured_tps: dict[float, float], config: Path
) -> dict[float, float]:
    """Write the config, and sweep it at each factor's sync."""
    print(write_config(seen, config), file=sys.stderr)
    changes_ns = [(factor - 1) * load.sleep_us * 1000 for factor in measured_tps]
    syncs = [f"{seen.flush_ns('sync') + change_ns:.0f}ns" for change_ns in changes_ns]
    rows = sim.sweep(config, design="stock", settings={"device.write_latency": syncs}, quiet=True)
    pairs = zip(measured_tps.items(), rows["tps"], strict=True)
    return {factor: simulated / measured - 1 for (factor, measured), simulated in pairs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("loads", nargs="*", metavar="LOAD", help=f"of: {', '.join(LOADS)}")
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--programs", type=Path, help="the folder with PostgreSQL's initdb")
    options = parser.parse_args()
    if unknown := set(options.loads) - set(LOADS):
        parser.error(f"no such load: {', '.join(unknown)}")
    has_missed = False
    print("load,sleep_us,measured_tps,error")
    for name in options.loads or LOADS:
        load = LOADS[name]
        with temporary_cluster(options.programs) as cluster:
            prepare(cluster, load.scale)
            seen, measured_tps = measure(cluster, load, options.seconds)
            found = errors(load, seen, measured_tps, cluster.folder / "server.toml")
        for factor, error in found.items():
            print(f"{name},{load.sleep_us * factor:.0f},{measured_tps[factor]:.0f},{error:+.1%}")
            has_missed |= abs(error) > LIMITS[factor]
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
