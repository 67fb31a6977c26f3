"""C: Andres Freund, pgsql-hackers, 2021, "Asynchronous and 'direct' IO support for PostgreSQL".

C1 is about the WAL alone, and nothing is fitted to it. `data_files.py` has C2 to C5.
"""

from collections.abc import Iterator
from dataclasses import replace

from models.devices import BlockProfile, load_profile
from models.settings.config import Aio, Config, Run
from models.settings.workloads import WORKLOADS
from sim.common.workers import Workers
from sim.validation.data_files import data_files
from sim.validation.findings import Finding, holds, measure

_CLIENTS = (8, 32)
#: The most that counts as "a little", and the least that counts as "about 4x".
_LITTLE, _ABOUT_FOUR = 1.25, 3.0


def async_io(workers: Workers) -> Iterator[Finding]:
    """Asynchronous and direct I/O (Freund, 2021)"""
    yield from _transactions(workers)
    yield from data_files(workers)


def _best_speedup(workers: Workers, device: BlockProfile) -> float:
    """Of aio over stock: no setup was published, so the best of a few is taken."""
    settings = (Aio(), Aio(pad_partial=True, max_in_flight=min(32, device.queue_depth)))
    speedups = []
    for clients in _CLIENTS:
        stock = Config("stock", device, WORKLOADS["tpcb"], clients, run=Run(transactions=1536))
        configs = [stock, *(replace(stock, design="aio", aio=each) for each in settings)]
        before, *after = measure(workers, configs, 2)
        speedups += [point.tps / before.tps for point in after]
    return max(speedups)


def _disk(name: str) -> BlockProfile:
    profile = load_profile(name)
    assert isinstance(profile, BlockProfile)
    return profile


def _transactions(workers: Workers) -> Iterator[Finding]:
    local = _best_speedup(workers, _disk("nvme"))
    yield Finding(
        "C1",
        holds(1 < local < _LITTLE),
        "aio over stock, tpcb on nvme",
        "a little",
        f"{local:.2f}x",
    )
    cloud = _best_speedup(workers, _disk("ebs-gp3"))
    note = ""
    if cloud < _ABOUT_FOUR:
        unlimited = replace(_disk("ebs-gp3"), queue_depth=1024, write_bandwidth_bytes_per_s=1e10)
        note = (
            f"With no limit on IOPS or bandwidth it is {_best_speedup(workers, unlimited):.2f}x. "
            "No value would give 4x: under group commit a commit waits for two syncs at most, and "
            "with AIO for one. The rest must come from outside the WAL's writes."
        )
    what = "aio over stock, tpcb on ebs-gp3"
    yield Finding("C1", holds(cloud >= _ABOUT_FOUR), what, "about 4x", f"{cloud:.2f}x", note=note)
