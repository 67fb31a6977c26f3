"""Runs the grid of `sim probe`."""

from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any

import pandas as pd

from models.devices import PmemProfile, Profile
from models.devices.probe import FILE_OPS, PMEM_OPS, ops_of, probe_ns_per_op
from models.devices.profile import GIB
from sim.common import output
from sim.common.errors import InputError, unknown
from sim.common.terminal import aligned, note, progress
from sim.common.units import parse_count, parse_size_bytes
from sim.config.grid import Setup, expand
from sim.config.plan import Choice, Definition, File, Plan, check_size, from_arguments
from sim.config.sources import load_parts

MAX_THREADS = 1024
MAX_SIZE_BYTES = GIB
_DEFAULT_THREADS = (1, 4, 16)

_Row = dict[str, Any]


def probe(
    *,
    device: Definition | Iterable[Definition] | None = None,
    op: str | Iterable[str] | None = None,
    size: int | str | Iterable[int | str] | None = None,
    threads: int | str | Iterable[int] | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int | None = None,
    out: File | None = None,
) -> pd.DataFrame:
    """Simulate a microbenchmark of each device, and return a row for each combination.

    The arguments are the flags of `python -m sim probe`, and work as those of `sweep` do. See
    docs/devices.md.
    """
    axes = {"device": device, "op": op, "size": size, "threads": threads}
    return run(from_arguments(axes, settings, seed), out, verbose=False)


def run(plan: Plan, out: File | None, *, verbose: bool) -> pd.DataFrame:
    if out is not None:
        output.check_path(out)
    results = pd.DataFrame(_rows(plan, verbose=verbose))
    if out is not None:
        output.write(results, out)
    return results


def _rows(plan: Plan, *, verbose: bool) -> list[_Row]:
    """One row for each device, setting, operation, size and thread count."""
    ops = [choice.name for choice in plan.axes.get("op", ())]
    for op in ops:
        if op not in PMEM_OPS + FILE_OPS:
            raise unknown("operation", op, PMEM_OPS + FILE_OPS)
    sizes = _numbers(plan, "size", parse_size_bytes, MAX_SIZE_BYTES)
    threads = _numbers(plan, "threads", parse_count, MAX_THREADS) or _DEFAULT_THREADS
    devices = load_parts("device", plan.axes.get("device", (Choice("optane-100"),)))
    setups, notes = expand({"device": devices}, plan.settings)
    points: list[tuple[Setup, str, int, int]] = []
    skipped: list[str] = []
    for setup in setups:
        profile: Profile = setup.parts["device"].value
        mappable = isinstance(profile, PmemProfile)
        its_ops = ops or (PMEM_OPS if mappable else FILE_OPS[:1])
        its_sizes = sizes or ((64, 256, 4096) if mappable else (8192,))
        possible = [op for op in its_ops if op in ops_of(profile)]
        skipped += [_why_not(profile, op) for op in its_ops if op not in possible]
        check_size(len(points) + len(possible) * len(its_sizes) * len(threads))
        points += product([setup], possible, its_sizes, threads)
    if not points:
        raise InputError(skipped[0])
    for text in dict.fromkeys(
        [*(text for part in devices for text in part.notes), *notes, *skipped]
    ):
        note(text)
    rows = []
    with progress("probing", len(points), lines=verbose) as advance:
        for point in points:
            rows.append(_row(*point, seed=plan.seed or 0))
            advance()
    return rows


def table(results: pd.DataFrame) -> str:
    rows = results.to_dict("records")
    columns = [column for column in results.columns if column != "source"]
    formats = {"gib_s": "{:.3g}", "ns_per_op": "{:.0f}"}
    cells = [[formats.get(c, "{}").format(row[c]) for c in columns] for row in rows]
    numeric = [i for i, column in enumerate(columns) if column not in ("device", "op")]
    return "\n".join([*aligned([columns, *cells], numeric), "", "All figures are simulated."])


def _why_not(profile: Profile, op: str) -> str:
    why = "is a block device and cannot be mapped" if op in PMEM_OPS else "is memory"
    return f"{profile.name} {why}, so it has no {op}; choose from: {', '.join(ops_of(profile))}"


def _numbers(plan: Plan, axis: str, parse: Callable[[object, str], int], most: int) -> list[int]:
    values = [parse(choice.name, f"--{axis}") for choice in plan.axes.get(axis, ())]
    for value in values:
        if not 1 <= value <= most:
            raise InputError(f"--{axis} is {value:,}, expected 1 to {most:,}")
    return list(dict.fromkeys(values))


def _row(setup: Setup, op: str, size_bytes: int, threads: int, *, seed: int) -> _Row:
    part = setup.parts["device"]
    # Simulated time is whole nanoseconds, so a device that was set to cost nothing takes one.
    ns_per_op = max(1.0, probe_ns_per_op(part.value, op, size_bytes, threads, seed))
    return {
        "device": part.label,
        **setup.columns,
        "op": op,
        "size_bytes": size_bytes,
        "threads": threads,
        "gib_s": float(f"{threads * size_bytes * 1e9 / ns_per_op / GIB:.6g}"),
        "ns_per_op": round(ns_per_op, 2),
        "source": "simulated",
    }
