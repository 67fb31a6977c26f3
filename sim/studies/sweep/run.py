"""The sweep: designs compared over devices, workloads and client counts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from models.designs import Design
from models.machine.accounts import PARTS
from models.params import ConfigError
from models.server.result import Replication, pool
from models.settings.config import Config, Workload
from models.settings.workloads import WORKLOADS
from models.simulate import settings_used, simulate
from sim.config.grid import Part
from sim.config.plan import Definition, File, Plan, from_arguments
from sim.config.points import AXES, SECTIONS, Point, make_points
from sim.config.read_toml import read_plan
from sim.config.settings import declared
from sim.running.pipeline import run_study
from sim.running.runner import open_runner
from sim.running.study import Study, ci95
from sim.studies.sweep import crash_check
from sim.studies.sweep.precision import stopping_rule

#: The leading measured columns, in order. Whatever else the models report follows them.
MEASURES = (
    *("tps", "tps_ci95", "latency_mean_us", "latency_p50_us", "latency_p99_us"),
    *("commits_per_sync", "records_per_txn", "wal_bytes_per_txn", "media_bytes_per_txn"),
    "transactions",
    *(f"{part}_us" for part in PARTS),
)


def sweep(
    config: File | None = None,
    *,
    design: File | type[Design] | Iterable[File | type[Design]] | None = None,
    device: Definition | Iterable[Definition] | None = None,
    workload: Definition | Iterable[Definition] | None = None,
    clients: int | str | Iterable[int] | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int | None = None,
    replications: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: File | None = None,
    timeline: File | None = None,
    resume: bool = True,
    quiet: bool = False,
) -> pd.DataFrame:
    """Simulate every combination, and return a row for each. See docs/sweeps.md.

    The arguments are the flags of `python -m sim sweep`. Each of `design`, `device`, `workload`,
    `clients` and the values of `settings` is one item or a list. A design may be a class, and a
    device or a workload a dict.

    A point that fails has its cause
    in the column `error`. `quiet` hides notes about the inputs, but never a failure. Bad input
    raises a `ValueError` before any work.
    """
    axes = dict(zip(AXES, (design, device, workload, clients), strict=True))
    plan = load_plan(config, from_arguments(axes, settings, seed, replications))
    with open_runner(jobs, scheduler, resume=resume, verbose=False) as runner:
        return run_study(SWEEP, plan, runner, out=out, timeline=timeline, quiet=quiet)[0]


def load_plan(config: File | None, flags: Plan) -> Plan:
    """A config file, or a shipped one by name, with the flags on top."""
    plan = flags if config is None else read_plan(config, AXES, SECTIONS).overridden_by(flags)
    given = [key for key, each in plan.settings.items() if each.column]
    for switch, sections in (("standby.wait", ("standby.", "replay.")), ("data.device", "data.")):
        idle = [key for key in given if key.startswith(sections)]
        if idle and switch not in plan.settings:
            text = f"warning: no effect unless {switch} is set: {', '.join(idle)}"
            plan = replace(plan, notes=(*plan.notes, text))
    return plan


def _summarise(saved: list[dict[str, Any]]) -> dict[str, float]:
    if not saved:
        return {"transactions": 0}
    for run in saved:
        # JSON's keys are always text.
        run["latency_buckets"] = {int(key): n for key, n in run["latency_buckets"].items()}
    runs = [Replication(**run) for run in saved]
    each = [pool([run]) for run in runs]
    intervals = {f"latency_{s}_ci95_us": f"latency_{s}_us" for s in ("mean", "p50", "p99")}
    intervals["tps_ci95"] = "tps"
    return pool(runs) | {name: ci95([one[of] for one in each]) for name, of in intervals.items()}


def _warnings(points: Sequence[Point], results: pd.DataFrame) -> Iterator[str]:
    """Points out unsafe designs, runs that are too short, and settings given in vain."""
    yield from crash_check.notes(results)
    yield from _short_runs(points, results)
    yield from _unused_workload_settings(points)
    rows = results.drop(columns=["settings", "provenance"])
    for key in (key for key in rows.columns if "." in key):
        alike = rows.drop(columns=key).duplicated(keep=False).all()
        if alike and rows[key].nunique() > 1 and rows["tps"].notna().all():
            yield f"warning: {key} changed no result: over these values, nothing here depends on it"


def _short_runs(points: Sequence[Point], results: pd.DataFrame) -> Iterator[str]:
    """By Little's law, clients that wait for each reply cannot exceed clients over latency."""
    in_flight = results["tps"] * results["latency_mean_us"] / 1e6
    short = [
        point.title
        for point, busy in zip(points, in_flight, strict=True)
        for config in [point.job.config]
        if (config.run.transactions or config.run.warmup) and busy > 0
        if 0 < config.run.transactions < 4 * config.clients
        or (busy > 1.02 * config.clients and not config.workload.rate_per_s)
    ]
    if short:
        others = f" and {len(short) - 1} more" if len(short) > 1 else ""
        yield (
            f"warning: the run of {short[0]}{others} is too short to reach a steady state, so its "
            "throughput and latency may disagree. Raise run.transactions and run.warmup, or leave "
            "them unset"
        )


def _unused_workload_settings(points: Sequence[Point]) -> Iterator[str]:
    """Warnings for what the user changed and no workload reads, as `hot_rows` for `tpcb`."""
    changed: dict[str, None] = {}
    kinds: dict[object, Config] = {}
    for point in points:
        part, config = point.setup.parts["workload"], point.job.config
        start = Part(WORKLOADS.get(part.base, Workload()))
        changed |= {
            f"workload.{k}": None for k in declared(part.value) if part.get(k) != start.get(k)
        }
        kind = (part.label, part.value.script, config.wal.full_page_writes, config.standby.wait)
        kinds.setdefault(kind, replace(config, design="stock"))
    for config in kinds.values() if changed else ():
        try:
            used = settings_used(config)
        except ConfigError:
            # The point will fail too, and say why.
            return
        changed = {key: None for key in changed if key not in used}
    names = ", ".join(dict.fromkeys(config.workload.name for config in kinds.values()))
    for key in changed:
        yield f"warning: {key} has no effect on {names}"


SWEEP = Study(
    "sweep",
    AXES,
    MEASURES,
    load_plan,
    make_points,
    simulate,
    _summarise,
    _warnings,
    stopping_rule,
    crash_check.check,
)
