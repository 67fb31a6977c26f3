"""A: Yoshimi Ichiyanagi (NTT), pgsql-hackers, 2018, C20D38E97BCB33DAD59E3A1@lab.ntt.co.jp.

Eight cores of a Xeon E5-2667 v4, an NVDIMM with ext4-DAX on Linux 4.12, and 32 clients.
"""

from collections.abc import Iterator
from dataclasses import replace

from models.devices import load_profile
from models.settings.config import Config, Host, Run, Wal
from models.settings.workloads import WORKLOADS
from sim.common.units import format_time
from sim.common.workers import Workers
from sim.validation.findings import Finding, Point, crossing, holds, measure

#: The workload, and the tps of `stock` and of `mapped-files`.
_PUBLISHED = {"A1": ("tpcb", 43_179, 45_254), "A2": ("insert-1k", 67_780, 131_962)}
#: The gain of `mapped-files` is what is predicted. It may miss by this share of itself.
_TOLERANCE = 1 / 3
_CORES = 8


def mapped_files(workers: Workers) -> Iterator[Finding]:
    """Mapped WAL files (Ichiyanagi, 2018)"""
    yield from _item(workers, "A1", recycled=True)
    yield from _item(workers, "A2", recycled=True)
    # That run wrote about 350 segments, probably with the default max_wal_size.
    yield from _item(workers, "A2", recycled=False)


def _item(workers: Workers, item: str, *, recycled: bool) -> Iterator[Finding]:
    def run(config: Config) -> Point:
        return measure(workers, [config], 2 if recycled else 1)[0]

    name, stock_tps, mapped_tps = _PUBLISHED[item]
    setup = name if recycled else f"{name}, new segments"
    cpu_ns = _CORES * 1e9 / mapped_tps
    # The cores limit this run, so scaling the CPU time converges in a few steps.
    for step in range(3):
        mapped = Config(
            "mapped-files",
            load_profile("nvdimm"),
            replace(WORKLOADS[name], cpu_per_txn_ns=cpu_ns),
            32,
            host=Host(cores=_CORES),
            wal=Wal(recycle_segments=recycled),
            run=Run(transactions=3072),
        )
        fitted = run(mapped).tps
        if step < 2:
            cpu_ns *= fitted / mapped_tps
    yield Finding(
        item,
        "fitted",
        f"{setup}, mapped-files",
        f"{mapped_tps:,} tps",
        f"{fitted:,.0f} tps",
        fitted / mapped_tps - 1,
        f"It sets workload.cpu_per_txn to {format_time(cpu_ns, 3)}.",
    )
    stock = replace(mapped, design="stock")
    predicted = run(stock).tps
    real_gain, gain = mapped_tps / stock_tps - 1, fitted / predicted - 1
    status = holds(abs(gain / real_gain - 1) <= _TOLERANCE)
    note = ""
    if recycled and gain < real_gain and status != "predicted":

        def slow_enough(sync_call_ns: float) -> bool:
            device = replace(stock.device, sync_call_ns=sync_call_ns)
            return fitted / run(replace(stock, device=device)).tps - 1 >= real_gain

        note = (
            f"It would need device.sync_call = {format_time(crossing(slow_enough, 500, 5e5), 2)}; "
            f"the profile has {format_time(stock.device.sync_call_ns, 2)}, measured for overwrites."
        )
    yield Finding(
        item,
        status,
        f"{setup}, stock (and the gain over it)",
        f"{stock_tps:,} tps ({real_gain:+.1%})",
        f"{predicted:,.0f} tps ({gain:+.1%})",
        predicted / stock_tps - 1,
        note,
    )
