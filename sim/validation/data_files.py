"""C2 to C5: the data files of Freund's AIO prototype (pgsql-hackers, 2021).

Five of the 28 figures are fitted, all of direct I/O: three bandwidths and two CPU times. The
processor, the kernel and the drives were not published, so all else is a default.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import mean
from typing import NamedTuple

from models.devices import BlockProfile, load_profile
from models.settings.config import GIB, MIB, PAGE_BYTES, Aio, Config, Run
from models.settings.data import Data
from models.settings.workloads import WORKLOADS
from sim.common.units import format_bandwidth, format_time
from sim.common.workers import Workers
from sim.validation.findings import Finding, holds, measure

_MODES = ("stock", "buffered AIO", "direct AIO")
#: A figure counts as predicted within the first, and their mean within the second.
_TOLERANCE, _MEAN_TOLERANCE = 0.25, 0.20
_COPY_BYTES, _TABLE_BYTES = 89 * MIB, 62 * GIB
#: Linux reads ahead two stripes of a RAID, and mdadm's chunks have 512 KiB.
_RAID_READ_AHEAD_BYTES = 2 * 2 * 512 * 1024


class _Row(NamedTuple):
    """One experiment, with a figure for each of `_MODES`."""

    item: str
    what: str
    workload: str
    clients: int
    figures: tuple[float | None, ...]
    #: What its figure for direct I/O sets, if anything.
    fits: str = ""
    slow_drive: bool = False


#: A row comes after those that fit what it needs.
_ROWS = (
    _Row("C3", "checkpoint", "checkpoint", 1, (1240, 1550, 3938), "write"),
    _Row("C3", "checkpoint, slower drive", "checkpoint", 1, (723, 698, 910), "slow write", True),
    _Row("C4", "prewarm, read", "prewarm", 1, (17.4, 10.3, 9.8), "read"),
    _Row("C4", "prewarm, buffer", "prewarm", 1, (38.3, 13.6, 10.7)),
    _Row("C5", "scan, 0 workers", "scan", 1, (40.5, None, 33.1), "scan"),
    _Row("C5", "scan, 1 worker", "scan", 2, (22.6, None, 17.2)),
    _Row("C5", "scan, 2 workers", "scan", 3, (16.4, None, 11.8)),
    _Row("C5", "scan, 4 workers", "scan", 5, (10.9, None, 9.0)),
    _Row("C5", "scan, 8 workers", "scan", 9, (9.3, None, 9.2)),
    _Row("C2", "COPY", "bulk-load", 8, (9.7, 11.4, 18.1), "bulk-load"),
    _Row("C2", "COPY, slower drive", "bulk-load", 8, (3.0, 3.8, 4.7), slow_drive=True),
)
#: Where each fit starts: bytes a second, or nanoseconds for a transaction.
_GUESSES = {"write": 4e9, "slow write": 1e9, "read": 7e9, "scan": 5e5, "bulk-load": 4e6}


def data_files(workers: Workers, costs: Data | None = None) -> Iterator[Finding]:
    """`costs` has other values for the assumed CPU times."""
    values, errors = dict(_GUESSES), []
    for row in _ROWS:

        def simulated(mode: int, row: _Row = row) -> float:
            (point,) = measure(workers, [_config(row, mode, values, costs or Data())], 1)
            return _figure(row, point.tps)

        note = _fit(row, values, simulated) if row.fits else ""
        for mode, published in enumerate(row.figures):
            if published is None:
                continue
            figure, fitted = simulated(mode), bool(row.fits) and mode == 2
            error = figure / published - 1
            errors += [] if fitted else [abs(error)]
            unit = {"C2": "tps", "C3": "MiB/s"}.get(row.item, "s")
            digits = int(unit != "MiB/s")
            yield Finding(
                row.item,
                "fitted" if fitted else holds(abs(error) <= _TOLERANCE),
                f"{row.what}: {_MODES[mode]}",
                f"{published:,.{digits}f} {unit}",
                f"{figure:,.{digits}f} {unit}",
                error=error,
                note=note if fitted else "",
            )
    what = f"mean error of the other {len(errors)} figures"
    yield Finding("C2-C5", holds(mean(errors) <= _MEAN_TOLERANCE), what, "", f"{mean(errors):.1%}")


def _fit(row: _Row, values: dict[str, float], simulated: Callable[[int], float]) -> str:
    """The figure is nearly proportional to its value, so scaling that converges in a few steps."""
    published, is_cpu = row.figures[2], row.fits in WORKLOADS
    assert published is not None
    for _ in range(3):
        too_fast = (simulated(2) / published) ** (1 if row.item in ("C2", "C3") else -1)
        values[row.fits] *= too_fast if is_cpu else 1 / too_fast
    if is_cpu:
        return f"It sets workload.cpu_per_txn to {format_time(values[row.fits], 3)}."
    key = f"device.{row.fits.split()[-1]}_bandwidth"
    return f"It sets {key} to {format_bandwidth(values[row.fits], 3)}."


def _figure(row: _Row, tps: float) -> float:
    """The published unit, from transactions of about a mebibyte."""
    if row.item == "C2":
        return tps * WORKLOADS["bulk-load"].records * PAGE_BYTES / _COPY_BYTES
    return tps if row.item == "C3" else _TABLE_BYTES / MIB / tps


def _config(row: _Row, mode: int, values: dict[str, float], costs: Data) -> Config:
    nvme = load_profile("nvme")
    assert isinstance(nvme, BlockProfile)
    device = replace(
        nvme,
        write_bandwidth_bytes_per_s=values["slow write" if row.slow_drive else "write"],
        read_bandwidth_bytes_per_s=values["read"],
    )
    data = replace(
        costs,
        device="same",
        buffer_pool_bytes=96 * GIB,
        read_ahead_bytes=_RAID_READ_AHEAD_BYTES,
        warm=False,
        # Data checksums were off by default.
        checksum_ns=0.0,
        prewarm="read" if row.fits == "read" else "buffer",
    )
    if mode:
        data = replace(data, io_method="io_uring", direct=mode == 2, preallocate=True)
    else:
        # In 2021 PostgreSQL read one page at a time.
        data = replace(data, merge_size_bytes=PAGE_BYTES)
    workload = WORKLOADS[row.workload]
    workload = replace(workload, cpu_per_txn_ns=values.get(row.workload, 0.0))
    return Config(
        "aio" if mode else "stock",
        device,
        workload,
        row.clients,
        aio=Aio(direct=mode == 2),
        data=data,
        run=Run(transactions=max(96, 24 * row.clients)),
    )
