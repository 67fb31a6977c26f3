"""Runs a sweep and makes its table."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from models.params import ConfigError
from models.settings.config import Config, Workload
from models.settings.workloads import WORKLOADS
from models.simulate import settings_used
from sim.common import output
from sim.common.install import version
from sim.common.terminal import note
from sim.config.grid import Part
from sim.config.plan import File, Plan, from_arguments
from sim.config.points import (
    AXES,
    MEASURES,
    SECTIONS,
    Point,
    make_points,
    measures,
    provenance,
    replicate,
)
from sim.config.read_toml import SHIPPED_CONFIGS, read_plan
from sim.config.settings import declared
from sim.running.runner import Runner, open_runner
from sim.running.timeline import check_timeline, write_timeline

DEFAULT_SEED = 0
DEFAULT_REPLICATIONS = 4


def sweep(
    config: File | None = None,
    *,
    design: File | Iterable[File] | None = None,
    device: File | Iterable[File] | None = None,
    workload: File | Iterable[File] | None = None,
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
    `clients` and the values of `settings` is one item or a list. A point that fails has its cause
    in the column `error`. `quiet` hides notes about the inputs, but never a failure. Bad input
    raises a `ValueError` before any work.
    """
    axes = dict(zip(AXES, (design, device, workload, clients), strict=True))
    plan = load_plan(config, from_arguments(axes, settings, seed, replications))
    with open_runner(jobs, scheduler, resume=resume, verbose=False) as runner:
        points = prepare(plan, out, timeline, quiet=quiet)
        return run(plan, points, runner, out, timeline)


def load_plan(config: File | None, flags: Plan) -> Plan:
    """A config file, or a shipped one by name, with the flags on top."""
    plan = flags if config is None else read_config(config, AXES).overridden_by(flags)
    given = [key for key, each in plan.settings.items() if each.column]
    idle = [key for key in given if key.startswith(("standby.", "replay."))]
    if idle and "standby.wait" not in plan.settings:
        text = f"warning: no effect unless standby.wait is set: {', '.join(idle)}"
        return replace(plan, notes=(*plan.notes, text))
    return plan


def read_config(config: File, axes: Sequence[str]) -> Plan:
    path = Path(config).expanduser()
    if not path.is_file():
        path = SHIPPED_CONFIGS.get(str(config), path)
    return read_plan(path, axes, SECTIONS)


def prepare(
    plan: Plan, out: File | None, timeline: File | None, report: File | None = None, *, quiet: bool
) -> list[Point]:
    """Check all that can be checked before the work, and tell the user how files were read."""
    if out is not None:
        output.check_path(out)
    if report is not None:
        output.check_path(report, output.HTML_SUFFIXES)
    points, notes = make_points(plan)
    files = {file for p in points for part in p.setup.parts.values() for file in part.files}
    output.check_distinct([out, timeline, report], files)
    if timeline is not None:
        check_timeline(points, timeline)
    for text in () if quiet else notes:
        note(text)
    return points


def run(
    plan: Plan, points: Sequence[Point], runner: Runner, out: File | None, timeline: File | None
) -> pd.DataFrame:
    seed = DEFAULT_SEED if plan.seed is None else plan.seed
    replications = plan.replications or DEFAULT_REPLICATIONS
    for text in _unused_workload_settings(points):
        note(text)
    jobs = [point.job for point in points]
    outcomes = runner.measure(replicate, jobs, seed, replications, "sweep")

    shared: dict[str, Any] = {
        "source": "simulated",
        "seed": seed,
        "replications": replications,
        "version": version(),
        "format": output.RESULTS_FORMAT,
    }
    labels = pd.DataFrame([point.labels() for point in points])
    measured = pd.DataFrame([measures(outcome) for outcome in outcomes], index=labels.index)
    measured = measured.reindex(columns=list(dict.fromkeys([*MEASURES, *measured.columns])))
    measured["transactions"] = measured["transactions"].fillna(0).astype(int)
    frame = pd.concat([labels, measured], axis=1).assign(
        error=[outcome.error for outcome in outcomes],
        **shared,
        settings=[json.dumps(point.setup.settings()) for point in points],
        provenance=[provenance(point) for point in points],
    )
    if out is not None:
        output.write(frame, out)
    for point, outcome in zip(points, outcomes, strict=True):
        if outcome.error:
            where = ", ".join(f"{key}={value}" for key, value in point.labels().items())
            note(f"failed: {where}: {outcome.error}")
    for key in _idle_keys(labels, measured):
        note(f"warning: {key} changed no result: over these values, nothing here depends on it")
    if timeline is not None:
        finished = [point for point, o in zip(points, outcomes, strict=True) if not o.error]
        write_timeline(finished, seed, timeline)
    return frame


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


def _idle_keys(labels: pd.DataFrame, measured: pd.DataFrame) -> list[str]:
    """Swept settings for which every value gave the very same row, as `scale` does for a trace."""
    both = pd.concat([labels, measured], axis=1)
    return [
        key
        for key in labels.columns.drop(list(AXES))
        if labels[key].nunique() > 1
        and measured["tps"].notna().all()
        and both.drop(columns=key).duplicated(keep=False).all()
    ]
