"""How fast programs are recorded: events a second on pools, and time a call on files.

    python benchmarks/recorder.py

It needs cc, libpmem-dev and libpmemobj-dev. Times are wall times of whole recordings, from reading
the target to the comparison at the end. The rounds alternate, and the median is shown.
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from rust_core import _record_program

ROUNDS = 5
TRANSACTIONS = Path(__file__).parent.parent / "tests/recording/programs/transactions.c"

APPENDS = """
#include <libpmem.h>
#include <stddef.h>
int main(int argc, char **argv) {
    static char record[256] = {1};
    char *pool = pmem_map_file(argv[1], 0, 0, 0, NULL, NULL);
    for (long tail = 64; tail < 2000 * sizeof record; tail += sizeof record) {
        pmem_memcpy_persist(pool + tail, record, sizeof record);
        *(long *)pool = tail;
        pmem_persist(pool, sizeof tail);
    }
}
"""

FILES = """
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int argc, char **argv) {
    static char page[4096] = {1};
    int fd = open("f", O_RDWR);
    if (*argv[1] == 'm') mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    for (int i = 0; i < 2000; i++) {
        if (*argv[1] == 'n') {
            close(creat("t", 0600));
            rename("t", "u");
            unlink("u");
        } else {
            pwrite(fd, page, sizeof page, i % 256 * sizeof page);
            pwrite(fd, page, sizeof page, i % 255 * sizeof page);
        }
    }
}
"""


def build(program: Path, source: str, *libraries: str) -> Path:
    command = ["cc", "-g", "-O2", "-w", "-pthread", "-xc", "-", "-o", program, *libraries]
    subprocess.run(command, input=source, text=True, check=True)
    return program


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        appends = build(scratch / "appends", APPENDS, "-lpmem")
        transactions = build(scratch / "transactions", TRANSACTIONS.read_text(), "-lpmemobj")
        files = build(scratch / "files", FILES)
        log, objects, folder = scratch / "log", scratch / "objects", scratch / "db"
        folder.mkdir()
        for path in (log, folder / "f"):
            path.write_bytes(bytes(1 << 20))
        forced = os.environ | {"PMEM_IS_PMEM_FORCE": "1"}
        subprocess.run(
            [transactions, objects, "0", "0"], env=forced, check=True, capture_output=True
        )

        in_folder = {"folder": folder, "cwd": folder}
        cases = {
            "libpmem, appends of 256 B": ([appends, log], {"pool": log}),
            "libpmemobj, 1 thread": ([transactions, objects, "1000", "1"], {"pool": objects}),
            "libpmemobj, 2 threads": ([transactions, objects, "500", "2"], {"pool": objects}),
            "pwrite of 4 KiB": ([files, "write"], in_folder),
            "creat, rename, unlink": ([files, "names"], in_folder),
            "pwrite, with 1 MiB mapped": ([files, "mapped"], in_folder),
        }
        rates = {title: [] for title in cases}
        for _ in range(ROUNDS):
            for title, (command, options) in cases.items():
                start_s = time.perf_counter()
                recording = _record_program(command, **options)
                elapsed_s = time.perf_counter() - start_s
                rates[title].append(len(recording.events()) / elapsed_s)
        for title, found in rates.items():
            rate = statistics.median(found)
            print(
                f"{title:27} {rate:7,.0f} events a second, {1e6 / rate:4.0f} µs each"
                f"   (rounds: {min(found):,.0f} to {max(found):,.0f})"
            )


if __name__ == "__main__":
    main()
