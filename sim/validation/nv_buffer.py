"""B: Takashi Menjo (NTT), SNIA Storage Developer Conference 2020.

TPC-B at scale 50 on 18 cores, with six Optane modules or a P4800X: the simulator's defaults. Only
the talk's statements are held against the model, not its charts. Nothing is fitted to them.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from models.devices import load_profile
from models.params import key_of
from models.settings.config import Config, Run
from models.settings.workloads import WORKLOADS
from sim.common.units import format_time
from sim.common.workers import Workers
from sim.validation.findings import Finding, Point, built_in, crossing, holds, measure

_CLIENTS = (18, 36)
_SSD = "stock on the SSD"
_RIVALS = (_SSD, "stock", "mapped-files")
_SETUPS = (*_RIVALS, "flush-per-commit", "flush-per-insert", "mapped-file-switch", "no-wal")
#: "Close", and the least loss that a talk would call "slower".
_CLOSE, _NOTICEABLE = 0.05, 0.01

_Points = Mapping[tuple[str, int], Point]


def _config(setup: str, clients: int, **device: Any) -> Config:
    design, profile = ("stock", "p4800x") if setup == _SSD else (setup, "optane-100")
    changed = replace(load_profile(profile), **device)
    return Config(design, changed, WORKLOADS["tpcb"], clients, run=Run(transactions=2048))


def nv_buffer(workers: Workers) -> Iterator[Finding]:
    """The non-volatile WAL buffer (Menjo, 2020), at 18 and 36 clients"""
    keys = [(setup, clients) for setup in _SETUPS for clients in _CLIENTS]
    points = dict(zip(keys, measure(workers, [_config(*key) for key in keys]), strict=True))
    yield from _throughput(points)
    yield from _time_split(points)
    yield _flush_per_insert(workers, points)
    yield from _switching(workers, points)


def _gains(points: _Points, setup: str, other: str) -> list[float]:
    return [points[setup, clients].gain(points[other, clients]) for clients in _CLIENTS]


def _percent(gains: list[float]) -> str:
    return " and ".join(f"{gain:+.1%}" for gain in gains)


def _throughput(points: _Points) -> Iterator[Finding]:
    pairs = [(points["flush-per-commit", c], points[r, c]) for r in _RIVALS for c in _CLIENTS]
    margins = [ours.gain(rival) for ours, rival in pairs]
    latency = "latency_mean_us"
    yield Finding(
        "B1",
        holds(all(a.beats(b) and a.row[latency] < b.row[latency] for a, b in pairs)),
        "flush-per-commit against stock and mapped-files",
        "best tps and latency",
        f"{min(margins):+.1%} to {max(margins):+.1%} tps",
    )
    gaps = _gains(points, "flush-per-commit", "no-wal")
    what = "flush-per-commit against no-wal"
    yield Finding("B2", holds(min(gaps) > -_CLOSE), what, "close", _percent(gaps))
    ahead = points["flush-per-commit", 18].beats(points["no-wal", 18])
    yield Finding(
        "B2",
        holds(ahead),
        f"{what}, at 18 clients",
        "ahead",
        _percent(gaps[:1]),
        note="" if ahead else "No value would do: in the model no-wal does strictly less work.",
    )


def _time_split(points: _Points) -> Iterator[Finding]:
    def times_us(setup: str) -> tuple[float, float]:
        row = points[setup, _CLIENTS[-1]].row
        flush_us = row["write_lock_us"] + row["write_us"] + row["flush_us"]
        return row["insert_us"] + row["insert_lock_us"], flush_us

    (insert, flush), (old_insert, old_flush) = times_us("flush-per-commit"), times_us("stock")
    yield Finding(
        "B3",
        holds(
            insert > old_insert and flush < old_flush and insert + flush < old_insert + old_flush
        ),
        "its time in inserts; in flushes, against stock",
        "rises; falls by more",
        f"{old_insert:.1f} to {insert:.1f}us; {old_flush:.1f} to {flush:.1f}us",
    )
    row = points["flush-per-commit", _CLIENTS[-1]].row
    yield Finding(
        "B4",
        built_in(row["write_us"] == row["write_lock_us"] == 0),
        "its time in writes; on the write lock",
        "none; none",
        f"{row['write_us']:g}us; {row['write_lock_us']:g}us",
        note="This follows from the design's steps, so it checks the model's code, not its costs.",
    )


def _needed(field_name: str, value_ns: float) -> str:
    """Where a device's cost would have to lie, beside what the profile knows of it."""
    profile = load_profile("optane-100")
    origin = profile.origin(field_name)
    assert origin
    value = "no value tried" if math.isinf(value_ns) else f"about {format_time(value_ns, 2)}"
    known = f"{origin.kind}: {format_time(getattr(profile, field_name), 3)}"
    if origin.plausible:
        low, high = (format_time(end, 2) for end in origin.plausible)
        known += f", with a plausible range of {low} to {high}"
    return f"device.{key_of(field_name)} of {value} ({known})"


def _flush_per_insert(workers: Workers, points: _Points) -> Finding:
    clients = _CLIENTS[-1]

    def loses(rewrite_ns: float) -> bool:
        config = _config("flush-per-insert", clients, rewrite_ns=rewrite_ns)
        return measure(workers, [config])[0].tps < points["stock", clients].tps

    return Finding(
        "B5",
        holds(all(points["stock", c].beats(points["flush-per-insert", c]) for c in _CLIENTS)),
        "flush-per-insert against stock on PMEM",
        "slower",
        _percent(_gains(points, "flush-per-insert", "stock")),
        note=f"At {clients} clients the order flips at a "
        f"{_needed('rewrite_ns', crossing(loses, 300, 30_000, steps=5))}. That was measured on one "
        "core. Nobody has measured a just-flushed line that moves to another.",
    )


def _switching(workers: Workers, points: _Points) -> Iterator[Finding]:
    clients = _CLIENTS[-1]
    best = points["flush-per-commit", clients]
    (small_pages,) = measure(
        workers, [_config("mapped-file-switch", clients, page_size_bytes=4096)]
    )

    def loses(fault_2m_ns: float) -> bool:
        config = _config("mapped-file-switch", clients, fault_2m_ns=fault_2m_ns)
        return measure(workers, [config], 1)[0].gain(baseline) < -_NOTICEABLE

    (baseline,) = measure(workers, [_config("flush-per-commit", clients)], 1)
    for pages, point in (("2MiB", points["mapped-file-switch", clients]), ("4KiB", small_pages)):
        slower = best.beats(point) and point.gain(best) < -_NOTICEABLE
        note = f"Mapping and faults take {point.row['map_us']:.2f}us of a transaction."
        if not slower and pages == "2MiB":
            needed = _needed("fault_2m_ns", crossing(loses, 8e3, 256e3, steps=3))
            note += f" A loss of {_NOTICEABLE:.0%} would need a {needed}."
        yield Finding(
            "B6",
            holds(slower),
            f"mapped-file-switch against flush-per-commit, {pages} pages",
            "slower",
            _percent([point.gain(best)]),
            note=note,
        )
