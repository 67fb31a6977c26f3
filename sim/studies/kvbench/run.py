"""Opens the store, runs the benchmarks in turn, and prints their rows."""

import os
import sys
import time
from dataclasses import replace

import rust_core
from models.devices import Profile
from sim.common.errors import EXIT_FAILED, InputError
from sim.common.terminal import note
from sim.common.units import format_size
from sim.studies.kvbench import estimate, table
from sim.studies.kvbench.measure import Measured, measure
from sim.studies.kvbench.settings import DELETES, ENGINE, MIXED, Settings

_DURABILITY = {
    "map-sync": "cache flushes on persistent memory",
    "flush-only": "cache flushes on ordinary memory, which a power cut would lose (see --msync)",
    "msync": "msync",
}


def run(settings: Settings) -> None:
    """If a benchmark fails or is interrupted, the rows before it are still printed."""
    profile = _profile(settings.device)
    started_s = time.perf_counter()
    with _open(settings) as kv:
        open_ms = (time.perf_counter() - started_s) * 1e3
        _introduce(kv, settings, profile)
        keys = len(kv)
        steps: list[Measured] = []
        try:
            _run_all(kv, settings, steps)
        finally:
            added = estimate.columns(profile, steps, settings, keys, kv.capacity_bytes)
            _print(steps, added, settings, open_ms)


def _profile(device: str | None) -> Profile | None:
    if device is None:
        return None
    from sim.config.sources import load_device

    profile, notes = load_device(device)
    for text in notes:
        note(text)
    return profile


def _open(settings: Settings) -> rust_core.Kv:
    path, policy, flush_only = settings.db.expanduser(), settings.policy, not settings.msync
    try:
        if os.path.lexists(path):
            return rust_core.Kv.open(path, policy, flush_only=flush_only)
        return rust_core.Kv.create(path, settings.capacity_bytes, policy, flush_only=flush_only)
    except rust_core.NotALog as error:
        raise InputError(f"{path}: {error}. It was left as it is; choose another --db") from error
    except (rust_core.FileError, rust_core.Locked, rust_core.InvalidArgument) as error:
        raise InputError(str(error)) from error
    except rust_core.Error as error:
        raise InputError(f"{path}: {error}") from error


def _introduce(kv: rust_core.Kv, settings: Settings, profile: Profile | None) -> None:
    if settings.engine != ENGINE:
        note(f"--engine={settings.engine} is pmemkv's; pmwal's store runs in its place")
    size = format_size(kv.capacity_bytes, 3)
    note(f"{settings.db}: {size}, with {len(kv):,} keys; commits use {_DURABILITY[kv.durability]}")
    if settings.db_size_in_gb and kv.capacity_bytes != settings.capacity_bytes:
        note("--db_size_in_gb is ignored, because the store is already there")
    if profile is not None:
        note(f"the Estimated columns are simulated for {profile.name}; the others are measured")


def _run_all(kv: rust_core.Kv, settings: Settings, steps: list[Measured]) -> None:
    emptied = False
    for name in settings.benchmarks:
        try:
            # These would measure nothing but misses on a store that is empty or was deleted from.
            refill = name in DELETES + MIXED and (emptied or not kv)
            if refill:
                note(f"{name}: filling the store first, untimed")
                filled = measure(kv, "fillseq", replace(settings, threads=1))
                steps.append(replace(filled, is_refill=True))
            steps.append(last := measure(kv, name, settings))
            if name != "readmissing" and last.gets and not last.found:
                note(
                    f"warning: {name} found no key, so it timed only misses; put fillseq before it"
                )
        except rust_core.Error as error:
            full = isinstance(error, rust_core.LogFull | rust_core.TooLarge)
            cure = f"it does not fit in {settings.db}; give a new --db a larger --db_size_in_gb"
            note(f"error: {name}: {cure if full else error}")
            sys.exit(EXIT_FAILED)
        emptied = name in DELETES or (emptied and not refill and name != "fillseq")
        note(f"{name}: {last.thread_ns / last.ops / 1e3:.3f} us for each operation")


def _print(
    steps: list[Measured], added: list[dict[str, str]], settings: Settings, open_ms: float
) -> None:
    runs = [step for step in steps if not step.is_refill]
    if not runs:
        return
    rows = [
        table.row(step, settings, open_ms if step is runs[0] else None) | cells
        for step, cells in zip(steps, added, strict=True)
        if not step.is_refill
    ]
    print(table.to_csv(rows), end="")
    if settings.histogram:
        print("", *map(table.histogram, runs), sep="\n\n")
