"""A: Yoshimi Ichiyanagi (NTT), pgsql-hackers, 2018, C20D38E97BCB33DAD59E3A1@lab.ntt.co.jp.

Eight cores of a Xeon E5-2667 v4, an NVDIMM with ext4-DAX on Linux 4.12, and 32 clients.
"""

from collections.abc import Iterator
from dataclasses import replace

from models.devices import load_profile
from models.settings.config import Config, Host, Run
from models.settings.workloads import WORKLOADS
from sim.common.units import format_time
from sim.common.workers import Workers
from sim.validation.findings import Finding, crossing, holds, measure

#: The workload, and the tps of `stock` and of `mapped-files`.
_PUBLISHED = {"A1": ("tpcb", 43_179, 45_254), "A2": ("insert-1k", 67_780, 131_962)}
_TOLERANCE = 0.1


def mapped_files(workers: Workers) -> Iterator[Finding]:
    """Mapped WAL files (Ichiyanagi, 2018)"""

    def tps(config: Config) -> float:
        return measure(workers, [config], 2)[0].tps

    stocks = {}
    for item, (name, stock_tps, mapped_tps) in _PUBLISHED.items():
        mapped = Config(
            "mapped-files",
            load_profile("nvdimm"),
            WORKLOADS[name],
            32,
            host=Host(cores=8),
            run=Run(transactions=3072),
        )
        # The cores limit this run, so scaling the CPU time converges in a few steps.
        for _ in range(3):
            cpu_ns = mapped.workload.cpu_per_txn_ns * tps(mapped) / mapped_tps
            mapped = replace(mapped, workload=replace(mapped.workload, cpu_per_txn_ns=cpu_ns))
        fitted = tps(mapped)
        yield Finding(
            item,
            "fitted",
            f"{name}, mapped-files",
            f"{mapped_tps:,} tps",
            f"{fitted:,.0f} tps",
            fitted / mapped_tps - 1,
            f"It sets workload.cpu_per_txn to {format_time(cpu_ns, 3)}.",
        )
        stock = stocks[item] = replace(mapped, design="stock")
        predicted = tps(stock)
        error = predicted / stock_tps - 1
        yield Finding(
            item,
            holds(abs(error) <= _TOLERANCE),
            f"{name}, stock (and the ratio)",
            f"{stock_tps:,} tps ({mapped_tps / stock_tps:.2f})",
            f"{predicted:,.0f} tps ({fitted / predicted:.2f})",
            error,
            _needed_sync(workers, stock, stock_tps, stocks["A1"]) if error > _TOLERANCE else "",
        )


def _needed_sync(workers: Workers, stock: Config, published_tps: float, tpcb: Config) -> str:
    def tps(config: Config, sync_call_ns: float) -> float:
        slower = replace(config, device=replace(config.device, sync_call_ns=sync_call_ns))
        return measure(workers, [slower], 2)[0].tps

    needed_ns = crossing(lambda value_ns: tps(stock, value_ns) <= published_tps, 1e3, 1e6, steps=9)
    return (
        f"It would need device.sync_call = {format_time(needed_ns, 2)}; the profile has "
        f"{format_time(stock.device.sync_call_ns, 2)}, measured for overwrites of existing blocks. "
        f"With that value A1's stock would give {tps(tpcb, min(needed_ns, 1e6)):,.0f} tps."
    )
