"""The design `stock` with other engines' log settings, against MariaDB and RocksDB on Optane."""

import tomllib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

from models.devices import Profile, fixed_sync_profile, load_profile
from models.server.transactions import COMMIT_BYTES
from models.settings.config import Config, Host, Run, Wal, Workload
from models.simulate import simulate
from sim.common.units import format_time
from sim.common.workers import Workers
from sim.validation.findings import Finding, holds, measure

_AIM = 0.2
_RUN = Run(transactions=2000)
#: Assumed: a put's own CPU time, where the journal is what is fitted.
_PUT_NS = 3000.0
#: db_bench's key of 16 bytes and value of 100, with their headers; and an assumed row's redo.
_PUT_BYTES, _INSERT_BYTES = 138, 400

_CAUSES = {
    "MariaDB": "Its inserts take 24 to 39% longer on 4 threads than on one, and only 4 to 7% more "
    "on 8, which no queue at the log explains. Here CPU time does not rise with the clients.",
}

#: Puts a fitted time into a point.
_Setter = Callable[[Config, float], Config]


def engines(workers: Workers) -> Iterator[Finding]:
    """Other engines: MariaDB and RocksDB on real Optane, each fitted on one thread"""
    figures = tomllib.loads(Path(__file__).with_name("engines.toml").read_text(encoding="utf-8"))
    found = {
        engine: [
            finding
            for file_system in figures[engine]
            for finding in _series(workers, figures, engine, file_system)
        ]
        for engine in ("MariaDB", "RocksDB")
    }
    everything = [finding for each in found.values() for finding in each]
    for item, findings in ({"both": everything} | found).items():
        errors = [abs(finding.error) for finding in findings if finding.detail]
        text = f"mean error {mean(errors):.1%} (aim {_AIM:.0%}), worst {max(errors):.1%}"
        what = f"{len(errors)} runs with 4 or 8 threads"
        met = mean(errors) <= _AIM
        yield Finding(item, holds(met), what, "", text, note="" if met else _CAUSES.get(item, ""))
    yield from everything


def _series(
    workers: Workers, figures: dict[str, Any], engine: str, file_system: str
) -> Iterator[Finding]:
    """One engine on one file system, with one time fitted to its first run."""
    real = figures[engine][file_system]
    point = _point(engine, _device(figures, file_system), figures["cores"])
    # The profiles' journal commit was measured on ext4, and takes longer than a whole put on XFS.
    fits_journal = engine == "RocksDB" and file_system.startswith("xfs")
    key, setter = ("journal_commit", _with_journal) if fits_journal else ("cpu_per_txn", _with_cpu)
    time_ns = _fit(point, setter, real[0])
    configs = [replace(setter(point, time_ns), clients=n) for n in figures["threads"]]
    for config, real_tps, result in zip(configs, real, measure(workers, configs, 2), strict=True):
        error, fitted = result.tps / real_tps - 1, config.clients == 1
        what = f"sets {key} = {format_time(time_ns, 3)}" if fitted else f"{config.clients} threads"
        yield Finding(
            engine,
            "fitted" if fitted else holds(abs(error) <= _AIM),
            f"{file_system}, {what}",
            f"{real_tps:,} a second",
            f"{result.tps:,.0f} a second",
            error,
            detail=not fitted,
        )


def _device(figures: dict[str, Any], file_system: str) -> Profile:
    if file_system.endswith("-dax"):
        return replace(load_profile("optane-100"), dimms=1)  # type: ignore[arg-type]
    return fixed_sync_profile(figures["sync_ns"][file_system])


def _point(engine: str, device: Profile, cores: int) -> Config:
    if engine == "MariaDB":
        # InnoDB overwrites a file of fixed size, in blocks of 512 bytes.
        host, wal, size_bytes = Host(cores=cores), Wal(page_size_bytes=512), _INSERT_BYTES
    else:
        # RocksDB is a library, and its writers spin for up to 100 us before they sleep.
        host = Host(cores=cores, round_trip_ns=0, wake_ns=0, wake_call_ns=0, switch_ns=0)
        wal, size_bytes = Wal(page_size_bytes=1, append=True), _PUT_BYTES
    workload = Workload(
        cpu_per_txn_ns=_PUT_NS, statements=1, record_size_bytes=size_bytes - COMMIT_BYTES
    )
    return Config("stock", device, workload, 1, host, wal, run=_RUN)


def _with_cpu(config: Config, time_ns: float) -> Config:
    return replace(config, workload=replace(config.workload, cpu_per_txn_ns=time_ns))


def _with_journal(config: Config, time_ns: float) -> Config:
    return replace(config, device=replace(config.device, journal_commit_ns=time_ns))


def _fit(config: Config, setter: _Setter, tps: float) -> float:
    """One thread pays the time once in each operation, so it is what the rest leaves over."""
    return 1e9 / tps - 1e9 / simulate(setter(config, 0.0), 0).tps
