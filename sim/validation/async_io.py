"""C: Andres Freund, pgsql-hackers, 2021, "Asynchronous and 'direct' IO support for PostgreSQL".

His prototype also changed how data files are written, which is not modelled. Nothing is fitted.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from models.devices import BlockProfile, load_profile
from models.settings.config import Aio, Config, Run
from models.settings.workloads import WORKLOADS
from sim.common.workers import Workers
from sim.validation.findings import Finding, crossing, holds, measure

_CLIENTS = (8, 32)
#: The most that counts as "a little", and the least that counts as "about 4x".
_LITTLE, _ABOUT_FOUR = 1.25, 3.0


def async_io(workers: Workers) -> Iterator[Finding]:
    """Asynchronous and direct I/O (Freund, 2021)"""
    yield from _transactions(workers)
    yield from _copy(workers)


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


def _copy(workers: Workers) -> Iterator[Finding]:
    for name, published in (("nvme", (9.7, 11.4, 18.1)), ("sata-ssd", (3.0, 3.8, 4.7))):
        stock = Config("stock", _disk(name), WORKLOADS["bulk-load"], 8, run=Run(transactions=96))
        variants = [replace(stock, design="aio", aio=Aio(direct=each)) for each in (False, True)]
        configs = [stock, *variants]
        points = measure(workers, configs)
        for n, what in enumerate(("buffered aio over stock", "direct over buffered aio")):
            ahead = points[n + 1].beats(points[n])
            yield Finding(
                "C2",
                holds(ahead),
                f"COPY on {name}: {what}",
                f"faster ({published[n + 1] / published[n]:.2f}x)",
                f"{points[n + 1].tps / points[n].tps:.2f}x",
                note="" if ahead else _needed_copy_rate(workers, configs[n], configs[n + 1]),
            )


def _needed_copy_rate(workers: Workers, slower: Config, faster: Config) -> str:
    """Buffered AIO hides the copy into the page cache behind a sync, and direct I/O saves it."""

    def leads(byte_ns: float) -> bool:
        device = replace(_disk(slower.device.name), copy_bytes_per_s=1e9 / byte_ns)
        pair = [replace(each, device=device) for each in (slower, faster)]
        before, after = measure(workers, pair, 2)
        return after.gain(before) > 0.05

    byte_ns = crossing(leads, 0.1, 1.6, steps=3)
    if math.isinf(byte_ns):
        return "No speed of the page cache (device.copy) down to 0.6 GB/s gives it a lead of 5%."
    return f"It would lead by 5% if the page cache took {1 / byte_ns:.1g} GB/s (device.copy)."
