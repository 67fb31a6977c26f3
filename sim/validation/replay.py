"""D: prefetch during replay.

D1 to D5: Konstantin Knizhnik, pgsql-hackers, 2018, "WAL prefetch". D6: Thomas Munro, pgsql-hackers,
2020. D7 and D8 were measured for this project: crash recovery of PostgreSQL 15.18 from a cold page
cache, on two cores, after 40,000 TPC-B transactions on newly loaded tables at scale 100.

Two CPU costs are fitted, to the runs without prefetch alone.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import mean

import numpy as np

from models.devices import BlockProfile, load_profile
from models.replay.records import data_blocks
from models.replay.recovery import recover
from models.settings.config import GIB, PAGE_BYTES, Config, Host, Run, Wal, Workload
from models.settings.replay import Replay, Standby
from models.settings.workloads import WORKLOADS
from sim.common.workers import Workers
from sim.devicefit.block import Measurement, fit_block
from sim.validation.findings import Finding, Status, built_in, crossing, holds, measure

Row = dict[str, float]

#: Seconds of two runs each, by whether full-page writes and prefetch were on.
_MEASURED_S = {
    (False, False): (3.83, 3.89),
    (False, True): (2.12, 2.53),
    (True, False): (1.59, 1.18),
    (True, True): (1.98, 2.52),
}
#: Of the runs without page images.
_CPU_S, _PREFETCHED_BLOCKS = 2.3, 68_673
#: The disk's random reads: one, with its system call, and the rate with ten at a time.
_READ_NS, _READS_PER_S, _DEPTH = 42_000, 59_000, 10
#: Like D7 without prefetch, but 20,000 transactions at scale 20, with all files in the page cache.
_CACHED_S = (0.28, 0.38)
_TOLERANCE = 0.25
#: A smaller gain counts as "nothing".
_NOTHING = 0.05
#: D5: 56,000 tps without prefetch and 60,000 with it.
_STANDBY_GAIN = 60 / 56


def prefetch_in_replay(workers: Workers) -> Iterator[Finding]:
    """Prefetch during replay (Knizhnik, 2018; Munro, 2020; our own crash recoveries)"""
    fitted = fit_costs(workers)
    yield from _random_reads(workers, fitted)
    yield _standby(workers, fitted)
    yield from recoveries(workers, fitted)
    yield _cached_recovery(fitted)


def _recover(config: Config) -> Row:
    return recover(config, 0)


def _run(workers: Workers, configs: Sequence[Config]) -> list[Row]:
    rows = dict(workers.run(_recover, configs))
    return [rows[index] for index in range(len(configs))]


def _recovery(costs: Replay, *, images: bool, prefetch: bool, warm: bool = False) -> Config:
    """The measured setup. What the read's CPU time leaves of the measured times is the disk's."""
    cpu_ns = costs.submit_ns + costs.read_ns
    reads = [
        Measurement("read", PAGE_BYTES, 1, _READ_NS - cpu_ns),
        Measurement("read", PAGE_BYTES, _DEPTH, _DEPTH * 1e9 / _READS_PER_S),
    ]
    return Config(
        "stock",
        fit_block(BlockProfile(name="measured disk"), reads, "random reads at two depths"),
        replace(WORKLOADS["tpcb"], scale=100),
        clients=1,
        host=Host(cores=2),
        wal=Wal(full_page_writes=images),
        run=Run(transactions=40_000),
        replay=replace(
            costs, prefetch="fadvise" if prefetch else "none", fresh_tables=True, warm=warm
        ),
    )


def fit_costs(workers: Workers) -> Replay:
    """`replay.record` and `replay.submit`, by least squares on three relative errors.

    Without prefetch nothing overlaps, so the figures are linear in both costs.
    """
    start = Replay(record_ns=2000, submit_ns=15_000)
    runs = [_recovery(start, images=images, prefetch=False) for images in (False, True)]
    plain, imaged = _run(workers, runs)
    measured = np.array([mean(_MEASURED_S[False, False]), _CPU_S, mean(_MEASURED_S[True, False])])
    simulated = np.array([plain["replay_s"], _cpu_s(plain), imaged["replay_s"]])
    # A read that redo waits for takes its measured time, however that is split with the disk.
    unwaited = plain["device_reads"] - plain["stalls"]
    slopes = [
        (plain["records"], unwaited),
        (plain["records"], plain["device_reads"]),
        (imaged["records"], imaged["device_reads"]),
    ]
    step_s = np.linalg.lstsq(slopes / measured[:, None], 1 - simulated / measured, rcond=None)[0]
    return Replay(
        record_ns=round(start.record_ns + step_s[0] * 1e9, -1),
        submit_ns=round(start.submit_ns + step_s[1] * 1e9, -2),
    )


def _cpu_s(row: Row) -> float:
    return row["replay_s"] - row["stall_s"]


def _seconds(item: str, what: str, measured: Sequence[float], simulated_s: float) -> Finding:
    error = simulated_s / mean(measured) - 1
    text = " and ".join(map(str, measured))
    status = holds(abs(error) <= _TOLERANCE)
    return Finding(item, status, what, f"{text} s", f"{simulated_s:.2f} s", error)


def recoveries(workers: Workers, costs: Replay) -> Iterator[Finding]:
    """D6 to D8."""
    configs = [_recovery(costs, images=images, prefetch=on) for images, on in _MEASURED_S]
    configs += [_recovery(costs, images=False, prefetch=on, warm=True) for on in (False, True)]
    plain, fetched, imaged, imaged_fetched, warm, warm_fetched = _run(workers, configs)

    pairs = ((plain, fetched), (imaged, imaged_fetched), (warm, warm_fetched))
    cold, with_images, cached = (slow["replay_s"] / fast["replay_s"] for slow, fast in pairs)
    yield Finding(
        "D6",
        holds(cold > max(1, with_images, cached)),
        "speedup: cold, with page images, cached",
        "the first is largest",
        f"{cold:.2f}x, {with_images:.2f}x, {cached:.2f}x",
    )
    fitted = [
        _seconds("D7", "no images, no prefetch", _MEASURED_S[False, False], plain["replay_s"]),
        _seconds("D7", "the CPU time of that run", [_CPU_S], _cpu_s(plain)),
        _seconds("D8", "images, no prefetch", _MEASURED_S[True, False], imaged["replay_s"]),
    ]
    values = (
        f"These three set replay.record to {costs.record_ns / 1e3:g} us and replay.submit to "
        f"{costs.submit_ns / 1e3:g} us."
    )
    for finding in fitted:
        yield replace(finding, status="fitted", note=values if finding is fitted[-1] else "")
    yield _seconds("D7", "no images, prefetch", _MEASURED_S[False, True], fetched["replay_s"])
    error = fetched["prefetches"] / _PREFETCHED_BLOCKS - 1
    counts = f"{_PREFETCHED_BLOCKS:,}", f"{fetched['prefetches']:,}"
    yield Finding("D7", holds(abs(error) <= _TOLERANCE), "blocks prefetched", *counts, error)
    costly = _seconds("D8", "images, prefetch", _MEASURED_S[True, True], imaged_fetched["replay_s"])
    yield replace(
        costly,
        status=costly.status if with_images < 1 else "not reproduced",
        note=f"Prefetch wastes {imaged_fetched['device_reads']:,} reads on blocks whose image is "
        "in the record before.",
    )


def _cached_recovery(costs: Replay) -> Finding:
    """What the fit says where nothing is cold, as on most standbys."""
    config = _recovery(costs, images=False, prefetch=False)
    workload, run = replace(config.workload, scale=20), Run(transactions=20_000)
    settings = replace(config.replay, submit_ns=0)
    row = _recover(replace(config, workload=workload, run=run, replay=settings))
    finding = _seconds("cached", "a shorter recovery, all files cached", _CACHED_S, _cpu_s(row))
    if finding.status == "predicted":
        return finding
    needed_ns = costs.record_ns + (mean(_CACHED_S) - _cpu_s(row)) * 1e9 / row["records"]
    note = (
        f"It would need replay.record = {needed_ns / 1e3:.1f} us. The fit leaves costs of a cold "
        "start in that value, so it errs on the slow side for a standby."
    )
    return replace(finding, note=note)


def _reader(device: BlockProfile, settings: Replay) -> Config:
    """Knizhnik's test program: it reads random blocks of a large file, and does nothing else."""
    return Config(
        "stock",
        device,
        Workload(records=100, record_size_bytes=24, table_size_bytes=1024 * GIB),
        clients=1,
        wal=Wal(full_page_writes=False),
        run=Run(transactions=30),
        replay=replace(settings, record_ns=0),
    )


def _disk(name: str) -> BlockProfile:
    profile = load_profile(name)
    assert isinstance(profile, BlockProfile)
    return profile


def _random_reads(workers: Workers, costs: Replay) -> Iterator[Finding]:
    """D1 to D4. They were seen on a desktop, so the SSD is taken to be a SATA one."""
    none, advice = replace(costs, prefetch="none"), replace(costs, prefetch="fadvise", helpers=1)

    def speedup(device: BlockProfile, settings: Replay, over: Replay = none) -> float:
        before, after = _run(workers, [_reader(device, each) for each in (over, settings)])
        return before["replay_s"] / after["replay_s"]

    ssd = _disk("sata-ssd")
    gain = speedup(_disk("hdd"), advice)
    note = "It follows from the assumed device.read_queue_depth of 1."
    what = "advice over none, on hdd"
    yield Finding("D1", built_in(gain < 1 + _NOTHING), what, "no gain", f"{gain:.2f}x", note=note)

    gain, note = speedup(ssd, advice), ""
    if gain > 2 * (1 + _TOLERANCE):
        depths = range(1, ssd.read_queue_depth + 1)
        needed = next(d for d in depths if speedup(replace(ssd, read_queue_depth=d), advice) > 1.8)
        note = (
            f"It would need device.read_queue_depth = {needed}, where {ssd.read_queue_depth} is "
            "assumed. The drive and the test's distance were not published."
        )
    status = holds(1 + _NOTHING < gain <= 2 * (1 + _TOLERANCE))
    yield Finding(
        "D2", status, "advice over none, on sata-ssd", "up to 2x", f"{gain:.2f}x", note=note
    )

    gain = speedup(ssd, advice, over=replace(advice, prefetch="pread"))
    what = "advice over pread, one thread each"
    yield Finding("D3", holds(gain > 1 + _NOTHING), what, "faster", f"{gain:.2f}x")

    gain, note = speedup(ssd, replace(advice, helpers=2), over=advice), ""
    if gain >= 1 + _NOTHING:

        def gains(submit_ns: float) -> bool:
            one = replace(advice, submit_ns=submit_ns)
            return speedup(ssd, replace(one, helpers=2), over=one) >= 1 + _NOTHING

        needed_us = crossing(gains, 1000, advice.submit_ns, steps=5) / 1e3
        note = (
            f"One thread keeps the drive busy if replay.submit is under {needed_us:.0f} us. The "
            "fitted value is a virtual machine's."
        )
    what = "two advising threads over one"
    yield Finding("D4", holds(gain < 1 + _NOTHING), what, "no gain", f"{gain:.2f}x", note=note)


def _standby(workers: Workers, costs: Replay) -> Finding:
    """24 cores and 256 GB on each side. The clients and what they waited for were not published."""
    flush = Standby(wait="flush", network_delay_ns=10_000, network_bandwidth_bytes_per_s=5e9)
    base = Config(
        "stock",
        _disk("nvme"),
        replace(WORKLOADS["tpcb"], scale=1000),
        clients=64,
        host=Host(cores=24),
        run=Run(transactions=1000),
    )

    def speedup(standby: Standby, cache_bytes: int) -> float:
        off = replace(costs, prefetch="none", page_cache_bytes=cache_bytes)
        each = (off, replace(off, prefetch="fadvise", helpers=1))
        before, after = measure(
            workers, [replace(base, standby=standby, replay=r) for r in each], 2
        )
        return after.tps / before.tps

    gain, note = speedup(flush, 256 * GIB), ""
    status: Status = holds(abs((gain - 1) / (_STANDBY_GAIN - 1) - 1) <= _TOLERANCE)
    if status != "predicted":
        table_bytes = data_blocks(base) * PAGE_BYTES

        def enough(uncached: float) -> bool:
            cache_bytes = round(table_bytes * (1 - uncached))
            return speedup(replace(flush, wait="apply"), cache_bytes) >= _STANDBY_GAIN

        share = crossing(enough, 0.005, 0.32, steps=3)
        note = "Waiting for the flush is not waiting for replay, and the tables fit in memory."
        if math.isfinite(share):
            note += f" It would need standby.wait = apply, and about {share:.0%} of them uncached."
    published = f"{_STANDBY_GAIN:.2f}x"
    return Finding(
        "D5", status, "tps with a synchronous standby", published, f"{gain:.2f}x", note=note
    )
