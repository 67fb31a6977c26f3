"""Holds `sim.cost` against the real log on this machine, and against a published log on Optane.

    python benchmarks/cost.py [FOLDER]     # on tmpfs or DAX; /dev/shm by default

It calibrates FOLDER, times the log there with the Rust example `commit_cost`, and prices the same
commits with the calibrated profile. Run it alone.
"""

import csv
import subprocess
import sys
import tempfile
from itertools import combinations
from pathlib import Path

import sim
from rust_core import Wal
from sim.studies.calibrate.run import calibrate

ROOT = Path(__file__).parents[1]
COMMITS = 200
#: Two measured times that are closer than this ratio are a tie.
DISTINCT = 1.1
#: Kalia, Andersen and Kaminsky, SoCC 2020, figure 9: nanoseconds for each append, by its bytes.
TAIL_COUNTER_NS = {64: 775, 128: 781, 256: 781, 512: 787, 1024: 806, 2048: 943}


def commit_ns(device, policy, record_bytes):
    def program(mem):
        with Wal.open(mem, policy) as wal:
            mem.ack()
            for _ in range(COMMITS):
                mem.ack(wal.append_and_commit(bytes(record_bytes)))

    acks = sim.cost(program, device, size=2 << 20, setup=Wal.create, by="ack")
    return acks["time_ns"][1 : COMMITS + 1].mean()


def real_log(folder):
    cargo = ["cargo", "run", "-q", "--release", "--example", "commit_cost", "--", folder]
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "machine.toml")
        timed = subprocess.run(cargo, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
        print(calibrate(Path(folder), config).partition("\n\n")[0])
        print("\npolicy            bytes  commit  computing  beyond  priced  error")
        rows = []
        for row in csv.DictReader(timed.stdout.splitlines()):
            policy, size = row["policy"], int(row["record_bytes"])
            whole_ns, computing_ns = float(row["commit_ns"]), float(row["computing_ns"])
            beyond_ns, priced_ns = whole_ns - computing_ns, commit_ns(config, policy, size)
            rows.append((size, beyond_ns, priced_ns))
            print(
                f"{policy:<16} {size:6} {whole_ns:7.0f} {computing_ns:10.0f} {beyond_ns:7.0f} "
                f"{priced_ns:7.0f} {priced_ns / beyond_ns - 1:+6.0%}"
            )
    agree = [
        (a[1] < b[1]) == (a[2] < b[2]) and a[2] != b[2]
        for a, b in combinations(rows, 2)
        if a[0] == b[0] and max(a[1], b[1]) > DISTINCT * min(a[1], b[1])
    ]
    print(f"Policies that differ by over 10% are in order in {sum(agree)} of {len(agree)} pairs.")


def tail_counter_ns(entry_bytes, streams):
    def program(mem):
        for count in range(1, COMMITS + 1):
            start = 4096 + (count - 1) * entry_bytes
            if streams:
                mem.ntstore(start, bytes(entry_bytes))
                mem.sfence()
            else:
                mem.store(start, bytes(entry_bytes))
                mem.persist(start, entry_bytes)
            mem.store(0, count.to_bytes(8, "little"))
            mem.persist(0, 8)
            mem.ack()

    return sim.cost(program, "optane-100", size=1 << 20)["time_ns_per_ack"][0]


if __name__ == "__main__":
    real_log(str(Path(sys.argv[1]).resolve()) if len(sys.argv) > 1 else "/dev/shm")
    print("\nA log with one tail counter, on optane-100")
    print("bytes  published    clwb  error ntstore  error")
    for size, published_ns in TAIL_COUNTER_NS.items():
        prices_ns = [tail_counter_ns(size, streams) for streams in (False, True)]
        cells = [f"{ns:7.0f} {ns / published_ns - 1:+6.0%}" for ns in prices_ns]
        print(f"{size:5} {published_ns:10}", *cells)
