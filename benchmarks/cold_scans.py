"""Measure cold scans on a real PostgreSQL 18, and what `sim validate scans` predicts them from.

    python benchmarks/cold_scans.py OUT [--programs BIN] [--disk FOLDER]

It writes OUT/fio.json and OUT/scans.csv, and takes about a minute on an otherwise idle machine.
`--compare` predicts a folder that was measured before. docs/data-files.md has the method.
"""

import argparse
import csv
import json
import os
import re
import subprocess
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from local_postgres import Cluster, temporary_cluster

#: Bytes of padding in a row, and rows: each table has about 512 MiB.
TABLES = {"narrow": (84, 4_000_000), "wide": (1000, 460_000)}
#: A buffered scan now and then meets memory that the host has taken back, so it is repeated more.
ROUNDS, BUFFERED_REPEATS = 4, 3
SETTINGS = {"max_parallel_workers_per_gather": 0, "jit": "off", "autovacuum": "off"}
FIO_JOBS = """
[global]
filename=fio.dat
size=512m
bs=128k
rw=read
stonewall
time_based
runtime=1
fadvise_hint=0
[commit]
rw=write
bs=8k
fdatasync=1
[small]
rw=randread
bs=8k
direct=1
[single]
rw=randread
direct=1
[large]
rw=randread
direct=1
bs=512k
[queued]
rw=randread
direct=1
ioengine=io_uring
iodepth=16
[prime]
time_based=0
runtime=0
[cold]
time_based=0
runtime=0
loops=5
[warm]
invalidate=0
"""


def run_fio(folder: Path, out: Path) -> None:
    (folder / "jobs.fio").write_text(FIO_JOBS)
    command = ["fio", "jobs.fio", "--output-format=json"]
    # Laying the file out with real data first keeps the reads from meeting holes.
    subprocess.run([*command, "--section=prime"], cwd=folder, check=True, capture_output=True)
    report = json.loads(subprocess.check_output(command, cwd=folder))
    out.write_text(json.dumps(report, separators=(",", ":")) + "\n")


def load(cluster: Cluster) -> dict[str, Path]:
    """Each table's file."""
    files = {}
    with cluster.running(SETTINGS):
        for name, (padding, rows) in TABLES.items():
            cluster.sql(
                f"CREATE UNLOGGED TABLE {name} AS SELECT n, repeat('x', {padding}) AS padding "
                f"FROM generate_series(1, {rows}) AS n"
            )
            cluster.sql(f"VACUUM FREEZE {name}")
            path = cluster.sql(f"SELECT pg_relation_filepath('{name}')").strip()
            files[name] = cluster.folder / "data" / path
    return files


def evict(file: Path) -> None:
    """Read the file first, as fio's loops do. A virtual machine gives memory that lies free for
    seconds back to its host, and filling such pages again takes five times as long.
    """
    with file.open("rb", buffering=0) as opened:
        while opened.read(1 << 20):
            pass
        os.fsync(opened.fileno())
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def scan_s(cluster: Cluster, table: str) -> float:
    """A scan leaves only its small ring of pages in the buffer pool."""
    query = f"SELECT count(*) FROM {table}"
    output = cluster.run("psql", "-XqAt", "-c", r"\timing on", "-c", query, "postgres")
    (milliseconds,) = re.findall(r"Time: ([\d.]+) ms", output)
    return round(float(milliseconds) / 1e3, 4)


def read_ahead_bytes(folder: Path) -> int:
    device = folder.stat().st_dev
    disk = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    whole = disk.parent if (disk / "partition").exists() else disk
    return int((whole / "queue/read_ahead_kb").read_text()) * 1024


def scans(cluster: Cluster, files: dict[str, Path]) -> Iterator[tuple[str, str, bool, bool, float]]:
    """Table, io_method, whether direct, whether warm, and seconds."""
    with cluster.running(SETTINGS | {"io_method": "sync"}):
        offered = cluster.sql("SELECT unnest(enumvals) FROM pg_settings WHERE name = 'io_method'")
    for _, method, direct in product(range(ROUNDS), offered.split(), (False, True)):
        own = {"io_method": method, "debug_io_direct": "data" if direct else ""}
        with cluster.running(SETTINGS | own):
            for table, file in files.items():
                for _ in range(1 if direct else BUFFERED_REPEATS):
                    evict(file)
                    yield table, method, direct, False, scan_s(cluster, table)
                if method == "sync" and not direct:
                    yield table, method, direct, True, scan_s(cluster, table)


def measure(out: Path, programs: Path | None, disk: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with temporary_cluster(programs, disk) as cluster, (out / "scans.csv").open("w") as listing:
        files = load(cluster)
        run_fio(cluster.folder, out / "fio.json")
        machine = (len(os.sched_getaffinity(0)), read_ahead_bytes(cluster.folder))
        writer = csv.writer(listing, lineterminator="\n")
        writer.writerow(
            [
                "table",
                "io_method",
                "direct",
                "warm",
                "seconds",
                "bytes",
                "cores",
                "read_ahead_bytes",
            ]
        )
        for row in scans(cluster, files):
            writer.writerow([*row, files[row[0]].stat().st_size, *machine])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--programs", type=Path, help="the folder of PostgreSQL 18's programs")
    parser.add_argument("--disk", default="/var/tmp", help="a folder on the disk to measure")
    parser.add_argument("--compare", action="store_true", help="predict OUT, and measure nothing")
    arguments = parser.parse_args()
    if not arguments.compare:
        measure(arguments.out, arguments.programs, arguments.disk)
        return
    from sim.common.workers import open_workers
    from sim.validation.cold_scans import compare
    from sim.validation.sections import section_text

    with open_workers(None) as workers:
        print(section_text("scans", list(compare(workers, arguments.out)), details=True))


if __name__ == "__main__":
    main()
